// Prints what comes of an allocation on each kind of place.
#include <onloan/allocation.h>
#include <stdio.h>

int main(void) {
  for (int kind = OL_PLACE_CPU; kind <= OL_PLACE_CUDA; kind++) {
    const ol_request request = {.size = 100, .alignment = OL_DEFAULT_ALIGNMENT};
    ol_allocation *allocation = NULL;
    const ol_status status = ol_allocation_create((ol_place){kind}, &request, &allocation);
    puts(status == OL_OK ? "allocated" : ol_last_error());
    ol_allocation_release(allocation);
  }
  return 0;
}
