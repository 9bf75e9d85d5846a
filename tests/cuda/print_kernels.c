// Prints every variant of the kernel, each as a module of its own that ends with a form feed.
#include "imperative/cuda/ptx.h"
#include "imperative/tensor/dtype.h"

#include <stdio.h>
#include <stdlib.h>

static void print_all_forms(ol_dtype to, ol_dtype from, bool normalizes) {
  for (int lanes = 1; lanes <= 4; lanes *= 2) {
    if (lanes * ol_dtypes[to].size > 16 || lanes * ol_dtypes[from].size > 16) continue;
    for (int gathers = 0; gathers <= (lanes > 1); gathers++) {
      char *text = ol_create_ptx(&(ol_kernel_variant){to, from, lanes, gathers, normalizes});
      if (!text) abort();
      printf("%s\f", text);
      free(text);
    }
  }
}

int main(void) {
  const ol_dtype units[] = {OL_UINT8, OL_UINT16, OL_UINT32, OL_UINT64};
  const ol_dtype floats[] = {OL_FLOAT16, OL_BFLOAT16, OL_FLOAT32, OL_FLOAT64};
  const ol_dtype integers[] = {OL_INT8, OL_UINT8, OL_INT16, OL_UINT16};
  for (int i = 0; i < 4; i++) {
    print_all_forms(units[i], units[i], false);
    for (int k = 0; k < 16; k++)
      print_all_forms(floats[i], (k & 4 ? floats : integers)[k % 4], k & 8);
  }
  return 0;
}
