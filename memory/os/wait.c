#include "memory/os/wait.h"

#include "memory/core/hooks.h"

#include <time.h>

enum { POLL_MILLISECONDS = 50, NANOSECONDS_PER_SECOND = 1000000000 };

bool ol_wait_briefly(pthread_cond_t *signal, pthread_mutex_t *mutex, int milliseconds) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  const int64_t nanoseconds = deadline.tv_nsec + (int64_t)milliseconds * 1000000;
  deadline.tv_sec += nanoseconds / NANOSECONDS_PER_SECOND;
  deadline.tv_nsec = nanoseconds % NANOSECONDS_PER_SECOND;
  return pthread_cond_timedwait(signal, mutex, &deadline) == 0;
}

ol_status ol_wait_until(pthread_cond_t *signal, pthread_mutex_t *mutex, bool (*done)(void *context),
                        void *context) {
  pthread_mutex_lock(mutex);
  bool finished = done(context);
  pthread_mutex_unlock(mutex);
  while (!finished) {
    void *token = ol_hooks.enter_wait();
    pthread_mutex_lock(mutex);
    finished = done(context);
    if (!finished) {
      ol_wait_briefly(signal, mutex, POLL_MILLISECONDS);
      finished = done(context);
    }
    pthread_mutex_unlock(mutex);
    ol_hooks.leave_wait(token);
    if (!finished && token && ol_hooks.is_interrupted())
      return ol_fail(OL_ERROR_HOST, "the wait was interrupted");
  }
  return OL_OK;
}
