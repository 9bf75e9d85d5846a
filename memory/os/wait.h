// The clock, and ways to wait. All work from any thread.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

// Of a monotonic clock.
int64_t ol_nanoseconds(void);

// Waits on `signal`, with `mutex` held, for at most `milliseconds`. Returns false on a time-out.
bool ol_wait_briefly(pthread_cond_t *signal, pthread_mutex_t *mutex, int milliseconds);

// One round of a busy wait, which spins, later yields, and at last sleeps between rounds. `*start`
// is 0 before the first round. Returns the nanoseconds that the wait has lasted.
int64_t ol_back_off(int64_t *start);
