// The one atfork handler. Modules join it at a stage, which fixes the order of their locks.
#pragma once

#include <pthread.h>

// Stages prepare from first to last and resume from last to first. Code that holds the lock of
// one stage may take that of a later stage, never that of an earlier one.
typedef enum ol_fork_stage {
  OL_FORK_QUEUE, // lets queued jobs finish, which may need any other lock
  OL_FORK_GRAPH,
  OL_FORK_PARALLEL,
  OL_FORK_WORK,
  OL_FORK_RUNTIME,
  OL_FORK_FACADE,
  OL_FORK_ALLOCATORS,
  OL_FORK_SOURCES,
  OL_FORK_OBSERVER,
  OL_FORK_THREADS,
  OL_FORK_STAGE_COUNT,
} ol_fork_stage;

// Any member may be NULL.
typedef struct ol_fork_handler {
  void (*prepare)(void);  // before `mutex` is taken
  pthread_mutex_t *mutex; // held across the fork
  void (*parent)(void);   // before `mutex` is unlocked
  void (*child)(void);    // likewise
  struct ol_fork_handler *next;
} ol_fork_handler;

// Call from an OL_AT_LOAD function, with a static handler.
void ol_fork_register(ol_fork_stage stage, ol_fork_handler *handler);
