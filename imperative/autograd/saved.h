// Values that are saved for backward. If every write to its memory passes the gate, a value is
// copied just before the first write. Any other value is copied at once.
#pragma once

#include "imperative/tensor/tensor.h"

#include <pthread.h>

// Guards a few pointers at a time. Never allocate from a place, release or wait under it.
extern pthread_mutex_t ol_graph_lock;

// It mustn't move. All of it changes under ol_graph_lock.
typedef struct ol_saved {
  ol_tensor *tensor;             // outside any graph; NULL if nothing was saved
  struct ol_saved *next, **link; // `link` is NULL if it is in no list
  uint64_t origin; // 0 in its allocation's list, and otherwise its key among the shared copies
} ol_saved;

// `value` may be NULL. Call ol_saved_release afterwards, even on failure.
OL_CHECKED ol_status ol_saved_init(ol_saved *saved, const ol_tensor *value);

void ol_saved_release(ol_saved *saved);
