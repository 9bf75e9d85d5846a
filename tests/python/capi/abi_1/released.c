// An extension built on onloan/, which holds the headers of ABI 1 as they were released.
#include <onloan/extension.h>

// Calls entries from the start, the middle and the end of the table.
static PyObject *doubled(PyObject *Py_UNUSED(module), PyObject *value) {
  ol_requirements wanted = ol_any_tensor();
  wanted.dtype = OL_FLOAT32;
  wanted.writable = true;
  ol_tensor *tensor = ol_tensor_from_python(value, &wanted), *sum = NULL;
  if (!tensor) return NULL;
  const ol_context context = ol_python_context();
  ol_status status = ol_binary(&context, OL_ADD, tensor, tensor, &sum);
  if (status == OL_OK) status = ol_assign(&context, tensor, sum);
  PyObject *result = status == OL_OK ? ol_tensor_to_variable(tensor) : ol_python_raise(status);
  ol_tensor_release(sum);
  ol_tensor_release(tensor);
  return result;
}

PyMODINIT_FUNC PyInit_released(void) {
  static PyMethodDef functions[] = {{"doubled", doubled, METH_O, NULL}, {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "released", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = ol_import_runtime() < 0 ? NULL : PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
