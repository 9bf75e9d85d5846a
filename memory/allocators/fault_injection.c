// Fault injection: fails a chosen run of requests.
#include "memory/allocators/decorator.h"
#include "memory/allocators/shards.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct injector {
  ol_decorator decorator;
  ol_shards lock;
  uint64_t seen, nth, count, injected;
} injector;

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  injector *self = (injector *)allocator;
  ol_shards_lock(&self->lock);
  const uint64_t number = ++self->seen;
  const bool fails = number >= self->nth && self->injected < self->count;
  self->injected += fails;
  ol_shards_unlock(&self->lock);
  if (!fails) return ol_allocate(self->decorator.beneath, request, block);
  return ol_fail(OL_ERROR_MEMORY, "fault injection failed request %" PRIu64 ", for %zu bytes",
                 number, request->size);
}

static void destroy(ol_allocator *self) {
  ol_shards_destroy(&((injector *)self)->lock);
  free(self);
}

static const ol_allocator_ops ops = {.name = "fault injection",
                                     .allocate = allocate,
                                     .free = ol_decorator_free,
                                     .trim = ol_decorator_trim,
                                     .destroy = destroy,
                                     .zero = ol_decorator_zero};

ol_status ol_faults_create(ol_allocator *beneath, ol_allocator **faults) {
  OL_TRY(ol_decorator_create(&ops, beneath, sizeof(injector), faults));
  ol_shards_init(&((injector *)*faults)->lock, NULL);
  return OL_OK;
}

ol_status ol_faults_arm(ol_allocator *faults, uint64_t nth, uint64_t count) {
  OL_TRY(ol_decorator_check(faults, &ops));
  if (count && !nth) return ol_fail(OL_ERROR_VALUE, "requests are counted from 1, not from 0");
  injector *self = (injector *)faults;
  ol_shards_lock(&self->lock);
  self->seen = self->injected = 0;
  self->nth = nth;
  self->count = count;
  ol_shards_unlock(&self->lock);
  return OL_OK;
}

ol_status ol_faults_injected(ol_allocator *faults, uint64_t *count) {
  OL_TRY(ol_decorator_check(faults, &ops));
  injector *self = (injector *)faults;
  ol_shards_lock(&self->lock);
  *count = self->injected;
  ol_shards_unlock(&self->lock);
  return OL_OK;
}
