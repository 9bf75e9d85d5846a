// Heap memory for small bookkeeping records, recycled through per-thread lists.
#ifndef OL_MEMORY_CORE_OBJECT_CACHE_H
#define OL_MEMORY_CORE_OBJECT_CACHE_H

#include "memory/core/thread_state.h"

#include <stddef.h>
#include <stdlib.h>

enum { OL_RECORD_GRAIN = 16, OL_SPARE_RECORDS = 256 };

void *ol_record_create_fresh(size_t size);

// Uninitialised, and aligned as malloc aligns. NULL, with the message set, if memory is exhausted.
static inline void *ol_record_create(size_t size) {
  const size_t size_class = (size - 1) / OL_RECORD_GRAIN;
  ol_thread *thread = ol_this_thread;
  if (OL_LIKELY(size_class < OL_RECORD_CLASSES && thread)) {
    ol_record_list *spare = &thread->spare_records[size_class];
    void *record = spare->first;
    if (OL_LIKELY(record)) {
      __builtin_memcpy(&spare->first, record, sizeof spare->first);
      spare->length--;
      return record;
    }
  }
  return ol_record_create_fresh(size);
}

// `size` is the one given to ol_record_create. Any thread.
static inline void ol_record_free(void *record, size_t size) {
  const size_t size_class = (size - 1) / OL_RECORD_GRAIN;
  ol_thread *thread = ol_this_thread;
  // Recycling would hide a use after free from AddressSanitizer.
  if (OL_LIKELY(!OL_ASAN && size_class < OL_RECORD_CLASSES && thread)) {
    ol_record_list *spare = &thread->spare_records[size_class];
    if (OL_LIKELY(spare->length != OL_SPARE_RECORDS)) {
      __builtin_memcpy(record, &spare->first, sizeof spare->first);
      spare->first = record;
      spare->length++;
      return;
    }
  }
  free(record);
}

#endif
