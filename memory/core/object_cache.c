#include "memory/core/object_cache.h"

void *ol_object_allocate_fresh(size_t size) {
  (void)ol_thread_current(); // so that the object has a list to return to
  const size_t padding = OL_ASAN ? 0 : -size % OL_OBJECT_GRAIN;
  void *object = size + padding >= size ? malloc(size + padding) : NULL;
  if (!object) ol_set_error("out of memory for an object of %zu bytes", size);
  return object;
}
