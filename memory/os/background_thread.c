#include "memory/os/background_thread.h"

#include "memory/os/thread.h"
#include "memory/os/wait.h"

// Whether the caller is the thread. One whose `is_running` was cleared no longer is.
static bool is_caller(const ol_background_thread *self) {
  return self->is_running && pthread_equal(self->id, pthread_self());
}

static void *run_thread(void *argument) {
  ol_background_thread *self = argument;
  ol_thread_set_name(self->name);
  pthread_mutex_lock(self->mutex);
  self->run(self);
  const bool is_current = is_caller(self);
  if (is_current) self->is_running = false;
  if (is_current && self->is_awaited)
    ol_background_wake(self);
  else
    pthread_detach(pthread_self());
  pthread_mutex_unlock(self->mutex);
  return NULL;
}

int ol_background_start(ol_background_thread *self) {
  if (self->is_running) return 0;
  if (!self->has_signal) self->has_signal = pthread_cond_init(&self->signal, NULL) == 0;
  pthread_t id;
  const int error = ol_thread_create(&id, run_thread, self);
  if (!error) self->id = id;
  self->is_running = !error;
  return error;
}

bool ol_background_sleep(ol_background_thread *self, int milliseconds) {
  return ol_wait_briefly(&self->signal, self->mutex, milliseconds);
}

void ol_background_wake(ol_background_thread *self) {
  if (self->has_signal) pthread_cond_broadcast(&self->signal);
}

void ol_background_join(ol_background_thread *self) {
  self->is_awaited = self->is_awaited || self->is_running;
  ol_background_wake(self);
  while (self->is_running) pthread_cond_wait(&self->signal, self->mutex);
  if (self->is_awaited) pthread_join(self->id, NULL);
  self->is_awaited = false;
}

void ol_background_reset_in_child(ol_background_thread *self) {
  self->is_running = is_caller(self);
  self->is_awaited = false;
  if (self->has_signal) pthread_cond_init(&self->signal, NULL);
}
