// Blocking without holding up the host.
#ifndef OL_MEMORY_OS_WAIT_H
#define OL_MEMORY_OS_WAIT_H

#include <onloan/status.h>
#include <pthread.h>
#include <stdbool.h>

// Waits on `signal`, with `mutex` held, for at most `milliseconds`. Returns false on a time-out.
bool ol_wait_briefly(pthread_cond_t *signal, pthread_mutex_t *mutex, int milliseconds);

// Waits until `done`, which runs under `mutex`, returns true. Call with no lock held.
// Lets go of the GIL if it has to wait, and fails with OL_ERROR_HOST on Ctrl-C.
OL_CHECKED ol_status ol_wait_until(pthread_cond_t *signal, pthread_mutex_t *mutex,
                                   bool (*done)(void *context), void *context);

#endif
