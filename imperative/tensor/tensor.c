#include "imperative/tensor/tensor.h"

#include <inttypes.h>

OL_COLD void ol_tensor_classify_layout(ol_tensor *tensor, bool swapped) {
  const int64_t itemsize = ol_itemsize(tensor);
  int64_t *strides = tensor->shape + tensor->ndim;
  for (int axis = 0; axis < tensor->ndim; axis++)
    if (strides[axis] % itemsize && (tensor->shape[axis] == 1 || tensor->size == 0))
      strides[axis] = itemsize;
  if (tensor->size == 0) return;
  tensor->swapped = swapped && itemsize > 1;
  const ol_strided elements = ol_elements(tensor);
  tensor->needs_copy = tensor->swapped || !ol_is_aligned(tensor->data, tensor->dtype) ||
                       ol_find_fractional_stride(&elements) >= 0;
}

static inline ol_status create(ol_place place, ol_dtype dtype, int ndim, const int64_t *shape,
                               bool zeroed, ol_tensor **result) {
  int64_t size = 0;
  OL_TRY(ol_shape_check(dtype, ndim, shape, &size));
  const int64_t itemsize = ol_dtypes[dtype].size;
  const ol_request request = {
      .size = (size_t)(size * itemsize), .alignment = OL_DEFAULT_ALIGNMENT, .zeroed = zeroed};
  ol_allocation *allocation = NULL;
  OL_TRY(ol_allocation_create(place, &request, &allocation));
  ol_tensor *tensor = ol_tensor_adopt(allocation, allocation->block.data, dtype, ndim, false);
  if (OL_UNLIKELY(!tensor)) return OL_ERROR_MEMORY;
  tensor->size = size;
  for (int axis = 0; axis < ndim; axis++) tensor->shape[axis] = shape[axis];
  ol_c_strides(itemsize, ndim, shape, tensor->shape + ndim);
  *result = tensor;
  return OL_OK;
}

ol_status ol_tensor_create(ol_place place, ol_dtype dtype, int ndim, const int64_t *shape,
                           ol_tensor **tensor) {
  return create(place, dtype, ndim, shape, false, tensor);
}

ol_status ol_tensor_create_zeros(ol_place place, ol_dtype dtype, int ndim, const int64_t *shape,
                                 ol_tensor **tensor) {
  return create(place, dtype, ndim, shape, true, tensor);
}

static ol_status check_elements(const ol_strided *elements, size_t offset, size_t capacity) {
  const ol_dtype_info *info = &ol_dtypes[elements->dtype];
  ol_reach reach;
  if (!ol_measure_reach(info->size, elements->ndim, elements->shape, elements->strides, &reach) ||
      (uint64_t)-reach.low > offset || (uint64_t)reach.high > capacity - offset)
    return ol_fail(OL_ERROR_VALUE,
                   "shape %s with strides %s at offset %zu reaches outside the %zu bytes allocated",
                   ol_shape_text(elements->ndim, elements->shape).text,
                   ol_shape_text(elements->ndim, elements->strides).text, offset, capacity);
  if (reach.high == 0) return OL_OK;
  if (!ol_is_aligned(elements->data, elements->dtype))
    return ol_fail(OL_ERROR_VALUE, "address %p lacks the %d-byte alignment of %s",
                   (void *)elements->data, info->alignment, info->name);
  const int axis = ol_find_fractional_stride(elements);
  if (axis >= 0)
    return ol_fail(OL_ERROR_VALUE, "stride %" PRId64 " of axis %d is not a multiple of %d bytes",
                   elements->strides[axis], axis, info->size);
  return OL_OK;
}

ol_status ol_tensor_wrap(ol_allocation *allocation, const ol_layout *layout, ol_tensor **tensor) {
  if (!allocation || !layout)
    return ol_fail(OL_ERROR_VALUE, "a tensor needs an allocation and a layout, not NULL");
  int64_t size = 0, c_strides[OL_MAX_RANK];
  OL_TRY(ol_shape_check(layout->dtype, layout->ndim, layout->shape, &size));
  const ol_block *block = &allocation->block;
  if (layout->offset > block->size)
    return ol_fail(OL_ERROR_VALUE, "offset %zu is outside the %zu bytes allocated", layout->offset,
                   block->size);
  if (!layout->strides)
    ol_c_strides(ol_dtypes[layout->dtype].size, layout->ndim, layout->shape, c_strides);
  const ol_strided elements = {.data = layout->offset ? (char *)block->data + layout->offset
                                                      : block->data,
                               .dtype = layout->dtype,
                               .ndim = layout->ndim,
                               .shape = layout->shape,
                               .strides = layout->strides ? layout->strides : c_strides};
  OL_TRY(check_elements(&elements, layout->offset, block->size));
  ol_tensor *wrapped =
      ol_tensor_describe(ol_allocation_retain(allocation), &elements, layout->readonly);
  if (!wrapped) return OL_ERROR_MEMORY;
  *tensor = wrapped;
  return OL_OK;
}

ol_tensor *ol_tensor_retain(ol_tensor *tensor) {
  atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
  return tensor;
}

void ol_tensor_release(ol_tensor *tensor) {
  if (tensor) ol_tensor_decref(tensor);
}

ol_layout ol_tensor_layout(const ol_tensor *tensor) {
  return (ol_layout){.dtype = tensor->dtype,
                     .ndim = tensor->ndim,
                     .shape = tensor->shape,
                     .strides = ol_strides(tensor),
                     .offset = (uintptr_t)tensor->data - (uintptr_t)tensor->allocation->block.data,
                     .readonly = tensor->readonly};
}

ol_allocation *ol_tensor_allocation(const ol_tensor *tensor) { return tensor->allocation; }

ol_place ol_tensor_place(const ol_tensor *tensor) { return tensor->allocation->place; }

int64_t ol_tensor_size(const ol_tensor *tensor) { return tensor->size; }

bool ol_tensor_is_contiguous(const ol_tensor *tensor) {
  if (tensor->size == 0) return true;
  const int64_t *strides = ol_strides(tensor);
  int64_t expected = ol_itemsize(tensor);
  for (int axis = tensor->ndim; axis-- > 0;) {
    if (tensor->shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= tensor->shape[axis];
  }
  return true;
}

ol_status ol_tensor_acquire(const ol_tensor *tensor, ol_access_mode mode, ol_access *access) {
  OL_TRY(ol_tensor_check("an access", tensor));
  OL_TRY(ol_tensor_permit(tensor, &mode));
  OL_TRY(ol_allocation_acquire(tensor->allocation, mode, access));
  access->data = tensor->data;
  return OL_OK;
}
