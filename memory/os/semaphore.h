// A counting semaphore for the threads of one process. macOS has no unnamed POSIX ones.
// On Linux, posting and waiting work inside a signal handler.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __APPLE__
#include <dispatch/dispatch.h>
typedef dispatch_semaphore_t ol_semaphore;
#else
#include <semaphore.h>
typedef sem_t ol_semaphore;
#endif

// The count starts at 0.
void ol_semaphore_init(ol_semaphore *semaphore);
void ol_semaphore_destroy(ol_semaphore *semaphore);

void ol_semaphore_post(ol_semaphore *semaphore);
void ol_semaphore_wait(ol_semaphore *semaphore);

// Returns false if the time runs out, or a signal arrives. With 0, it doesn't wait.
bool ol_semaphore_wait_for(ol_semaphore *semaphore, int64_t nanoseconds);
