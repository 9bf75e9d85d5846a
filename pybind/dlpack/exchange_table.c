// Variable's exchange table, through which C consumers skip the capsule.
#include "pybind/cuda/streams.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/dlpack/producers.h"
#include "pybind/variable/variable.h"

#include "imperative/device/exchange.h"
#include "imperative/dlpack/export.h"
#include "memory/cuda/streams.h"

static const ol_dlpack_request on_current_stream = {.copy = OL_COPY_NEVER,
                                                    .stream = OL_CURRENT_STREAM};

static ol_status create_like(const DLTensor *prototype, DLManagedTensorVersioned **managed) {
  ol_place place;
  ol_dtype dtype = OL_DTYPE_ANY;
  ol_tensor *tensor = NULL;
  OL_TRY(ol_place_from_dlpack((int32_t)prototype->device.device_type, prototype->device.device_id,
                              &place));
  OL_TRY(ol_dtype_from_dlpack(prototype->dtype, &dtype));
  OL_TRY(ol_tensor_create(place, dtype, prototype->ndim, prototype->shape, &tensor));
  const ol_status status = ol_tensor_to_dlpack(tensor, &on_current_stream, managed);
  ol_tensor_release(tensor);
  return status;
}

// Any thread.
static int allocate(DLTensor *prototype, DLManagedTensorVersioned **managed, void *error_context,
                    void (*set_error)(void *context, const char *kind, const char *message)) {
  *managed = NULL;
  const ol_status status = create_like(prototype, managed);
  if (status == OL_OK) return 0;
  set_error(error_context, status == OL_ERROR_MEMORY ? "MemoryError" : "BufferError",
            ol_last_error());
  return -1;
}

static int export_tensor(const ol_tensor *tensor, DLManagedTensorVersioned **managed) {
  const ol_place place = tensor->allocation->place;
  if (ol_py_check(ol_dlpack_refuse_reversed(tensor)) < 0 ||
      (OL_UNLIKELY(!ol_place_is_host(place)) && ol_py_find_framework(place) < 0))
    return -1;
  return ol_py_check(ol_tensor_to_dlpack(tensor, &on_current_stream, managed));
}

static int from_object(void *object, DLManagedTensorVersioned **managed) {
  if (OL_LIKELY(ol_py_is_variable(object))) return export_tensor(ol_py_tensor(object), managed);
  PyErr_Format(PyExc_TypeError, "expected a Variable, not a %s", Py_TYPE(object)->tp_name);
  return -1;
}

// After a failure tvm-ffi calls the deleter itself, so the struct is taken only on success.
static int to_object(DLManagedTensorVersioned *managed, void **object) {
  *object = ol_py_variable_from_dlpack(managed);
  return *object ? 0 : -1;
}

// A consumer runs a whole call on the stream of its first tensor. onloan computes on none, so it
// reports the one on which the other arguments are most likely to be ready.
static int work_stream(DLDeviceType device_type, int32_t device_id, void **stream) {
  ol_place place;
  if (ol_py_check(ol_place_from_dlpack((int32_t)device_type, device_id, &place)) < 0 ||
      ol_py_find_framework(place) < 0)
    return -1;
  ol_cu_stream current = place.kind == OL_PLACE_CUDA ? ol_current_stream(place.device) : NULL;
  *stream = current == OL_LEGACY_HANDLE ? NULL : current; // as torch reports it
  return 0;
}

// The non-owning entry is optional, and is left out: it can't say read-only, and the gate would
// never hear of the end of such a use.
static DLPackExchangeAPI table = {.header = {.version = {OL_DLPACK_MAJOR, OL_DLPACK_MINOR}},
                                  .managed_tensor_allocator = allocate,
                                  .managed_tensor_from_py_object_no_sync = from_object,
                                  .managed_tensor_to_py_object_no_sync = to_object,
                                  .current_work_stream = work_stream};

static int publish_table(PyObject *Py_UNUSED(module)) {
  PyObject *capsule = PyCapsule_New(&table, OL_PY_EXCHANGE_CAPSULE, NULL);
  if (!capsule) return -1;
  const int result =
      PyDict_SetItemString(ol_py_variable_type->tp_dict, "__dlpack_c_exchange_api__", capsule);
  Py_DECREF(capsule);
  PyType_Modified(ol_py_variable_type);
  return result;
}

const ol_py_part ol_py_exchange_table_part = {.setup = publish_table};
