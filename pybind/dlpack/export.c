// A Variable as a DLPack producer, through capsules.
#include "pybind/cuda/streams.h"
#include "pybind/dlpack/capsule.h"
#include "pybind/runtime/deferred_release.h"
#include "pybind/variable/methods.h"

#include "imperative/device/exchange.h"
#include "imperative/dlpack/export.h"

static OL_COLD int refuse_pair(PyObject *value, const char *what) {
  PyErr_Format(PyExc_TypeError, "%s must be None or a tuple of two integers, not %R", what, value);
  return -1;
}

static inline int parse_pair(PyObject *value, const char *what, int64_t *pair) {
  if (OL_UNLIKELY(!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != 2))
    return refuse_pair(value, what);
  for (int i = 0; i < 2; i++) {
    PyObject *item = PyTuple_GET_ITEM(value, i);
    if (OL_UNLIKELY(item == Py_None)) return refuse_pair(value, what);
    if (ol_py_parse_integer(item, &pair[i]) < 0) return -1;
  }
  return 0;
}

// Leaves `legacy` alone if `value` is NULL. None is how a consumer says that it knows no versions.
static inline int parse_max_version(PyObject *value, bool *legacy) {
  int64_t version[2] = {0};
  if (ol_py_is_given(value) && parse_pair(value, "max_version", version) < 0) return -1;
  if (value) *legacy = version[0] < OL_DLPACK_MAJOR;
  return 0;
}

static int parse_dl_device(PyObject *value, ol_place *place) {
  int64_t device[2] = {0};
  if (parse_pair(value, "dl_device", device) < 0) return -1;
  if (device[0] == (int32_t)device[0] && device[1] == (int32_t)device[1]) {
    if (ol_py_check(ol_place_from_dlpack((int32_t)device[0], (int32_t)device[1], place)) < 0)
      return -1;
    const DLDevice found = ol_place_to_dlpack(*place);
    if (device[0] == found.device_type && device[1] == found.device_id) return 0;
  }
  PyErr_Format(PyExc_BufferError, "can't export to DLPack device %R: there is none such here",
               value);
  return -1;
}

static inline int parse_stream(PyObject *value, ol_place from, ol_place to, intptr_t *stream) {
  int64_t number = OL_LEGACY_STREAM;
  if (OL_UNLIKELY(ol_py_is_given(value))) {
    if (ol_place_to_dlpack(from).device_type == kDLCPU &&
        ol_place_to_dlpack(to).device_type == kDLCPU) {
      PyErr_Format(PyExc_ValueError, "stream must be None on the CPU, not %R", value);
      return -1;
    }
    if (ol_py_parse_integer(value, &number) < 0) return -1;
    if (ol_py_check(ol_stream_check(to, (intptr_t)number)) < 0) return -1;
  }
  *stream = (intptr_t)number;
  return 0;
}

static inline PyObject *export_capsule(PyObject *self, const ol_dlpack_request *request,
                                       bool legacy) {
  ol_dlpack managed;
  const ol_place place = request->place ? *request->place : ol_py_tensor(self)->allocation->place;
  if (OL_UNLIKELY(!ol_place_is_host(place)) && ol_py_find_framework(place) < 0) return NULL;
  if (ol_py_check(ol_dlpack_export(ol_py_tensor(self), request, legacy, &managed)) < 0) return NULL;
  if (OL_UNLIKELY(ol_py_has_deferred_releases())) ol_py_drain_deferred_releases();
  return ol_py_create_capsule(managed);
}

PyObject *ol_py_variable_dlpack(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                PyObject *kwnames) {
  static ol_py_signature signature = {"__dlpack__", {"dl_device", "copy", "max_version", "stream"}};
  PyObject *values[4] = {0};
  const ol_place own = ol_py_tensor(self)->allocation->place;
  ol_place place = own;
  ol_dlpack_request request = {0};
  bool legacy = true;
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0) return NULL;
  if (ol_py_is_given(values[0])) {
    if (parse_dl_device(values[0], &place) < 0) return NULL;
    request.place = &place;
  }
  if (ol_py_parse_copy(values[1], &request.copy) < 0 || parse_max_version(values[2], &legacy) < 0 ||
      parse_stream(values[3], own, place, &request.stream) < 0)
    return NULL;
  return export_capsule(self, &request, legacy);
}

PyObject *ol_py_variable_dlpack_device(PyObject *self, PyObject *Py_UNUSED(ignored)) {
  const DLDevice device = ol_place_to_dlpack(ol_py_tensor(self)->allocation->place);
  return Py_BuildValue("(ii)", (int)device.device_type, device.device_id);
}

static PyObject *export_for(ol_dlpack_use use, ol_py_signature *signature, PyObject *self,
                            PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
  PyObject *max_version = NULL;
  bool legacy = false;
  if (ol_py_parse(signature, args, nargs, kwnames, &max_version) < 0 ||
      parse_max_version(max_version, &legacy) < 0)
    return NULL;
  PyObject *capsule = export_capsule(self, &(ol_dlpack_request){.use = use}, legacy);
  if (capsule && ol_py_complete_deferred_releases() < 0) Py_CLEAR(capsule);
  return capsule;
}

PyObject *ol_py_variable_to_dlpack_for_read(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                            PyObject *kwnames) {
  static ol_py_signature signature = {"to_dlpack_for_read", {"max_version"}, .positional = 1};
  return export_for(OL_DLPACK_FOR_READ, &signature, self, args, nargs, kwnames);
}

PyObject *ol_py_variable_to_dlpack_for_write(PyObject *self, PyObject *const *args,
                                             Py_ssize_t nargs, PyObject *kwnames) {
  static ol_py_signature signature = {"to_dlpack_for_write", {"max_version"}, .positional = 1};
  return export_for(OL_DLPACK_FOR_WRITE, &signature, self, args, nargs, kwnames);
}
