#include "pybind/dlpack/capsule.h"

#include "imperative/dlpack/export.h"
#include "pybind/numpy_allocator/pins.h"
#include "pybind/support/locks.h"
#include "pybind/support/names.h"

static const char versioned_name[] = "dltensor_versioned", legacy_name[] = "dltensor";
static const char used_versioned_name[] = "used_dltensor_versioned",
                  used_legacy_name[] = "used_dltensor";

// NumPy's deleters, by which its structs are known. Before 2.1 it has only the legacy one.
static void (*numpy_versioned_deleter)(DLManagedTensorVersioned *);
static void (*numpy_legacy_deleter)(DLManagedTensor *);

// Both members are NULL unless the capsule has one of these names.
static inline ol_dlpack open_capsule(PyObject *capsule, const char *versioned, const char *legacy) {
  const char *name = PyCapsule_GetName(capsule);
  ol_dlpack managed = {0};
  if (!name || name[0] != legacy[0]) return managed;
  if (strcmp(name, versioned) == 0)
    managed.versioned = PyCapsule_GetPointer(capsule, name);
  else if (strcmp(name, legacy) == 0)
    managed.legacy = PyCapsule_GetPointer(capsule, name);
  return managed;
}

static void delete_if_unused(PyObject *capsule) {
  ol_dlpack_delete(open_capsule(capsule, versioned_name, legacy_name));
}

PyObject *ol_py_create_capsule(ol_dlpack managed) {
  PyObject *capsule = managed.legacy
                          ? PyCapsule_New(managed.legacy, legacy_name, delete_if_unused)
                          : PyCapsule_New(managed.versioned, versioned_name, delete_if_unused);
  if (OL_UNLIKELY(!capsule)) ol_dlpack_delete(managed);
  return capsule;
}

static OL_COLD int refuse_capsule(PyObject *capsule) {
  const ol_dlpack used = open_capsule(capsule, used_versioned_name, used_legacy_name);
  if (used.versioned || used.legacy)
    PyErr_SetString(PyExc_BufferError, "the DLPack capsule was already used; each serves once");
  else
    PyErr_Format(PyExc_BufferError, "%R is not a DLPack capsule", capsule);
  return -1;
}

int ol_py_claim_capsule(PyObject *capsule, ol_dlpack *managed) {
  ol_py_lock(OL_PY_CAPSULES);
  *managed = open_capsule(capsule, versioned_name, legacy_name);
  const bool unused = managed->versioned || managed->legacy;
  if (unused) PyCapsule_SetName(capsule, managed->legacy ? used_legacy_name : used_versioned_name);
  ol_py_unlock(OL_PY_CAPSULES);
  return unused ? 0 : refuse_capsule(capsule);
}

void ol_py_return_capsule(PyObject *capsule, ol_dlpack managed) {
  ol_py_lock(OL_PY_CAPSULES);
  PyCapsule_SetName(capsule, managed.legacy ? legacy_name : versioned_name);
  ol_py_unlock(OL_PY_CAPSULES);
}

PyObject *ol_py_exporting_array(ol_dlpack managed) {
  PyObject *exporter = NULL;
  if (managed.versioned && numpy_versioned_deleter &&
      managed.versioned->deleter == numpy_versioned_deleter)
    exporter = managed.versioned->manager_ctx;
  if (managed.legacy && managed.legacy->deleter == numpy_legacy_deleter)
    exporter = managed.legacy->manager_ctx;
  return exporter && PyArray_Check(exporter) ? exporter : NULL; // scalars export too
}

// For the capsule that np.from_dlpack leaves as an array's base. Sets `array` if NumPy exported the
// memory, or `allocation` if onloan did; the capsule keeps either alive. Never fails.
static void look_inside(PyObject *capsule, PyObject **array, ol_allocation **allocation) {
  const ol_dlpack managed = open_capsule(capsule, "numpy_dltensor_versioned", "numpy_dltensor");
  *array = ol_py_exporting_array(managed);
  *allocation = ol_dlpack_exported_allocation(managed);
}

// Takes over the reference to the capsule, which is NULL after a failure.
static int learn_deleter(PyObject *capsule) {
  if (!capsule) return -1;
  const ol_dlpack managed = open_capsule(capsule, versioned_name, legacy_name);
  if (managed.versioned) numpy_versioned_deleter = managed.versioned->deleter;
  if (managed.legacy) numpy_legacy_deleter = managed.legacy->deleter;
  Py_DECREF(capsule);
  return 0;
}

static int learn_numpy_deleters(PyObject *Py_UNUSED(module)) {
  PyObject *array = PyArray_EMPTY(0, NULL, NPY_UINT8, 0);
  if (!array) return -1;
  int result = learn_deleter(PyObject_CallMethod(array, "__dlpack__", NULL));
  if (result == 0) result = learn_deleter(ol_py_ask_for_capsule(array, false, false));
  Py_DECREF(array);
  return result;
}

// What a consumer says to `__dlpack__`.
static PyObject *our_version, *cpu_device, *few_keywords, *all_keywords;

PyObject *ol_py_ask_for_capsule(PyObject *producer, bool never_copy, bool on_cpu) {
  PyObject *args[] = {producer, our_version, never_copy ? Py_False : Py_None,
                      on_cpu ? cpu_device : Py_None};
  PyObject *keywords = never_copy || on_cpu ? all_keywords : few_keywords;
  PyObject *capsule = PyObject_VectorcallMethod(ol_py_names.__dlpack__, args, 1, keywords);
  // A producer that predates a keyword raises a plain TypeError; a subclass is a refusal.
  if (!capsule && keywords == all_keywords && PyErr_Occurred() == PyExc_TypeError) {
    PyErr_Clear();
    capsule = PyObject_VectorcallMethod(ol_py_names.__dlpack__, args, 1, few_keywords);
  }
  if (!capsule && PyErr_Occurred() == PyExc_TypeError) {
    PyErr_Clear();
    capsule = PyObject_CallMethodNoArgs(producer, ol_py_names.__dlpack__);
  }
  if (!capsule || PyCapsule_CheckExact(capsule)) return capsule;
  PyErr_Format(PyExc_TypeError, "%s.__dlpack__() returned a %s, not a capsule",
               Py_TYPE(producer)->tp_name, Py_TYPE(capsule)->tp_name);
  Py_DECREF(capsule);
  return NULL;
}

static int setup(PyObject *module) {
  ol_py_pin_hooks.look_inside_capsule = look_inside;
  our_version = Py_BuildValue("(ii)", OL_DLPACK_MAJOR, OL_DLPACK_MINOR);
  cpu_device = Py_BuildValue("(ii)", kDLCPU, 0);
  all_keywords =
      Py_BuildValue("(NNN)", PyUnicode_InternFromString("max_version"),
                    PyUnicode_InternFromString("copy"), PyUnicode_InternFromString("dl_device"));
  few_keywords = all_keywords ? PyTuple_GetSlice(all_keywords, 0, 1) : NULL;
  return PyErr_Occurred() ? -1 : learn_numpy_deleters(module);
}

const ol_py_part ol_py_dlpack_capsule_part = {.setup = setup};
