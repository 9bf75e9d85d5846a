// The device hooks of CUDAPlace and CUDAPinnedPlace.
#ifndef OL_MEMORY_CUDA_HOOKS_H
#define OL_MEMORY_CUDA_HOOKS_H

#include "memory/core/device.h"

extern const ol_device_hooks ol_cuda_hooks, ol_pinned_hooks;

#endif
