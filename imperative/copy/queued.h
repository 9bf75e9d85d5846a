// Copies that run on the queue's thread.
#pragma once

#include <onloan/pending.h>

// ol_tensor_convert_unasked, queued as by ol_tensor_copy_queued. The source may be unaligned or
// byte-swapped.
OL_CHECKED ol_status ol_tensor_convert_queued(const ol_tensor *source, ol_dtype dtype,
                                              ol_place place, const char *reason,
                                              ol_tensor **result);
