// Each block's size and allocator are kept in a table, since a header would hide an underrun.
#include "memory/facade/block_table.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <onloan/facade.h>
#include <onloan/malloc.h>
#include <string.h>

static inline ol_status allocate(ol_place place, size_t size, bool zeroed, ol_owned_block *owned) {
  const ol_request request = {
      .size = size, .alignment = OL_DEFAULT_ALIGNMENT, .zeroed = zeroed, .no_finalizers = true};
  if (OL_UNLIKELY(!ol_place_is_host(place)))
    return ol_fail(OL_ERROR_VALUE, "ol_malloc needs a place that the host can read, not a device");
  OL_TRY(ol_place_allocator(place, &owned->allocator));
  OL_TRY(ol_allocate(owned->allocator, &request, &owned->block));
  if (OL_LIKELY(ol_block_table_add(owned))) return OL_OK;
  ol_free(owned->allocator, &owned->block);
  return ol_fail(OL_ERROR_MEMORY, "out of memory for the table of blocks");
}

void *ol_malloc(ol_place place, size_t size) {
  ol_owned_block owned;
  return allocate(place, size, false, &owned) == OL_OK ? owned.block.data : NULL;
}

void *ol_calloc(ol_place place, size_t count, size_t size) {
  ol_owned_block owned;
  size_t total = 0;
  if (__builtin_mul_overflow(count, size, &total)) {
    ol_set_error("%zu items of %zu bytes exceed the address space", count, size);
    return NULL;
  }
  return allocate(place, total, true, &owned) == OL_OK ? owned.block.data : NULL;
}

void *ol_realloc(ol_place place, void *data, size_t size) {
  size_t old_size = 0;
  if (data && !ol_malloc_size(data, &old_size)) {
    ol_set_error("%p is not a live block from ol_malloc", data);
    return NULL;
  }
  void *moved = ol_malloc(place, size);
  if (!moved || !data) return moved;
  memcpy(moved, data, OL_MIN(size, old_size));
  ol_malloc_free(data);
  return moved;
}

bool ol_malloc_free(void *data) {
  ol_owned_block owned;
  if (OL_UNLIKELY(!ol_block_table_find(data, true, &owned))) return false;
  ol_free(owned.allocator, &owned.block);
  return true;
}

bool ol_malloc_size(const void *data, size_t *size) {
  ol_owned_block owned;
  if (!ol_block_table_find(data, false, &owned)) return false;
  *size = owned.block.size;
  return true;
}
