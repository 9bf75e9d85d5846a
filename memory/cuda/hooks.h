// The device hooks of CUDAPlace and CUDAPinnedPlace.
#pragma once

#include "memory/core/device.h"

extern const ol_device_hooks ol_cuda_hooks, ol_pinned_hooks;
