// The thread that gives idle memory back. It starts with the first chore and ends with the last.
#ifndef OL_MEMORY_ALLOCATORS_POOL_PURGE_THREAD_H
#define OL_MEMORY_ALLOCATORS_POOL_PURGE_THREAD_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct ol_chore {
  // Runs with no lock held, and may schedule itself again. If `is_last`, the process is about to
  // fork, and there may be no later run.
  void (*run)(struct ol_chore *chore, bool is_last);
  _Atomic bool is_scheduled;
  struct ol_chore *next;
} ol_chore;

// Runs `chore` once, within a second, unless no thread can be started. Call with no lock held.
void ol_chore_schedule(ol_chore *chore);

// On return the chore is neither scheduled nor running.
void ol_chore_cancel(ol_chore *chore);

#endif
