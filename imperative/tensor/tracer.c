#include "memory/core/object_cache.h"

#include <onloan/context.h>

struct ol_tracer {
  _Atomic int64_t references, next_serial;
};

ol_status ol_tracer_create(ol_tracer **tracer) {
  ol_tracer *created = ol_object_allocate(sizeof *created);
  if (!created) return OL_ERROR_MEMORY;
  *created = (ol_tracer){.references = 1};
  *tracer = created;
  return OL_OK;
}

ol_tracer *ol_tracer_retain(ol_tracer *tracer) {
  if (tracer) tracer->references++;
  return tracer;
}

void ol_tracer_release(ol_tracer *tracer) {
  if (tracer && --tracer->references == 0) ol_object_free(tracer, sizeof *tracer);
}

int64_t ol_tracer_next_serial(ol_tracer *tracer) {
  static ol_tracer unscoped;
  return (tracer ? tracer : &unscoped)->next_serial++;
}
