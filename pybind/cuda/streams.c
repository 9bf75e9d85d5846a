// torch computes on the legacy stream and on a fixed pool, which it hands out in turn and never
// destroys. Tracking all of them covers a tensor on whichever stream it goes on to be used.
#include "pybind/cuda/streams.h"

#include "pybind/peers/types.h"

#include "imperative/cuda/exchange.h"

static _Atomic(DLPackCurrentWorkStream) torch_work_stream;

static ol_cu_stream current_stream(int device) {
  void *stream = NULL;
  return torch_work_stream(kDLCUDA, device, &stream) == 0 ? stream : NULL;
}

// Steals the reference, which is NULL after a failure.
static PyObject *take_attribute(PyObject *object, const char *name) {
  PyObject *value = object ? PyObject_GetAttrString(object, name) : NULL;
  Py_XDECREF(object);
  return value;
}

// Draws until every stream has come twice, since other threads may take turns meanwhile.
static int draw_streams(PyObject *type, int device, int priority, ol_framework *torch) {
  const int first = torch->count;
  for (int draws = 0; draws <= 2 * (torch->count - first); draws++) {
    PyObject *handle =
        take_attribute(PyObject_CallFunction(type, "ii", device, priority), "cuda_stream");
    ol_cu_stream stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
    Py_XDECREF(handle);
    if (PyErr_Occurred()) return -1;
    int index = 0;
    while (index < torch->count && torch->pool[index] != stream) index++;
    if (index == torch->count && index < (int)OL_COUNT_OF(torch->pool))
      torch->pool[torch->count++] = stream;
  }
  return 0;
}

static int find_pool(PyObject *cuda, int device, ol_framework *torch) {
  PyObject *type = PyObject_GetAttrString(cuda, "Stream");
  PyObject *range = type ? PyObject_CallMethod(type, "priority_range", NULL) : NULL;
  int lowest = 0, highest = 0; // a higher priority has a lower number
  int result = range && PyArg_Parse(range, "(ii)", &lowest, &highest) ? 0 : -1;
  for (int priority = lowest; result == 0 && priority >= highest; priority--)
    result = draw_streams(type, device, priority, torch);
  Py_XDECREF(range);
  Py_XDECREF(type);
  return result;
}

// An old torch has no exchange table.
static int find_current_stream(ol_framework *torch) {
  PyObject *type = ol_py_import("torch", "Tensor");
  if (!type) return -1;
  const DLPackExchangeAPI *table = ol_py_exchange_table(ol_py_inspect_type((PyTypeObject *)type));
  Py_DECREF(type);
  if (!table) return 0;
  torch_work_stream = table->current_work_stream;
  torch->current_stream = current_stream;
  return 0;
}

// A torch that is built for ROCm has the same module, with streams that aren't CUDA's.
static int uses_cuda(PyObject *cuda) {
  const int has_started = ol_py_has_truth(PyObject_CallMethod(cuda, "is_initialized", NULL), true);
  return has_started > 0 ? ol_py_has_truth(ol_py_import("torch.version", "cuda"), true)
                         : has_started;
}

static int track_torch(PyObject *cuda, int device) {
  const int is_in_use = uses_cuda(cuda);
  if (is_in_use <= 0) return is_in_use;
  ol_framework *torch = calloc(1, sizeof *torch);
  if (!torch) return ol_py_check(ol_fail(OL_ERROR_MEMORY, "out of memory for a list of streams"));
  const ol_framework *none = NULL;
  const int result = find_pool(cuda, device, torch) < 0 ? -1 : find_current_stream(torch);
  if (result < 0 || !atomic_compare_exchange_strong(&ol_frameworks[device], &none, torch))
    free(torch);
  return result;
}

int ol_py_track_streams(ol_place place) {
  if (ol_place_is_host(place) || ol_frameworks[place.device]) return 0;
  PyObject *name = PyUnicode_FromString("torch.cuda");
  PyObject *cuda = name ? PyImport_GetModule(name) : NULL;
  Py_XDECREF(name);
  if (!cuda) return PyErr_Occurred() ? -1 : 0;
  const int result = track_torch(cuda, place.device);
  Py_DECREF(cuda);
  return result;
}

int ol_py_order_import(const ol_tensor *view, const DLPackExchangeAPI *table) {
  const ol_place place = view->allocation->place;
  void *stream = NULL;
  if (ol_py_track_streams(place) < 0) return -1;
  if (!table || !table->current_work_stream) return 0;
  if (table->current_work_stream(kDLCUDA, place.device, &stream) != 0) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_BufferError, "the producer reports no stream");
    return -1;
  }
  ol_device_note_import(view, stream ? (intptr_t)stream : OL_LEGACY_STREAM);
  return 0;
}

// The first call named no stream, since the device wasn't known, and torch then synchronises none.
// So a second call names the legacy stream, and its capsule goes unused. A producer that refuses it
// leaves the view untracked.
int ol_py_order_capsule_import(const ol_tensor *view, PyObject *producer) {
  if (ol_py_track_streams(view->allocation->place) < 0) return -1;
  PyObject *method = PyObject_GetAttrString(producer, "__dlpack__");
  PyObject *keywords = method ? Py_BuildValue("{si s(ii)}", "stream", OL_LEGACY_STREAM,
                                              "max_version", OL_DLPACK_MAJOR, OL_DLPACK_MINOR)
                              : NULL;
  PyObject *capsule = keywords ? PyObject_VectorcallDict(method, NULL, 0, keywords) : NULL;
  Py_XDECREF(method);
  Py_XDECREF(keywords);
  if (!capsule) return ol_py_forgive_refusal();
  ol_device_note_import(view, OL_LEGACY_STREAM);
  Py_DECREF(capsule);
  return 0;
}
