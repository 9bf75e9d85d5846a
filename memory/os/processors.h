// The processors that a thread may run on.
#pragma once

#include <sched.h>

#ifdef __linux__
typedef cpu_set_t ol_processors;
#else
typedef int ol_processors;
#endif

// Finds the calling thread's, and returns how many of them the process can keep busy: fewer than
// all if its container has a CPU quota.
int ol_find_processors(ol_processors *processors);

// Moves the calling thread to `wanted`, unless `*current`, which it updates, says that it is there.
void ol_move_to_processors(const ol_processors *wanted, ol_processors *current);
