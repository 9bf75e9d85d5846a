// The part of the CUDA driver API that onloan uses, declared here so that the build needs no
// toolkit. tests/cuda/check_api.c compiles every line against NVIDIA's cuda.h.
#pragma once

#include <stddef.h>

typedef unsigned ol_cu_result;
typedef unsigned long long ol_cu_address;
typedef struct CUctx_st *ol_cu_context;
typedef struct CUstream_st *ol_cu_stream;
typedef struct CUevent_st *ol_cu_event;
typedef struct CUmod_st *ol_cu_module;
typedef struct CUfunc_st *ol_cu_function;

// X(name in cuda.h, value); ours has OL_ in front.
#define OL_CUDA_CONSTANTS(X)                                                                       \
  X(CUDA_SUCCESS, 0)                                                                               \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                   \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                                 \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                                     \
  X(CUDA_ERROR_NOT_READY, 600)                                                                     \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                                                    \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                       \
  X(CU_STREAM_NON_BLOCKING, 1)                                                                     \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                             \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                              \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                        \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                    \
  X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                   \
  X(CU_MEMHOSTREGISTER_PORTABLE, 1)

enum {
#define OL_ROW(name, value) OL_##name = (value),
  OL_CUDA_CONSTANTS(OL_ROW)
#undef OL_ROW
};

// X(name, the suffix that cuda.h's macros give its symbol, parameters...)
#define OL_CUDA_FUNCTIONS(X)                                                                       \
  X(cuInit, "", unsigned flags)                                                                    \
  X(cuGetErrorString, "", ol_cu_result error, const char **text)                                   \
  X(cuDeviceGetCount, "", int *count)                                                              \
  X(cuDeviceGet, "", int *device, int ordinal)                                                     \
  X(cuDevicePrimaryCtxGetState, "", int device, unsigned *flags, int *active)                      \
  X(cuDevicePrimaryCtxRetain, "", ol_cu_context *context, int device)                              \
  X(cuCtxPushCurrent, "_v2", ol_cu_context context)                                                \
  X(cuCtxPopCurrent, "_v2", ol_cu_context *context)                                                \
  X(cuCtxRecordEvent, "", ol_cu_context context, ol_cu_event event)                                \
  X(cuThreadExchangeStreamCaptureMode, "", unsigned *mode)                                         \
  X(cuMemAlloc, "_v2", ol_cu_address *address, size_t size)                                        \
  X(cuMemFree, "_v2", ol_cu_address address)                                                       \
  X(cuMemHostAlloc, "", void **data, size_t size, unsigned flags)                                  \
  X(cuMemHostRegister, "_v2", void *data, size_t size, unsigned flags)                             \
  X(cuMemHostUnregister, "", void *data)                                                           \
  X(cuMemcpyAsync, "", ol_cu_address to, ol_cu_address from, size_t size, ol_cu_stream stream)     \
  X(cuMemcpyPeerAsync, "", ol_cu_address to, ol_cu_context to_context, ol_cu_address from,         \
    ol_cu_context from_context, size_t size, ol_cu_stream stream)                                  \
  X(cuMemsetD8Async, "", ol_cu_address to, unsigned char value, size_t size, ol_cu_stream stream)  \
  X(cuMemsetD16Async, "", ol_cu_address to, unsigned short value, size_t count,                    \
    ol_cu_stream stream)                                                                           \
  X(cuMemsetD32Async, "", ol_cu_address to, unsigned value, size_t count, ol_cu_stream stream)     \
  X(cuPointerGetAttribute, "", void *value, unsigned attribute, ol_cu_address address)             \
  X(cuStreamCreate, "", ol_cu_stream *stream, unsigned flags)                                      \
  X(cuStreamDestroy, "_v2", ol_cu_stream stream)                                                   \
  X(cuStreamIsCapturing, "", ol_cu_stream stream, unsigned *status)                                \
  X(cuStreamSynchronize, "", ol_cu_stream stream)                                                  \
  X(cuStreamWaitEvent, "", ol_cu_stream stream, ol_cu_event event, unsigned flags)                 \
  X(cuEventCreate, "", ol_cu_event *event, unsigned flags)                                         \
  X(cuEventDestroy, "_v2", ol_cu_event event)                                                      \
  X(cuEventRecord, "", ol_cu_event event, ol_cu_stream stream)                                     \
  X(cuEventQuery, "", ol_cu_event event)                                                           \
  X(cuEventSynchronize, "", ol_cu_event event)                                                     \
  X(cuModuleLoadData, "", ol_cu_module *module, const void *image)                                 \
  X(cuModuleGetFunction, "", ol_cu_function *function, ol_cu_module module, const char *name)      \
  X(cuLaunchKernel, "", ol_cu_function function, unsigned grid_x, unsigned grid_y,                 \
    unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,  \
    ol_cu_stream stream, void **parameters, void **extra)

typedef struct ol_cuda_api {
#define OL_ROW(name, suffix, ...) ol_cu_result (*(name))(__VA_ARGS__);
  OL_CUDA_FUNCTIONS(OL_ROW)
#undef OL_ROW
} ol_cuda_api;
