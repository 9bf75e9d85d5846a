// Heap memory for small bookkeeping objects, recycled through per-thread lists.
#pragma once

#include "memory/core/thread_state.h"

#include <stddef.h>
#include <stdlib.h>

// Enough for the Variables of a large batch. All the lists of a thread hold 4.3 MiB at most.
enum { OL_OBJECT_GRAIN = 16, OL_CACHED_OBJECTS = 2048 };

void *ol_object_allocate_fresh(size_t size);

// Uninitialised, and aligned as malloc aligns. NULL, with the message set, if memory is exhausted.
static inline void *ol_object_allocate(size_t size) {
  const size_t size_class = (size - 1) / OL_OBJECT_GRAIN;
  ol_thread *thread = ol_this_thread;
  if (OL_LIKELY(size_class < OL_OBJECT_CLASSES && thread)) {
    ol_object_list *list = &thread->free_objects[size_class];
    void *object = list->first;
    if (OL_LIKELY(object)) {
      __builtin_memcpy(&list->first, object, sizeof list->first);
      list->length--;
      return object;
    }
  }
  return ol_object_allocate_fresh(size);
}

// `size` is the one given to ol_object_allocate. Any thread.
static inline void ol_object_free(void *object, size_t size) {
  const size_t size_class = (size - 1) / OL_OBJECT_GRAIN;
  ol_thread *thread = ol_this_thread;
  // Recycling would hide a use after free from AddressSanitizer.
  if (OL_LIKELY(!OL_ASAN && size_class < OL_OBJECT_CLASSES && thread)) {
    ol_object_list *list = &thread->free_objects[size_class];
    if (OL_LIKELY(list->length != OL_CACHED_OBJECTS)) {
      __builtin_memcpy(object, &list->first, sizeof list->first);
      list->first = object;
      list->length++;
      return;
    }
  }
  free(object);
}
