#include "memory/os/processors.h"

#include "memory/os/cgroup.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <unistd.h>

#ifdef __linux__
int ol_find_processors(ol_processors *processors) {
  static _Atomic int quota; // read once; threads that race store the same value
  if (!quota) quota = ol_cgroup_processors("/");
  // If the machine has more than a set holds, the set stays empty, and moving to it does nothing.
  CPU_ZERO(processors);
  const int count = sched_getaffinity(0, sizeof *processors, processors) == 0
                        ? CPU_COUNT(processors)
                        : (int)sysconf(_SC_NPROCESSORS_ONLN);
  return OL_MIN(count, ol_load_relaxed(&quota));
}

void ol_move_to_processors(const ol_processors *wanted, ol_processors *current) {
  if (CPU_EQUAL(wanted, current)) return;
  *current = *wanted;
  sched_setaffinity(0, sizeof *wanted, wanted);
}
#else
int ol_find_processors(ol_processors *processors) {
  return *processors = (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void ol_move_to_processors(const ol_processors *wanted, ol_processors *current) {
  *current = *wanted;
}
#endif
