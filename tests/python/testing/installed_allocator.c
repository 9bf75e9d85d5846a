// An extension that installs a counting allocator on CPUPlace.
#include <onloan/extension.h>

static ol_allocator *counter;

static PyObject *install(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  ol_status status = ol_statistics_create(ol_system_allocator(), &counter);
  if (status == OL_OK) status = ol_place_install(ol_cpu_place(), counter);
  return status == OL_OK ? Py_NewRef(Py_None) : ol_python_raise(status);
}

static PyObject *in_use(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  size_t bytes = 0, peak = 0;
  const ol_status status = ol_statistics_read(counter, &bytes, &peak);
  return status == OL_OK ? PyLong_FromSize_t(bytes) : ol_python_raise(status);
}

static PyObject *destroy(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  const ol_status status = ol_place_install(ol_cpu_place(), NULL);
  if (status != OL_OK) return ol_python_raise(status);
  ol_allocator_destroy(counter);
  Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_installed_allocator(void) {
  static PyMethodDef functions[] = {{"install", install, METH_NOARGS, NULL},
                                    {"in_use", in_use, METH_NOARGS, NULL},
                                    {"destroy", destroy, METH_NOARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "installed_allocator",
                                   .m_size = -1, .m_methods = functions};
  PyObject *module = ol_import_runtime() < 0 ? NULL : PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
