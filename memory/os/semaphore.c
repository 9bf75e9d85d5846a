#include "memory/os/semaphore.h"

#include <time.h>

#ifdef __APPLE__
void ol_semaphore_init(ol_semaphore *semaphore) { *semaphore = dispatch_semaphore_create(0); }

void ol_semaphore_destroy(ol_semaphore *semaphore) { dispatch_release(*semaphore); }

void ol_semaphore_post(ol_semaphore *semaphore) { dispatch_semaphore_signal(*semaphore); }

void ol_semaphore_wait(ol_semaphore *semaphore) {
  dispatch_semaphore_wait(*semaphore, DISPATCH_TIME_FOREVER);
}

bool ol_semaphore_wait_for(ol_semaphore *semaphore, int64_t nanoseconds) {
  return dispatch_semaphore_wait(*semaphore, dispatch_time(DISPATCH_TIME_NOW, nanoseconds)) == 0;
}
#else
void ol_semaphore_init(ol_semaphore *semaphore) { sem_init(semaphore, 0, 0); }

void ol_semaphore_destroy(ol_semaphore *semaphore) { sem_destroy(semaphore); }

void ol_semaphore_post(ol_semaphore *semaphore) { sem_post(semaphore); }

void ol_semaphore_wait(ol_semaphore *semaphore) {
  while (sem_wait(semaphore) != 0) continue;
}

bool ol_semaphore_wait_for(ol_semaphore *semaphore, int64_t nanoseconds) {
  enum { SECOND = 1000000000 };
  if (nanoseconds == 0) return sem_trywait(semaphore) == 0;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const int64_t end = now.tv_nsec + nanoseconds;
  return sem_timedwait(semaphore, &(struct timespec){now.tv_sec + end / SECOND, end % SECOND}) == 0;
}
#endif
