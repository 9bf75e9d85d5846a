// Copies between tensors of any layout, dtype and place. They record no gradient.
// All calls work from any thread. A call that gives a tensor gives the caller one reference.
#ifndef ONLOAN_COPY_H
#define ONLOAN_COPY_H

#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

// Converts `source` and broadcasts it into `destination`, as if it were read in full first.
OL_CHECKED ol_status ol_tensor_copy(const ol_tensor *destination, const ol_tensor *source);

// Sets every element to the one of `dtype` at `value`, converted.
OL_CHECKED ol_status ol_tensor_fill(const ol_tensor *destination, ol_dtype dtype,
                                    const void *value);

// A new tensor in C order with the source's values. `dtype` may be OL_DTYPE_ANY.
OL_CHECKED ol_status ol_tensor_convert(const ol_tensor *source, ol_dtype dtype, ol_place place,
                                       ol_tensor **result);

// A new tensor in C order that holds tensors of one shape along a new axis. They may differ in
// layout, dtype and place. With OL_DTYPE_ANY the dtypes are promoted as in NumPy.
OL_CHECKED ol_status ol_tensor_stack(int64_t count, const ol_tensor *const *values, int64_t axis,
                                     ol_dtype dtype, ol_place place, ol_tensor **result);

// Likewise along an axis that they have, and in which alone their shapes may differ.
OL_CHECKED ol_status ol_tensor_concat(int64_t count, const ol_tensor *const *values, int64_t axis,
                                      ol_dtype dtype, ol_place place, ol_tensor **result);

// Both again, converting into `out`, which has the result's shape and any layout. It may overlap
// the values, at the cost of a temporary result.
OL_CHECKED ol_status ol_tensor_stack_into(int64_t count, const ol_tensor *const *values,
                                          int64_t axis, const ol_tensor *out);
OL_CHECKED ol_status ol_tensor_concat_into(int64_t count, const ol_tensor *const *values,
                                           int64_t axis, const ol_tensor *out);

OL_EXTERN_C_END
#endif
