#include "imperative/dlpack/export.h"

#include "imperative/copy/copy.h"
#include "imperative/device/exchange.h"

typedef struct export_state {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
  };
  ol_access access;
  size_t size;     // of this struct
  int64_t shape[]; // followed by the strides
} export_state;

// The access ends first, in place: whatever that runs, the consumer is done with the struct.
static inline void end_export(export_state *state) {
  ol_access_release(&state->access);
  ol_object_free(state, state->size);
}

static void delete_versioned(DLManagedTensorVersioned *self) { end_export(self->manager_ctx); }
static void delete_legacy(DLManagedTensor *self) { end_export(self->manager_ctx); }

ol_allocation *ol_dlpack_exported_allocation(ol_dlpack managed) {
  const export_state *state = NULL;
  if (managed.versioned && managed.versioned->deleter == delete_versioned)
    state = managed.versioned->manager_ctx;
  if (managed.legacy && managed.legacy->deleter == delete_legacy)
    state = managed.legacy->manager_ctx;
  return state ? state->access.allocation : NULL;
}

static inline bool steps_backwards(const ol_tensor *tensor, int axis) {
  return ol_strides(tensor)[axis] < 0 && tensor->shape[axis] > 1 && tensor->size;
}

static inline bool is_reversed(const ol_tensor *tensor) {
  for (int axis = 0; axis < tensor->ndim; axis++)
    if (steps_backwards(tensor, axis)) return true;
  return false;
}

ol_status ol_dlpack_refuse_reversed(const ol_tensor *tensor) {
  if (OL_LIKELY(!is_reversed(tensor))) return OL_OK;
  return ol_fail(OL_ERROR_BUFFER,
                 "can't share negative strides %s, which crash some consumers; export a clone()",
                 ol_shape_text(tensor->ndim, ol_strides(tensor)).text);
}

typedef struct export_options {
  ol_place place; // as the consumer is told
  intptr_t stream;
  bool legacy, readonly, copied;
} export_options;

// Field by field, since copying a struct that was just written stalls the processor.
OL_INLINE void describe(const ol_tensor *tensor, ol_place place, int64_t *shape, DLTensor *out) {
  int64_t *strides = shape + tensor->ndim;
  const int shift = __builtin_ctz(ol_dtypes[tensor->dtype].size);
  for (int axis = 0; axis < tensor->ndim; axis++) {
    const int64_t stride = ol_strides(tensor)[axis];
    shape[axis] = tensor->shape[axis];
    // Consumers object to a negative stride even where it is never stepped along.
    strides[axis] = stride >= 0 || steps_backwards(tensor, axis) ? stride >> shift : 1;
  }
  out->data = tensor->data;
  out->device = ol_place_to_dlpack(place);
  out->ndim = tensor->ndim;
  out->dtype = ol_dtype_to_dlpack(tensor->dtype);
  out->shape = shape;
  out->strides = strides;
  out->byte_offset = 0;
}

static inline ol_status acquire(const ol_tensor *tensor, const export_options *options,
                                ol_access *access) {
  const ol_access_mode mode = options->readonly ? OL_READ_UNTRUSTED : OL_WRITE;
  if (OL_UNLIKELY(options->stream) && !ol_place_is_host(options->place))
    return ol_device_acquire(tensor, mode, options->stream, access);
  return ol_allocation_acquire(tensor->allocation, mode, access);
}

OL_INLINE ol_status share(const ol_tensor *tensor, const export_options *options,
                          ol_dlpack *managed) {
  const size_t size = sizeof(export_state) + 2 * sizeof(int64_t) * tensor->ndim;
  export_state *state = ol_object_allocate(size);
  if (OL_UNLIKELY(!state)) return OL_ERROR_MEMORY;
  const ol_status status = acquire(tensor, options, &state->access);
  if (OL_UNLIKELY(status != OL_OK)) {
    ol_object_free(state, size);
    return status;
  }
  state->size = size;
  describe(tensor, options->place, state->shape,
           options->legacy ? &state->legacy.dl_tensor : &state->versioned.dl_tensor);
  if (options->legacy) {
    state->legacy.manager_ctx = state;
    state->legacy.deleter = delete_legacy;
    *managed = (ol_dlpack){.legacy = &state->legacy};
    return OL_OK;
  }
  state->versioned.version = (DLPackVersion){OL_DLPACK_MAJOR, OL_DLPACK_MINOR};
  state->versioned.manager_ctx = state;
  state->versioned.deleter = delete_versioned;
  state->versioned.flags = (options->readonly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                           (options->copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  *managed = (ol_dlpack){.versioned = &state->versioned};
  return OL_OK;
}

static OL_COLD ol_status share_copy(const ol_tensor *tensor, export_options options,
                                    const char *reason, ol_dlpack *managed) {
  ol_tensor *copy = NULL;
  OL_TRY(ol_tensor_convert_unasked(tensor, OL_DTYPE_ANY, options.place, reason, &copy));
  options.copied = true;
  const ol_status status = share(copy, &options, managed);
  ol_tensor_decref(copy);
  return status;
}

static ol_status check(const ol_tensor *tensor, const ol_dlpack_request *request) {
  OL_TRY(ol_tensor_check("an export", tensor));
  if ((unsigned)request->use > OL_DLPACK_FOR_WRITE || (unsigned)request->copy > OL_COPY_ALWAYS)
    return ol_fail(OL_ERROR_VALUE, "use %d with copy rule %d is not a DLPack request",
                   (int)request->use, (int)request->copy);
  if (request->place) OL_TRY(ol_place_check(*request->place));
  if (request->use != OL_DLPACK_FOR_WRITE) return OL_OK;
  if (request->copy == OL_COPY_ALWAYS)
    return ol_fail(OL_ERROR_VALUE, "an export for writing never copies");
  if (tensor->readonly)
    return ol_fail(OL_ERROR_BUFFER, "can't export read-only memory for writing");
  return ol_dlpack_refuse_reversed(tensor);
}

// Why the memory can't be handed out as it is, as a static string; or NULL.
static inline const char *find_obstacle(const ol_tensor *tensor, const export_options *options) {
  const ol_place place = tensor->allocation->place;
  const bool any_host_place = options->place.kind == OL_PLACE_CPU && ol_place_is_host(place);
  if (!any_host_place && !ol_place_equal(options->place, place))
    return "the consumer asked for another device";
  if (options->readonly && options->legacy) return "legacy DLPack can't mark memory read-only";
  return NULL;
}

ol_status ol_dlpack_export(const ol_tensor *tensor, const ol_dlpack_request *request, bool legacy,
                           ol_dlpack *managed) {
  static const ol_dlpack_request plain;
  if (!request) request = &plain;
  OL_TRY(check(tensor, request));
  // torch refuses a struct that says kDLCUDAHost, so pinned memory says that only when asked to.
  const ol_place own = tensor->allocation->place,
                 usual = ol_place_is_host(own) ? ol_cpu_place() : own;
  export_options options = {.place = request->place ? *request->place : usual,
                            .stream = request->stream,
                            .legacy = legacy,
                            .readonly = request->use == OL_DLPACK_FOR_READ};
  if (OL_UNLIKELY(request->copy == OL_COPY_ALWAYS))
    return share_copy(tensor, options, NULL, managed);
  options.readonly = options.readonly || tensor->readonly;
  const bool may_copy = request->copy == OL_COPY_IF_NEEDED && request->use != OL_DLPACK_FOR_WRITE;
  const char *obstacle = find_obstacle(tensor, &options);
  if (OL_UNLIKELY(obstacle)) {
    if (may_copy) return share_copy(tensor, options, obstacle, managed);
    return ol_fail(OL_ERROR_COPY_NEEDED, "can't export memory on %s without a copy: %s",
                   ol_place_name(own), obstacle);
  }
  if (OL_LIKELY(!may_copy || !is_reversed(tensor))) return share(tensor, &options, managed);
  options.readonly = true; // the consumer expects to share, and its writes would be lost
  return share_copy(tensor, options, "negative strides crash some DLPack consumers", managed);
}

ol_status ol_tensor_to_dlpack(const ol_tensor *tensor, const ol_dlpack_request *request,
                              DLManagedTensorVersioned **managed) {
  ol_dlpack exported;
  OL_TRY(ol_dlpack_export(tensor, request, false, &exported));
  *managed = exported.versioned;
  return OL_OK;
}

ol_status ol_tensor_to_legacy_dlpack(const ol_tensor *tensor, const ol_dlpack_request *request,
                                     DLManagedTensor **managed) {
  ol_dlpack exported;
  OL_TRY(ol_dlpack_export(tensor, request, true, &exported));
  *managed = exported.legacy;
  return OL_OK;
}
