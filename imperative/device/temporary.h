// Memory that lasts for one transfer. It comes from beneath the place's limit and statistics.
#pragma once

#include "memory/core/device.h"

#include <onloan/facade.h>

typedef struct ol_temporary {
  ol_allocator *allocator;
  ol_block block;
} ol_temporary;

static inline OL_CHECKED ol_status ol_temporary_create(ol_place place, int64_t size,
                                                       ol_temporary *self) {
  OL_TRY(ol_place_default(place, &self->allocator));
  const ol_request request = {(size_t)size, OL_DEFAULT_ALIGNMENT, .no_finalizers = true};
  return ol_allocate(self->allocator, &request, &self->block);
}

// Once the transfer is complete.
static inline void ol_temporary_destroy(const ol_temporary *self) {
  ol_free_idle(self->allocator, &self->block);
}
