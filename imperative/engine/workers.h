// The pool's threads. They start when first needed, spin briefly after a task, sleep, and then end.
#pragma once

#include "memory/os/processors.h"

// Runs on the calling thread with `index` 0, and on each worker with an index of its own.
typedef void ol_team_task(void *context, int index);

typedef struct ol_team {
  int width;   // the most threads that run the task
  int threads; // the most that the pool may have, with the caller
  ol_processors processors;
} ol_team;

// Runs `task` on the caller and on idle workers, which take on the team's processors and the
// caller's floating-point modes. Workers that haven't begun when the caller's own run ends are left
// out, so that run must be able to do everything. Returns when every run has ended.
void ol_run_as_team(const ol_team *team, ol_team_task *task, void *context);
