// Tensors: counted, immutable descriptions of elements in an allocation. All calls work from any
// thread. A call that gives a tensor gives one reference, and leaves the output alone on failure.
#ifndef ONLOAN_TENSOR_H
#define ONLOAN_TENSOR_H

#include <onloan/allocation.h>
#include <onloan/dtype.h>

OL_EXTERN_C_BEGIN

enum { OL_MAX_RANK = 64 };

typedef struct ol_tensor ol_tensor;

// Where a tensor's elements lie in its allocation.
typedef struct ol_layout {
  ol_dtype dtype;
  int ndim;
  const int64_t *shape;
  const int64_t *strides; // in bytes, whole elements of either sign; NULL means C order
  size_t offset;          // in bytes, to the element at index 0
  bool readonly;
} ol_layout;

// A tensor in C order at OL_DEFAULT_ALIGNMENT, with undefined values or with zeros.
OL_CHECKED ol_status ol_tensor_create(ol_place place, ol_dtype dtype, int ndim,
                                      const int64_t *shape, ol_tensor **tensor);
OL_CHECKED ol_status ol_tensor_create_zeros(ol_place place, ol_dtype dtype, int ndim,
                                            const int64_t *shape, ol_tensor **tensor);

// A tensor on `allocation`, which it retains. The elements must lie inside it, naturally aligned.
OL_CHECKED ol_status ol_tensor_wrap(ol_allocation *allocation, const ol_layout *layout,
                                    ol_tensor **tensor);

// Adds a reference and returns its argument.
ol_tensor *ol_tensor_retain(ol_tensor *tensor);

// Drops a reference. Never waits for the GIL. Takes NULL.
void ol_tensor_release(ol_tensor *tensor);

// Its arrays belong to the tensor, and the strides are explicit.
ol_layout ol_tensor_layout(const ol_tensor *tensor);

// Belongs to the tensor; retain it to keep it longer.
ol_allocation *ol_tensor_allocation(const ol_tensor *tensor);

ol_place ol_tensor_place(const ol_tensor *tensor);

// The number of elements.
int64_t ol_tensor_size(const ol_tensor *tensor);

// Whether the elements are in C order with no gaps. Axes of length 1 don't count.
bool ol_tensor_is_contiguous(const ol_tensor *tensor);

// The access gate: refuses to write a read-only tensor and waits for pending work. Then
// `access->data` is the element at index 0, until ol_access_release, even if the tensor goes first.
OL_CHECKED ol_status ol_tensor_acquire(const ol_tensor *tensor, ol_access_mode mode,
                                       ol_access *access);

OL_EXTERN_C_END
#endif
