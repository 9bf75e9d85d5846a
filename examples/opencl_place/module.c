// Importing this module adds the place to the onloan package.
#include <onloan/extension.h>

#include "opencl_place.h"

static ol_place place;

// The access may end at once: onloan waits for the device before it uses or reuses the memory.
static ol_status start_doubling(const ol_tensor *tensor) {
  if (!ol_place_equal(ol_tensor_place(tensor), place))
    return ol_fail(OL_ERROR_VALUE, "the tensor must be on %s", ol_place_name(place));
  ol_access access;
  OL_TRY(ol_tensor_acquire(tensor, OL_WRITE, &access));
  const ol_status status = opencl_double(access.data, (size_t)ol_tensor_size(tensor));
  ol_access_release(&access);
  return status;
}

static PyObject *double_in_place(PyObject *Py_UNUSED(module), PyObject *value) {
  ol_requirements floats = ol_any_tensor();
  floats.dtype = OL_FLOAT32;
  floats.c_order = floats.writable = floats.any_place = true;
  ol_tensor *tensor = ol_tensor_from_python(value, &floats);
  if (!tensor) return NULL;
  const ol_status status = start_doubling(tensor);
  PyObject *result = status == OL_OK ? Py_NewRef(Py_None) : ol_python_raise(status);
  ol_tensor_release(tensor);
  return result;
}

PyMODINIT_FUNC PyInit_opencl_place(void) {
  static PyMethodDef functions[] = {{"double", double_in_place, METH_O, NULL}, {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "opencl_place", .m_size = -1,
                                   .m_methods = functions};
  if (ol_import_runtime() < 0) return NULL;
  const ol_status status = opencl_place_register(&place);
  return status == OL_OK ? PyModule_Create(&definition) : ol_python_raise(status);
}
