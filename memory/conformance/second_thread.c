#include "memory/conformance/second_thread.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// Other code gets so many turns for one, since it too can spin, in a sanitizer's malloc.
enum { TURNS_OF_WORK = 30, TURN_NANOSECONDS = 50000, SECOND = 1000000000 };

static void *serve(void *argument) {
  ol_second_thread *self = argument;
  self->stat_file = open("/proc/thread-self/stat", O_RDONLY | O_CLOEXEC);
  for (;;) {
    ol_semaphore_post(&self->ended);
    ol_semaphore_wait(&self->begun);
    if (self->must_end) return NULL;
    self->job(self->context);
  }
}

bool ol_second_thread_create(ol_second_thread *self) {
  if (self->exists) return true;
  ol_semaphore_init(&self->begun);
  ol_semaphore_init(&self->ended);
  self->must_end = false;
  self->exists = pthread_create(&self->thread, NULL, serve, self) == 0;
  if (self->exists) ol_semaphore_wait(&self->ended);
  return self->exists;
}

void ol_second_thread_destroy(ol_second_thread *self) {
  if (!self->exists) return;
  self->must_end = true;
  ol_semaphore_post(&self->begun);
  pthread_join(self->thread, NULL);
  if (self->stat_file >= 0) close(self->stat_file);
  ol_semaphore_destroy(&self->begun);
  ol_semaphore_destroy(&self->ended);
  self->exists = false;
}

void ol_second_thread_begin_job(ol_second_thread *self) {
  self->is_busy = true;
  ol_semaphore_post(&self->begun);
}

void ol_second_thread_finish_job(ol_second_thread *self) {
  if (self->is_busy) ol_semaphore_wait(&self->ended);
  self->is_busy = false;
}

// The file starts "1234 (name) S", and a name has at most 15 characters.
bool ol_second_thread_is_asleep(ol_second_thread *self) {
  char text[40] = "";
  const char *name_end =
      pread(self->stat_file, text, sizeof text - 1, 0) > 0 ? strrchr(text, ')') : NULL;
  const bool is_asleep = !name_end || name_end[2] == 'S';
  if (self->is_busy && ol_semaphore_wait_for(&self->ended, 0)) self->is_busy = false;
  return is_asleep;
}

static int64_t read_clock(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

void ol_second_thread_run_until_blocked(ol_second_thread *self, int turns) {
  clockid_t its_clock = 0;
#ifdef __linux__ // elsewhere there is no /proc, so the thread always counts as asleep
  pthread_getcpuclockid(self->thread, &its_clock);
#endif
  for (int64_t used = -1, patience = turns * TURNS_OF_WORK; self->is_busy && patience > 0;) {
    if (ol_semaphore_wait_for(&self->ended, TURN_NANOSECONDS)) self->is_busy = false;
    if (!self->is_busy || ol_second_thread_is_asleep(self)) return;
    const int64_t used_before = used;
    used = read_clock(its_clock);
    if (used_before >= 0 && used > used_before) patience -= self->may_spin > 0 ? TURNS_OF_WORK : 1;
  }
}
