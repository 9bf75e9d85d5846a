// The inside of a tensor, and its fast paths.
#pragma once

#include "imperative/tensor/shape.h"
#include "memory/async/gate.h"

// The first member of what the gradient code attaches to a tensor, so that this layer can release
// it without depending on that one.
typedef struct ol_graph_link {
  void (*release)(struct ol_graph_link *link);
} ol_graph_link;

// A tensor is naturally aligned, with whole-element strides, unless `needs_copy` is set. Then it is
// foreign memory that is unaligned, byte-swapped or unpinned, and only ever the source of a copy.
struct ol_tensor {
  _Atomic uint32_t references;
  uint8_t dtype, ndim;
  bool readonly;
  bool needs_copy : 1, swapped : 1;
  ol_allocation *allocation;
  char *data; // the element at index 0
  int64_t size;
  ol_graph_link *_Atomic graph; // NULL for a tensor that has never needed a gradient
  int64_t shape[];              // followed by the strides
};

// For public calls. `operation` names the caller in the message.
static inline OL_CHECKED ol_status ol_tensor_check(const char *operation, const ol_tensor *tensor) {
  return tensor ? OL_OK : ol_fail(OL_ERROR_VALUE, "%s needs a tensor, not NULL", operation);
}

static inline const int64_t *ol_strides(const ol_tensor *tensor) {
  return tensor->shape + tensor->ndim;
}

static inline int64_t ol_itemsize(const ol_tensor *tensor) { return ol_dtypes[tensor->dtype].size; }

static inline int64_t ol_nbytes(const ol_tensor *tensor) {
  return tensor->size * ol_itemsize(tensor);
}

static inline ol_strided ol_elements(const ol_tensor *tensor) {
  return (ol_strided){tensor->data, tensor->dtype, tensor->swapped,
                      tensor->ndim, tensor->shape, ol_strides(tensor)};
}

static inline size_t ol_tensor_struct_size(int ndim) {
  return sizeof(ol_tensor) + 2 * sizeof(int64_t) * (size_t)ndim;
}

// Steals a reference to `allocation`, and leaves shape, strides and size for the caller to
// fill. On NULL, memory is exhausted and the reference is released.
static inline ol_tensor *ol_tensor_adopt(ol_allocation *allocation, void *data, ol_dtype dtype,
                                         int ndim, bool readonly) {
  ol_tensor *tensor = ol_object_allocate(ol_tensor_struct_size(ndim));
  if (OL_UNLIKELY(!tensor)) {
    ol_allocation_release(allocation);
    ol_set_error("out of memory for a tensor's description");
    return NULL;
  }
  *tensor = (ol_tensor){.references = 1,
                        .dtype = (uint8_t)dtype,
                        .ndim = (uint8_t)ndim,
                        .readonly = readonly,
                        .allocation = allocation,
                        .data = data};
  return tensor;
}

// Corrects the strides that are never stepped along, then sets `needs_copy` if it holds.
void ol_tensor_classify_layout(ol_tensor *tensor, bool swapped);

// As ol_tensor_adopt, for elements whose size and reach are known to be sound.
OL_INLINE ol_tensor *ol_tensor_describe(ol_allocation *allocation, const ol_strided *elements,
                                        bool readonly) {
  const int ndim = elements->ndim;
  ol_tensor *tensor = ol_tensor_adopt(allocation, elements->data, elements->dtype, ndim, readonly);
  if (OL_UNLIKELY(!tensor)) return NULL;
  const int64_t fraction = ol_dtypes[elements->dtype].size - 1;
  int64_t size = 1, fractions = 0;
  for (int axis = 0; axis < ndim; axis++) {
    size *= tensor->shape[axis] = elements->shape[axis];
    fractions |= tensor->shape[ndim + axis] = elements->strides[axis];
  }
  tensor->size = size;
  if (OL_UNLIKELY((fractions & fraction) || elements->swapped ||
                  !ol_is_aligned(elements->data, elements->dtype)))
    ol_tensor_classify_layout(tensor, elements->swapped);
  return tensor;
}

// A view of `base` that starts `offset` bytes on, with the same dtype.
OL_INLINE OL_CHECKED ol_status ol_tensor_restride(const ol_tensor *base, int64_t offset, int ndim,
                                                  const int64_t *shape, const int64_t *strides,
                                                  ol_tensor **view) {
  const ol_strided elements = {
      offset ? base->data + offset : base->data, base->dtype, base->swapped, ndim, shape, strides};
  ol_allocation_incref(base->allocation);
  ol_tensor *tensor = ol_tensor_describe(base->allocation, &elements, base->readonly);
  if (OL_UNLIKELY(!tensor)) return OL_ERROR_MEMORY;
  *view = tensor;
  return OL_OK;
}

static inline void ol_tensor_decref(ol_tensor *tensor) {
  if (ol_load_acquire(&tensor->references) != 1 &&
      atomic_fetch_sub_explicit(&tensor->references, 1, memory_order_acq_rel) != 1)
    return;
  ol_allocation *allocation = tensor->allocation;
  ol_graph_link *graph = ol_load_relaxed(&tensor->graph);
  ol_object_free(tensor, ol_tensor_struct_size(tensor->ndim));
  if (graph) graph->release(graph);
  ol_allocation_decref(allocation, OL_ONE_REFERENCE);
}

// Refuses a write to a read-only tensor. Weakens OL_OVERWRITE to OL_WRITE unless the tensor covers
// its whole allocation.
static inline OL_CHECKED ol_status ol_tensor_permit(const ol_tensor *tensor, ol_access_mode *mode) {
  if (*mode != OL_WRITE && *mode != OL_OVERWRITE) return OL_OK;
  if (OL_UNLIKELY(tensor->readonly))
    return ol_fail(OL_ERROR_READONLY, "the destination is read-only; write to a clone() of it");
  if (*mode == OL_OVERWRITE && !((size_t)ol_nbytes(tensor) == tensor->allocation->block.size &&
                                 ol_tensor_is_contiguous(tensor)))
    *mode = OL_WRITE;
  return OL_OK;
}

// ol_gate_pass for a tensor. Afterwards `tensor->data` may be used until the call returns.
static inline OL_CHECKED ol_status ol_tensor_pass(const ol_tensor *tensor, ol_access_mode mode) {
  OL_TRY(ol_tensor_permit(tensor, &mode));
  return ol_gate_pass(tensor->allocation, mode);
}
