// Evaluates a formula of the table on tensors.
#pragma once

#include "imperative/ops/elementwise/map.h"

// A map that computes in `dtype`, or in float32 for a small float that has no loop. Its output is
// left for the caller to set. Fails if the kernel doesn't take the dtype.
OL_CHECKED ol_status ol_formula_map(const ol_definition *definition, const ol_formula *formula,
                                    const ol_tensor *const *values, ol_dtype dtype, ol_map *map);

// Runs a map into a new tensor, whose axes lie in memory in the order that the inputs' do.
OL_CHECKED ol_status ol_map_to_new(ol_map *map, ol_dtype dtype, int ndim, const int64_t *shape,
                                   ol_tensor **result);
