// Requirements, for sources that may be unaligned or byte-swapped.
#pragma once

#include <onloan/requirements.h>

// ol_tensor_require, but leaves `substitute` alone if the source itself will do.
OL_CHECKED ol_status ol_tensor_meet(const ol_tensor *source, const ol_requirements *wanted,
                                    ol_tensor **substitute);

// Why a tensor has `needs_copy` set, as a static string.
const char *ol_tensor_layout_problem(const ol_tensor *tensor);
