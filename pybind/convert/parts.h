// A table that a module of onloan._peers has taken apart. onloan/_peers/__init__.py has the format.
#pragma once

#include "pybind/convert/conversion.h"

#include "imperative/copy/table.h"

// Returns 1 with a tensor, or -1.
int ol_py_take_parts(PyObject *description, ol_py_conversion *self, ol_tensor **tensor);

static inline ol_table_request ol_py_table_request(const ol_py_conversion *self) {
  return (ol_table_request){self->target, self->place, self->copy};
}

// Raises for a table's status, or notes how `tensor` came about. Returns 1 or -1.
int ol_py_finish_table(ol_status status, const ol_table_request *request, const ol_tensor *tensor,
                       ol_py_conversion *self);
