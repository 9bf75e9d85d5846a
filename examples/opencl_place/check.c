// The same place with no Python and no tensors, under the conformance kit.
#include "opencl_place.h"

#include <onloan/conformance.h>
#include <onloan/facade.h>
#include <stdio.h>

static ol_status check(void) {
  ol_place place;
  OL_TRY(opencl_place_register(&place));
  ol_subject subject = {.name = ol_place_name(place), .memory = OL_MEMORY_DEVICE};
  OL_TRY(ol_place_allocator(place, &subject.allocator));
  return ol_conformance_run(&subject);
}

int main(void) {
  const ol_status status = check();
  puts(status == OL_OK ? "OpenCLPlace(0) conforms" : ol_last_error());
  return status != OL_OK;
}
