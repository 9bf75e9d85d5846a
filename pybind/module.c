// Assembles onloan._core from the parts that the other files register.
#define OL_DEFINE_NUMPY_API
#include "pybind/module.h"

#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

static ol_py_part *parts;

void ol_py_register(ol_py_part *part) {
  part->next = parts;
  parts = part;
}

static int list_name(PyObject *module, const char *name) {
  PyObject *names = PyDict_GetItemString(PyModule_GetDict(module), "__all__");
  PyObject *text = PyUnicode_FromString(name);
  const int result = text ? PyList_Append(names, text) : -1;
  Py_XDECREF(text);
  return result;
}

int ol_py_export_name(PyObject *module, const char *name, PyObject *object) {
  return PyModule_AddObjectRef(module, name, object) < 0 ? -1 : list_name(module, name);
}

static int add_part(PyObject *module, const ol_py_part *part) {
  if (part->functions && PyModule_AddFunctions(module, part->functions) < 0) return -1;
  if (part->inner_functions && PyModule_AddFunctions(module, part->inner_functions) < 0) return -1;
  for (const PyMethodDef *function = part->functions; function && function->ml_name; function++)
    if (list_name(module, function->ml_name) < 0) return -1;
  return part->setup ? part->setup(module) : 0;
}

static int populate(PyObject *module) {
  PyObject *names = PyList_New(0);
  const int added = PyModule_AddObjectRef(module, "__all__", names);
  Py_XDECREF(names);
  if (added < 0 || PyArray_ImportNumPyAPI() < 0 || ol_py_setup_dtypes() < 0 ||
      ol_py_setup_places(module) < 0 || ol_py_setup_variable(module, parts) < 0)
    return -1;
  for (const ol_py_part *part = parts; part; part = part->next)
    if (add_part(module, part) < 0) return -1;
  return PyModule_AddStringConstant(module, "__version__", OL_VERSION);
}

static int execute(PyObject *module) {
  // There is one runtime in a process, so a second import gets the first one's objects.
  static PyObject *first_module;
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    PyErr_SetString(PyExc_ImportError, "onloan can't be imported in a sub-interpreter");
    return -1;
  }
  if (first_module)
    return PyDict_Merge(PyModule_GetDict(module), PyModule_GetDict(first_module), 0);
  if (populate(module) < 0) return -1;
  first_module = Py_NewRef(module);
  return 0;
}

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef_Slot slots[] = {
      {Py_mod_exec, (void *)execute},
#ifdef Py_GIL_DISABLED
      {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
      {0, NULL},
  };
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "onloan._core",
                                   .m_doc = "The compiled core of onloan.", .m_slots = slots};
  return PyModuleDef_Init(&definition);
}
