// The one function from items to layouts, behind stack, concat, collate and sequences. It settles
// the dtype and what becomes of missing values, and holds the only shortcut for small arrays.
#pragma once

#include "pybind/convert/conversion.h"

#include "imperative/copy/sources.h"

typedef struct ol_py_items {
  ol_rules rules;
  ol_sources sources;
  Py_ssize_t culprit; // after a failure, the item that is to blame, or -1
  bool are_numbers;
  // The rest is private.
  bool keeps_gil;
  ol_tensor *numbers;
  void *memory;
} ol_py_items;

enum {
  OL_PY_ONE_SHAPE = 1,          // so None stands for a whole item of that shape
  OL_PY_TO_NEW_HOST_MEMORY = 2, // so the caller will wait for nothing
};

// `values` is a tuple that isn't empty. After success, run no Python code and raise nothing until
// ol_py_finish_items.
int ol_py_read_items(ol_py_conversion *self, PyObject *values, unsigned use, ol_py_items *items);

// Releases the items, and raises for the status of what was done with them.
int ol_py_finish_items(ol_py_items *items, ol_status status);

// Joins the items, and records their gradients. Unless the place `is_given`, the result is on the
// first item's device if it has one. Counts no copy.
OL_CHECKED ol_status ol_py_join_items(ol_py_items *items, bool adds_axis, int64_t axis,
                                      ol_place place, bool is_given, ol_tensor **result);

// The first item that needs a gradient, or -1.
Py_ssize_t ol_py_find_traced_item(const ol_py_items *items);
