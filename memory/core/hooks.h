// The runtime hooks: all that the C layers need from an interpreter. Without one they do nothing.
#pragma once

#include "memory/util/compiler.h"

#include <onloan/allocator.h>
#include <pthread.h>
#include <stddef.h>

struct ol_borrow;
struct ol_product;

typedef enum ol_event_kind {
  OL_EVENT_ALLOCATE,
  OL_EVENT_FREE,
  OL_EVENT_RESERVE,
  OL_EVENT_UNRESERVE,
  OL_EVENT_BORROW,
  OL_EVENT_RELEASE,
  OL_EVENT_COPY,
} ol_event_kind;

typedef struct ol_event {
  ol_event_kind kind;
  ol_place place;
  const void *identity; // pairs the start of a block or a borrow with its end
  size_t size;
  const char *reason; // a static string: why a copy that nobody asked for was made; else NULL
  bool zeroed;        // for OL_EVENT_ALLOCATE: the request was for zeros
} ol_event;

// The user's line. Its strings live for ever, and are NULL where no such line is running.
typedef struct ol_caller {
  const char *file, *function;
  int line;
  const char *library_file; // the innermost line in a library that it had called, if any
  int library_line;
} ol_caller;

// Every hook may be called from any thread.
typedef struct ol_runtime_hooks {
  // Whether the calling thread may run code that needs the GIL now.
  bool (*is_attached)(void);
  // Ends the borrow with ol_borrow_end. The calling thread is attached.
  void (*end_borrow)(struct ol_borrow *borrow);
  // Queues the borrow for `end_borrow` on an attached thread. Runs no foreign code and never waits.
  void (*defer_release)(struct ol_borrow *borrow);
  // Ends the deferred borrows, if the calling thread is attached.
  void (*drain)(void);
  // Lets the interpreter's other threads run. Returns NULL if the calling thread wasn't attached.
  void *(*enter_wait)(void);
  // Takes what `enter_wait` returned. Hold no lock here: it waits for the GIL.
  void (*leave_wait)(void *token);
  // Whether a wait should end with OL_ERROR_HOST. The calling thread is attached.
  bool (*is_interrupted)(void);
  // Called while ol_observing is set, possibly under an allocator's lock. Runs no foreign code.
  void (*observe)(const ol_event *event);
  ol_caller (*find_caller)(void);
  // Offers a new allocation's host block to the interpreter's memory tracer. If it returns true,
  // `untrace` is called before the block is freed. Both may be NULL.
  bool (*trace)(const ol_block *block);
  void (*untrace)(const ol_block *block);
  // Whether this process is a data loader's worker, whose siblings use the other processors.
  // Runs no foreign code.
  bool (*is_loader_worker)(void);
  // Multiplies float32 or float64 matrices with the runtime's BLAS, or returns false. Needs no GIL.
  // NULL if there is none.
  bool (*multiply_matrices)(const struct ol_product *product, size_t itemsize);
} ol_runtime_hooks;

// The interpreter fills this in once, before any other thread can use onloan.
extern ol_runtime_hooks ol_hooks;

// The number of logs and fault injectors that watch the places.
extern _Atomic int ol_observing;

static inline void ol_observe(ol_event_kind kind, ol_place place, const void *identity, size_t size,
                              const char *reason) {
  if (OL_UNLIKELY(ol_load_relaxed(&ol_observing)))
    ol_hooks.observe(&(ol_event){kind, place, identity, size, reason});
}

// Waits until `done`, which runs under `mutex`, returns true. Call with no lock held.
// Releases the GIL if it has to wait, and fails with OL_ERROR_HOST on Ctrl-C.
OL_CHECKED ol_status ol_wait_until(pthread_cond_t *signal, pthread_mutex_t *mutex,
                                   bool (*done)(void *context), void *context);
