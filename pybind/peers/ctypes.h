// ctypes.resize ignores buffer exports, but refuses an object that says it doesn't own its memory.
#pragma once

#include "pybind/support/core.h"

#include <structmember.h>

// The field behind a ctypes object's documented `_b_needsfree_`. NULL for any other object.
static inline int *ol_py_ctypes_owns_flag(PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  while (type && strcmp(type->tp_name, "_ctypes._CData") != 0) type = type->tp_base;
  for (const PyMemberDef *member = type ? type->tp_members : NULL; member && member->name; member++)
    if (strcmp(member->name, "_b_needsfree_") == 0 && member->type == T_INT)
      return (int *)((char *)object + member->offset);
  return NULL;
}
