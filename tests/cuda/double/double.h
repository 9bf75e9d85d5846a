// A stand-in for libcuda.so.1 with two devices. Each stream is a thread that does its work late, at
// its own pace, and the processor can't reach device memory. What the real driver reports is an
// error here too; what it leaves undefined aborts; and no call waits unless NVIDIA's documents
// promise it.
#ifndef OL_TESTS_CUDA_DOUBLE_H
#define OL_TESTS_CUDA_DOUBLE_H

#include "imperative/cuda/kernel.h"

#include <pthread.h>

enum { DEVICE_COUNT = 2 };

enum {
  ERROR_INVALID_VALUE = 1,
  ERROR_INVALID_DEVICE = 101,
  ERROR_INVALID_CONTEXT = 201,
  ERROR_INVALID_HANDLE = 400,
  ERROR_NOT_FOUND = 500,
  ERROR_ALREADY_REGISTERED = 712,
  ERROR_CAPTURE_UNSUPPORTED = 900,
  ERROR_CAPTURE_INVALIDATED = 901,
  ERROR_CAPTURE_ISOLATION = 905,
  ERROR_CAPTURE_IMPLICIT = 906,
  ERROR_CAPTURED_EVENT = 907,
};

struct CUctx_st {
  bool is_active;
  size_t allocated;
  ol_cu_stream legacy_stream;
};

// One piece of a stream's work.
typedef struct task {
  void (*run)(const struct task *self); // without the lock
  char *to;
  const char *from;
  size_t size;
  uint32_t value;
  size_t unit;
  void (*callback)(void *argument);
  const char *program;
  ol_kernel_plan plan; // with the addresses where the bytes really are
} task;

// Covers all the double's state.
extern pthread_mutex_t double_lock;

// Starts the entry point `name`: counts it, and returns its error if it has one coming.
ol_cu_result begin_call(const char *name, bool needs_context);
#define BEGIN(needs_context)                                                                       \
  do {                                                                                             \
    const ol_cu_result refusal = begin_call(__func__, needs_context);                              \
    if (refusal) return refusal;                                                                   \
  } while (0)

_Noreturn void violation(const char *what);

// The calling thread's, or NULL.
ol_cu_context current_context(void);

enum { CAPTURE_MODE_GLOBAL = 0 };
unsigned current_capture_mode(void);

// For a call that the driver calls potentially unsafe. Unless the thread's mode is relaxed, it
// fails during a capture, and invalidates that.
ol_cu_result check_unsafe_call(void);
#define BEGIN_UNSAFE(needs_context)                                                                \
  do {                                                                                             \
    BEGIN(needs_context);                                                                          \
    if (check_unsafe_call()) return ERROR_CAPTURE_UNSUPPORTED;                                     \
  } while (0)

// Where the bytes at `address` really are. They must lie in pinned memory, or in one allocation of
// `device`; any device will do if that is NULL.
char *resolve(ol_cu_address address, size_t size, ol_cu_context device);

int ordinal_of(ol_cu_context context);

ol_cu_result submit(ol_cu_stream stream, const task *work);

// Whether a task that hasn't finished uses any of these bytes. Under the lock.
bool is_in_use(const char *data, size_t size);

#endif
