#include "imperative/dlpack/import.h"

#include "imperative/dlpack/export.h"
#include "memory/core/borrow.h"

#include <inttypes.h>
#include <string.h>

// The token of each block that is borrowed through DLPack.
typedef struct dlpack_borrow {
  ol_borrow borrow;
  ol_dlpack managed; // empty until it is taken, and if the pin has replaced it
  ol_lender pin;
  bool taken;
} dlpack_borrow;

static void release_owner(ol_borrow *borrow) {
  const dlpack_borrow *state = (dlpack_borrow *)borrow;
  ol_dlpack_delete(state->managed);
  if (state->pin.release) state->pin.release(state->pin.context);
}

static const ol_allocator_ops ops = {
    .name = "dlpack", .allocate = ol_refuse_to_allocate, .free = ol_borrow_free};
static const ol_borrower borrower = {{&ops}, sizeof(dlpack_borrow), release_owner};

static OL_COLD ol_status refuse_layout(const DLTensor *tensor) {
  return ol_fail(OL_ERROR_BUFFER,
                 "the DLPack tensor is malformed: shape %s with strides %s at address %p plus "
                 "byte_offset %" PRIu64 " reaches outside the address space",
                 ol_shape_text(tensor->ndim, tensor->shape).text,
                 tensor->strides ? ol_shape_text(tensor->ndim, tensor->strides).text : "NULL",
                 tensor->data, tensor->byte_offset);
}

// Returns false if a stride that is stepped along overflows.
static bool read_strides(const DLTensor *tensor, int64_t itemsize, int64_t size, int64_t *strides) {
  if (!tensor->strides || size == 0) {
    ol_c_strides(itemsize, tensor->ndim, tensor->shape, strides);
    return true;
  }
  for (int axis = 0; axis < tensor->ndim; axis++) {
    if (OL_LIKELY(!__builtin_mul_overflow(tensor->strides[axis], itemsize, &strides[axis])))
      continue;
    if (tensor->shape[axis] != 1) return false;
    strides[axis] = itemsize;
  }
  return true;
}

ol_status ol_dlpack_read_layout(const DLTensor *tensor, int64_t *strides, ol_strided *elements,
                                ol_block *block) {
  ol_dtype dtype = OL_DTYPE_ANY;
  int64_t size = 0;
  OL_TRY(ol_dtype_from_dlpack(tensor->dtype, &dtype));
  if (ol_shape_check(dtype, tensor->ndim, tensor->shape, &size) != OL_OK)
    return ol_fail(OL_ERROR_BUFFER, "the DLPack tensor is malformed: %s", ol_last_error());
  if (size && !tensor->data)
    return ol_fail(OL_ERROR_BUFFER,
                   "the DLPack tensor is malformed: it has elements and NULL data");
  const int64_t itemsize = ol_dtypes[dtype].size;
  ol_reach reach;
  uintptr_t first = 0, end = 0;
  if (!read_strides(tensor, itemsize, size, strides) ||
      !ol_measure_reach(itemsize, tensor->ndim, tensor->shape, strides, &reach) ||
      tensor->byte_offset > PTRDIFF_MAX ||
      __builtin_add_overflow((uintptr_t)tensor->data, tensor->byte_offset, &first) ||
      __builtin_add_overflow(first, reach.high, &end) || (size && first <= (uintptr_t)-reach.low))
    return refuse_layout(tensor);
  if (!tensor->data) first = 0;
  *elements = (ol_strided){(char *)first, dtype, false, tensor->ndim, tensor->shape, strides};
  *block = (ol_block){(void *)(first + (uintptr_t)reach.low), (size_t)(reach.high - reach.low)};
  return OL_OK;
}

// Any deleter may take the GIL.
static ol_allocation *borrow(ol_place place, ol_block block) {
  dlpack_borrow *state = ol_borrow_create(&borrower);
  if (OL_UNLIKELY(!state)) return NULL;
  state->managed = (ol_dlpack){0};
  state->pin.release = NULL;
  state->taken = false;
  return ol_borrow_block(&state->borrow, place, block, 0, true);
}

static OL_COLD ol_status refuse_version(const DLManagedTensorVersioned *managed) {
  if (!managed) return ol_fail(OL_ERROR_VALUE, "an import needs a DLPack struct, not NULL");
  return ol_fail(OL_ERROR_BUFFER,
                 "the tensor has DLPack version %" PRIu32 ".%" PRIu32
                 ", and onloan reads major version %d",
                 managed->version.major, managed->version.minor, OL_DLPACK_MAJOR);
}

ol_status ol_dlpack_view(ol_dlpack managed, ol_allocation *holder, ol_tensor **view) {
  if (OL_UNLIKELY(!ol_dlpack_is_readable(managed))) return refuse_version(managed.versioned);
  const DLTensor *tensor =
      managed.legacy ? &managed.legacy->dl_tensor : &managed.versioned->dl_tensor;
  const bool readonly =
      managed.legacy || (managed.versioned->flags & DLPACK_FLAG_BITMASK_READ_ONLY);
  int32_t device_type = 0; // a producer may have put any number into the enumeration
  memcpy(&device_type, &tensor->device.device_type, sizeof device_type);
  int64_t strides[OL_MAX_RANK];
  ol_strided elements;
  ol_block block;
  ol_place place;
  OL_TRY(ol_place_from_dlpack(device_type, tensor->device.device_id, &place));
  OL_TRY(ol_dlpack_read_layout(tensor, strides, &elements, &block));
  if (!holder) holder = ol_dlpack_exported_allocation(managed);
  if (holder && !ol_block_lies_inside(&block, &holder->block)) {
    if (block.size)
      return ol_fail(OL_ERROR_BUFFER, "the DLPack tensor points outside its exporter's memory, "
                                      "which must have been resized since the export");
    holder = NULL;
  }
  ol_allocation *allocation = holder ? ol_allocation_retain(holder) : borrow(place, block);
  ol_tensor *described = allocation ? ol_tensor_describe(allocation, &elements, readonly) : NULL;
  if (OL_UNLIKELY(!described)) return OL_ERROR_MEMORY;
  *view = described;
  return OL_OK;
}

void ol_dlpack_take(ol_dlpack managed, const ol_lender *pin, const ol_tensor *view) {
  const ol_allocation *allocation = view->allocation;
  dlpack_borrow *state =
      allocation->allocator == &borrower.allocator ? allocation->block.token : NULL;
  const bool is_new = state && !state->taken;
  if (is_new) state->taken = true;
  const bool has_deleter =
      managed.legacy ? managed.legacy->deleter != NULL : managed.versioned->deleter != NULL;
  if (is_new && !pin && has_deleter) {
    state->managed = managed;
    return;
  }
  ol_dlpack_delete(managed);
  if (!pin) return;
  if (is_new)
    state->pin = *pin;
  else
    pin->release(pin->context);
}

ol_lender *ol_dlpack_pin_of(const ol_tensor *view) {
  if (view->allocation->allocator != &borrower.allocator) return NULL;
  return &((dlpack_borrow *)view->allocation->block.token)->pin;
}

static ol_status import(ol_dlpack managed, ol_tensor **tensor) {
  ol_tensor *view = NULL;
  OL_TRY(ol_dlpack_view(managed, NULL, &view));
  ol_requirements aligned = ol_any_tensor();
  aligned.any_place = true;
  const ol_status status = ol_tensor_require(view, &aligned, tensor);
  if (status == OL_OK) ol_dlpack_take(managed, NULL, view);
  ol_tensor_decref(view);
  return status;
}

ol_status ol_tensor_from_dlpack(DLManagedTensorVersioned *managed, ol_tensor **tensor) {
  return import((ol_dlpack){.versioned = managed}, tensor);
}

ol_status ol_tensor_from_legacy_dlpack(DLManagedTensor *managed, ol_tensor **tensor) {
  return import((ol_dlpack){.legacy = managed}, tensor);
}
