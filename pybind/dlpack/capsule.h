// DLPack's capsules: making them, and taking the struct out of them.
#pragma once

#include "pybind/support/arguments.h"

#include "imperative/dlpack/types.h"

// Takes over the struct, even on failure.
PyObject *ol_py_create_capsule(ol_dlpack managed);

// Calls `producer.__dlpack__`, leaving out the keywords that it doesn't know.
PyObject *ol_py_ask_for_capsule(PyObject *producer, bool never_copy, bool on_cpu);

// Marks the capsule as used, which leaves its struct to the caller. Raises if it was used before.
int ol_py_claim_capsule(PyObject *capsule, ol_dlpack *managed);

// Undoes a claim. Never fails.
void ol_py_return_capsule(PyObject *capsule, ol_dlpack managed);

// DLPack's `copy` argument. Leaves `rule` alone if `value` is NULL or None.
static inline int ol_py_parse_copy(PyObject *value, ol_copy_rule *rule) {
  bool copy = false;
  if (ol_py_parse_flag("copy", value, &copy) < 0) return -1;
  if (ol_py_is_given(value)) *rule = copy ? OL_COPY_ALWAYS : OL_COPY_NEVER;
  return 0;
}

// The array that the struct keeps alive, if NumPy exported it; or NULL.
PyObject *ol_py_exporting_array(ol_dlpack managed);
