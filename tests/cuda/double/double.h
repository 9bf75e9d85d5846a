// A stand-in for libcuda.so.1 with two devices. Each stream is a thread that does its work late, at
// its own pace, and the processor can't reach device memory. What the real driver reports is an
// error here too; what it leaves undefined aborts.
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
  int value;
  void (*callback)(void *argument);
  ol_kernel_plan plan;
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

ol_cu_result submit(ol_cu_stream stream, const task *work);

// Whether a task that hasn't finished uses any of these bytes. Under the lock.
bool is_in_use(const char *data, size_t size);

#endif
