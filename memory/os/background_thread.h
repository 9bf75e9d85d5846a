// Background threads, which start when they are needed and end when they have been idle.
#pragma once

#include <pthread.h>
#include <stdbool.h>

// The owner sets the first three members, and makes every call below with `mutex` held.
typedef struct ol_background_thread {
  const char *name; // at most 15 characters
  pthread_mutex_t *mutex;
  // The thread's loop. It is called with `mutex` held, and returns with it held.
  void (*run)(struct ol_background_thread *self);
  bool is_running, is_awaited, has_signal;
  pthread_t id;
  pthread_cond_t signal;
} ol_background_thread;

// Starts the thread, with asynchronous signals blocked, unless it runs. Returns 0 or an errno
// value.
int ol_background_start(ol_background_thread *self);

// For the thread itself. Returns false if the time passed without a wake.
bool ol_background_sleep(ol_background_thread *self, int milliseconds);

// Ends the thread's sleep, if it runs. After ol_background_start, `mutex` may be released first.
void ol_background_wake(ol_background_thread *self);

// Wakes the thread, whose `run` must then return, and waits until it has left the process.
// Nobody may start it meanwhile.
void ol_background_join(ol_background_thread *self);

// For a fork's child, which has the thread only if that is the one that forked.
void ol_background_reset_in_child(ol_background_thread *self);
