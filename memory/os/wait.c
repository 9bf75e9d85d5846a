#include "memory/os/wait.h"

#include <sched.h>
#include <time.h>

enum {
  YIELD_AFTER_NANOSECONDS = 20000,
  SLEEP_AFTER_NANOSECONDS = 2000000,
  SLEEP_NANOSECONDS = 50000,
  NANOSECONDS_PER_SECOND = 1000000000,
};

static int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (int64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

int64_t ol_nanoseconds(void) { return read_clock(CLOCK_MONOTONIC); }

bool ol_wait_briefly(pthread_cond_t *signal, pthread_mutex_t *mutex, int milliseconds) {
  const int64_t end = read_clock(CLOCK_REALTIME) + (int64_t)milliseconds * 1000000;
  const struct timespec deadline = {end / NANOSECONDS_PER_SECOND, end % NANOSECONDS_PER_SECOND};
  return pthread_cond_timedwait(signal, mutex, &deadline) == 0;
}

int64_t ol_back_off(int64_t *start) {
  const int64_t now = ol_nanoseconds();
  if (!*start) *start = now;
  if (now - *start > SLEEP_AFTER_NANOSECONDS)
    nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
  else if (now - *start > YIELD_AFTER_NANOSECONDS)
    sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  return now - *start;
}
