#include "imperative/copy/requirements.h"

#include "imperative/copy/copy.h"
#include "imperative/engine/converter.h"

static ol_status check(const ol_tensor *source, const ol_requirements *wanted) {
  OL_TRY(ol_tensor_check("a requirement", source));
  if (wanted->dtype != OL_DTYPE_ANY) OL_TRY(ol_dtype_check(wanted->dtype));
  if ((unsigned)wanted->copy > OL_COPY_ALWAYS)
    return ol_fail(OL_ERROR_VALUE, "%d is not a copy rule", (int)wanted->copy);
  if (wanted->alignment & (wanted->alignment - 1))
    return ol_fail(OL_ERROR_VALUE, "alignment %zu is not a power of two", wanted->alignment);
  if (wanted->ndim != OL_RANK_ANY && wanted->ndim != source->ndim)
    return ol_fail(OL_ERROR_VALUE, "rank %d is required, and the value has shape %s", wanted->ndim,
                   ol_shape_text(source->ndim, source->shape).text);
  if (!wanted->writable) return OL_OK;
  if (wanted->copy == OL_COPY_ALWAYS)
    return ol_fail(OL_ERROR_VALUE, "a writable request never copies, so OL_COPY_ALWAYS can't hold");
  if (source->readonly)
    return ol_fail(OL_ERROR_READONLY, "writable memory is required, and the value is read-only");
  return OL_OK;
}

static bool is_out_of_reach(const ol_tensor *source, const ol_requirements *wanted) {
  return !wanted->any_place && !ol_place_is_host(source->allocation->place);
}

// A static string, or NULL if the tensor will do.
static const char *find_obstacle(const ol_tensor *source, const ol_requirements *wanted) {
  if (is_out_of_reach(source, wanted)) return "the memory is on a device";
  if (wanted->dtype != OL_DTYPE_ANY && wanted->dtype != source->dtype) return "the dtype differs";
  if (source->needs_copy) return ol_tensor_layout_problem(source);
  if (wanted->c_order && !ol_tensor_is_contiguous(source)) return "the elements are not in C order";
  if (wanted->alignment && source->size && ((uintptr_t)source->data & (wanted->alignment - 1)))
    return "the address lacks the required alignment";
  return NULL;
}

static ol_status create_aligned(ol_place place, const ol_layout *layout, size_t alignment,
                                ol_tensor **tensor) {
  int64_t size = 0;
  OL_TRY(ol_shape_check(layout->dtype, layout->ndim, layout->shape, &size));
  const ol_request request = {(size_t)size * ol_dtypes[layout->dtype].size, alignment};
  ol_allocation *allocation = NULL;
  OL_TRY(ol_allocation_create(place, &request, &allocation));
  const ol_status status = ol_tensor_wrap(allocation, layout, tensor);
  ol_allocation_release(allocation);
  return status;
}

static ol_status copy(const ol_tensor *source, const ol_requirements *wanted, const char *reason,
                      ol_tensor **result) {
  const ol_place place =
      is_out_of_reach(source, wanted) ? ol_cpu_place() : source->allocation->place;
  const ol_dtype dtype = wanted->dtype == OL_DTYPE_ANY ? source->dtype : wanted->dtype;
  if (wanted->alignment <= OL_DEFAULT_ALIGNMENT)
    return ol_tensor_convert_unasked(source, dtype, place, reason, result);
  OL_TRY(ol_conversion_check(dtype, source->dtype));
  ol_tensor *aligned = NULL;
  OL_TRY(create_aligned(place, &(ol_layout){dtype, source->ndim, source->shape}, wanted->alignment,
                        &aligned));
  ol_status status = ol_tensor_pass(source, OL_READ);
  if (status == OL_OK) status = ol_copy_claimed(aligned, source, reason);
  if (status == OL_OK)
    *result = aligned;
  else
    ol_tensor_decref(aligned);
  return status;
}

static OL_COLD ol_status refuse(const ol_tensor *source, const ol_requirements *wanted,
                                const char *obstacle) {
  const char *held = ol_dtypes[source->dtype].name;
  return ol_fail(OL_ERROR_COPY_NEEDED,
                 "can't share the memory, and %s: %s (it holds %s with shape %s and strides %s at "
                 "address %p on %s; required is %s)",
                 wanted->writable ? "writes to a copy would be lost" : "a copy is ruled out",
                 obstacle, held, ol_shape_text(source->ndim, source->shape).text,
                 ol_shape_text(source->ndim, ol_strides(source)).text, (void *)source->data,
                 ol_place_name(source->allocation->place),
                 wanted->dtype == OL_DTYPE_ANY ? held : ol_dtypes[wanted->dtype].name);
}

ol_status ol_tensor_meet(const ol_tensor *source, const ol_requirements *wanted,
                         ol_tensor **substitute) {
  OL_TRY(check(source, wanted));
  if (wanted->copy == OL_COPY_ALWAYS) return copy(source, wanted, NULL, substitute);
  const char *obstacle = find_obstacle(source, wanted);
  if (OL_LIKELY(!obstacle)) return OL_OK;
  if (wanted->writable || wanted->copy == OL_COPY_NEVER) return refuse(source, wanted, obstacle);
  return copy(source, wanted, obstacle, substitute);
}

ol_status ol_tensor_require(ol_tensor *source, const ol_requirements *requirements,
                            ol_tensor **result) {
  const ol_requirements wanted = requirements ? *requirements : ol_any_tensor();
  ol_tensor *substitute = NULL;
  OL_TRY(ol_tensor_meet(source, &wanted, &substitute));
  *result = substitute ? substitute : ol_tensor_retain(source);
  return OL_OK;
}

const char *ol_tensor_layout_problem(const ol_tensor *tensor) {
  if (tensor->swapped) return "the byte order is not the machine's";
  const ol_strided elements = ol_elements(tensor);
  if (ol_find_fractional_stride(&elements) >= 0)
    return "a stride is not a whole number of elements";
  return ol_is_aligned(tensor->data, tensor->dtype)
             ? "the memory's owner can't be kept from moving or freeing it"
             : "the address lacks the dtype's alignment";
}
