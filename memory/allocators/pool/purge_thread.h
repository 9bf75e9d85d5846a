// The thread that releases idle memory. It starts with the first task and ends with the last.
#pragma once

#include <onloan/status.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct ol_purge_task {
  // Runs with no lock held, and may schedule itself again. If `is_last`, the process is about to
  // fork, and there may be no later run.
  void (*run)(struct ol_purge_task *task, bool is_last);
  _Atomic bool is_scheduled;
  struct ol_purge_task *next;
} ol_purge_task;

// Takes the period from the environment. Call it before scheduling a task.
OL_CHECKED ol_status ol_purge_read_period(void);

// Runs `task` once, within a period, unless no thread can be started. Call with no lock held.
void ol_purge_task_schedule(ol_purge_task *task);

// On return the task is neither scheduled nor running.
void ol_purge_task_cancel(ol_purge_task *task);
