// Whether a conversion keeps the values.
#pragma once

#include <onloan/tensor.h>

// Fails, saying so, if an element would change on its way to `dtype`. Rounding one float to another
// doesn't count. The source may be unaligned, byte-swapped or on a device. Any thread.
OL_CHECKED ol_status ol_check_exact(const ol_tensor *source, ol_dtype dtype);
