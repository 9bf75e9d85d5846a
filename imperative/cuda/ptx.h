// The kernel's text. It is PTX, so that the build needs no CUDA compiler and the driver can suit it
// to any GPU.
#pragma once

#include "imperative/cuda/kernel.h"

// A module with the entry `copy`, which the caller frees. NULL if memory is exhausted.
char *ol_create_ptx(const ol_kernel_variant *variant);
