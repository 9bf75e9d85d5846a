// The conformance kit: checks that an allocator keeps the promises of the raw interface.
// Link onloan::conformance. All calls work from any thread, on one subject at a time.
//
// Each check runs in a forked child, so what it does to the subject is not seen afterwards. It runs
// in the calling process if that has other threads or CUDA, or if the subject has device memory.
#ifndef ONLOAN_CONFORMANCE_H
#define ONLOAN_CONFORMANCE_H

#include <onloan/decorators.h>

OL_EXTERN_C_BEGIN

// The allocator under test. Set either `allocator` or `create`; the rest may be left zero.
typedef struct ol_subject {
  const char *name;
  ol_allocator *allocator; // stays the caller's
  // Makes a new allocator for each check. One that takes its memory from `beneath` gets the most
  // out of the kit, which watches `beneath` and makes it fail.
  ol_status (*create)(void *context, ol_allocator *beneath, ol_allocator **allocator);
  // Ends what `create` made. NULL means ol_allocator_destroy.
  void (*destroy)(void *context, ol_allocator *allocator);
  // The allocator's own count of the bytes in use, if it keeps one.
  size_t (*in_use)(void *context, ol_allocator *allocator);
  void *context;
  ol_memory_kind memory;        // the kit never touches device memory
  size_t largest_alignment;     // above it, refusing is right too; 0 means 2 MiB
  bool allocates_on_one_thread; // other threads only free
} ol_subject;

typedef enum ol_check {
  OL_CHECK_ALIGNMENT,
  OL_CHECK_OVERLAP,
  OL_CHECK_ZERO_SIZE,
  OL_CHECK_HUGE_SIZE,
  OL_CHECK_ZEROING,
  OL_CHECK_ACCOUNTING,
  OL_CHECK_FAILURE_PATHS,
  OL_CHECK_CROSS_THREAD,
  OL_CHECK_LEAKS,
  OL_CHECK_RACES,
  OL_CHECK_COUNT,
} ol_check;

// A field that is zero takes its value from the environment variable named, or else its default.
typedef struct ol_conformance_options {
  uint64_t seed;   // ONLOAN_CONFORMANCE_SEED, 1
  double deadline; // ONLOAN_CONFORMANCE_DEADLINE, 30: the seconds after which a call has hung
  bool in_process; // ONLOAN_CONFORMANCE_IN_PROCESS: never fork; a crash or hang ends the process
} ol_conformance_options;

// "alignment", "overlap" and so on; a static string.
const char *ol_check_name(ol_check check);

// Fails with a message that names the subject, the check, the fault and the seed, and lists
// requests that reproduce the fault.
OL_CHECKED ol_status ol_conformance_check(const ol_subject *subject, ol_check check);

// The same with options, which may be NULL.
OL_CHECKED ol_status ol_conformance_check_with(const ol_subject *subject, ol_check check,
                                               const ol_conformance_options *options);

// Runs every check, the most basic first, and stops at the first that fails.
OL_CHECKED ol_status ol_conformance_run(const ol_subject *subject);

OL_EXTERN_C_END
#endif
