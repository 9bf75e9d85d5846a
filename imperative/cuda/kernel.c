#include "imperative/cuda/kernel.h"

#include "imperative/cuda/ptx.h"
#include "memory/util/arithmetic.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_THREADS = 256, MAX_BLOCKS = 1 << 14 };

// It goes by way of float32, so that step must be exact, or else the only one.
bool ol_kernel_converts(ol_dtype to, ol_dtype from) {
  const uint32_t floats = 1U << OL_FLOAT16 | 1U << OL_BFLOAT16 | 1U << OL_FLOAT32;
  const uint32_t exact = floats | 1U << OL_INT8 | 1U << OL_UINT8 | 1U << OL_INT16 | 1U << OL_UINT16;
  if (from == OL_FLOAT64) return to == OL_FLOAT32 || to == OL_FLOAT64;
  return (exact >> from & 1) && (floats >> to & 1 || to == OL_FLOAT64);
}

typedef struct compiled {
  ol_kernel_variant variant;
  ol_cu_function function;
  struct compiled *next;
} compiled;

// Only the holder of a stream context takes the lock, so a forked child never does.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static compiled *_Atomic kernels[OL_MAX_CUDA_DEVICES]; // they only grow, under the lock

static ol_cu_function find(int device, const ol_kernel_variant *variant) {
  for (const compiled *kernel = kernels[device]; kernel; kernel = kernel->next)
    if (memcmp(&kernel->variant, variant, sizeof *variant) == 0) return kernel->function;
  return NULL;
}

static ol_status load(const char *text, ol_cu_function *function) {
  ol_cu_module module = NULL;
  OL_TRY(ol_cuda_check(ol_cu.cuModuleLoadData(&module, text), "compile a kernel"));
  return ol_cuda_check(ol_cu.cuModuleGetFunction(function, module, "copy"), "load a kernel");
}

static ol_status compile(int device, const ol_kernel_variant *variant) {
  char *text = ol_create_ptx(variant);
  compiled *kernel = malloc(sizeof *kernel);
  const ol_status status = text && kernel ? load(text, &kernel->function)
                                          : ol_fail(OL_ERROR_MEMORY, "out of memory for a kernel");
  free(text);
  if (status != OL_OK) {
    free(kernel);
    return status;
  }
  kernel->variant = *variant;
  kernel->next = kernels[device];
  kernels[device] = kernel;
  return OL_OK;
}

ol_status ol_kernel_launch(const ol_stream_context *context, ol_kernel_plan *plan) {
  const int device = context->device;
  if (OL_UNLIKELY(!find(device, &plan->variant))) {
    pthread_mutex_lock(&lock);
    const ol_status status = find(device, &plan->variant) ? OL_OK : compile(device, &plan->variant);
    pthread_mutex_unlock(&lock);
    OL_TRY(status);
  }
  const unsigned blocks = (unsigned)OL_MIN((plan->count - 1) / BLOCK_THREADS + 1, MAX_BLOCKS);
  void *parameters[] = {plan};
  return ol_cuda_check(ol_cu.cuLaunchKernel(find(device, &plan->variant), blocks, 1, 1,
                                            BLOCK_THREADS, 1, 1, 0, context->stream, parameters,
                                            NULL),
                       "start a strided copy");
}
