#include "tests/c/embedded/embedding.h"

#include "pybind/module.h"
#include "pybind/variable/variable.h"

void embedding_start(void) {
  PyImport_AppendInittab("onloan._core", PyInit__core);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyStatus status = PyConfig_SetBytesString(&config, &config.executable, OL_PYTHON);
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) Py_ExitStatusException(status);
  // Before 3.12 the finder of built-in modules passes over those inside packages.
  if (!embedding_run("import importlib.machinery, sys\n"
                     "class Finder:\n"
                     "    def find_spec(name, path, target=None):\n"
                     "        return importlib.machinery.BuiltinImporter.find_spec(name)\n"
                     "sys.meta_path.insert(0, Finder)\n"
                     "sys.path.insert(0, '" OL_PACKAGE_PATH "')\n"
                     "import numpy as np, onloan as ol\n"
                     "assert ol._core.__spec__.origin == 'built-in'"))
    exit(EXIT_FAILURE);
}

bool embedding_run(const char *statements) { return PyRun_SimpleString(statements) == 0; }

PyObject *embedding_evaluate(const char *expression) {
  PyObject *names = PyModule_GetDict(PyImport_AddModule("__main__"));
  PyObject *value = PyRun_String(expression, Py_eval_input, names, names);
  if (value) return value;
  PyErr_Print();
  exit(EXIT_FAILURE);
}

ol_tensor *embedding_tensor(const char *expression) {
  PyObject *variable = embedding_evaluate(expression);
  ol_tensor *tensor = ol_tensor_retain(ol_py_tensor(variable));
  Py_DECREF(variable);
  return tensor;
}
