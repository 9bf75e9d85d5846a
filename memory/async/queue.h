// The thread that runs queued jobs. It starts with the first job and ends when it has been idle.
#pragma once

#include "memory/async/work.h"

// Both wait as ol_wait_until does, and only for jobs that can finish without a caller's help: until
// the backlog is small enough for one more job, and until all of the present one is over.
OL_CHECKED ol_status ol_queue_await_room(void);
OL_CHECKED ol_status ol_queue_await_backlog(void);

// Makes sure that the thread is there for one more job. Under ol_work_lock.
OL_CHECKED ol_status ol_queue_expect_job(size_t bytes);

// Takes an expected job that no longer waits for anything. Under ol_work_lock.
void ol_queue_push(ol_work *work);

// Waits for every job that can finish without a caller's help, and starts no newer one until
// ol_queue_resume. Keeps the GIL, which no job needs.
void ol_queue_pause(void);
void ol_queue_resume(void);

// If the calling thread is the queue's, and has ended its job's claims, another thread takes over.
void ol_queue_replace_thread(void);
