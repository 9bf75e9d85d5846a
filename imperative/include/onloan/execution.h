// How copies and operators use the processor. All calls work from any thread.
#ifndef ONLOAN_EXECUTION_H
#define ONLOAN_EXECUTION_H

#include <onloan/status.h>

OL_EXTERN_C_BEGIN

enum { OL_MAX_THREADS = 256 };

// The most threads that one call uses, the caller included. Unless it was set, this is
// OMP_NUM_THREADS, or else the processors that the process may run on, within its container's CPU
// quota. In the worker of a DataLoader it is 1 until it is set there.
int ol_get_num_threads(void);

// From 1 to OL_MAX_THREADS. Calls that are running keep the threads they have.
OL_CHECKED ol_status ol_set_num_threads(int count);

// "baseline", "avx2" or "avx512"; a static string. The variable ONLOAN_ISA lowers it.
const char *ol_get_instruction_set(void);

OL_EXTERN_C_END
#endif
