#include "pybind/support/names.h"

struct ol_py_names ol_py_names;

static bool intern(PyObject **name, const char *text) {
  *name = PyUnicode_InternFromString(text);
  return *name != NULL;
}

static int setup(PyObject *Py_UNUSED(module)) {
#define INTERN(name) intern(&ol_py_names.name, #name) &&
  return OL_PY_EACH_NAME(INTERN) true ? 0 : -1;
}

const ol_py_part ol_py_names_part = {.setup = setup};
