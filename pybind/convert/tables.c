// Columns and tables. Arrow's are read through its interface. For those that need more, a module of
// onloan._peers gives something else to convert in their stead, or describes their parts.
#include "pybind/convert/tables.h"

#include "pybind/arrow/arrow.h"
#include "pybind/convert/parts.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/variable.h"

#include "imperative/arrow/import.h"
#include "imperative/arrow/types.h"

// Its pointer is a reference to Arrow data, and its context the index of a field or OL_ARROW_WHOLE.
static const char column_name[] = "onloan.arrow_column";

static const char *module_for(PyObject *value) {
  switch (ol_py_type_of(value).peer) {
  case OL_PY_PANDAS:
    return "onloan._peers.pandas";
  case OL_PY_PYARROW_TABLE:
    return "onloan._peers.pyarrow";
  case OL_PY_DATASETS:
    return "onloan._peers.datasets";
  default:
    return NULL;
  }
}

static int take_arrow(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  const bool is_column = PyCapsule_IsValid(value, column_name);
  if (!is_column && !ol_py_has(value, OL_PY_IS_ARROW)) return 0;
  const ol_dtype wanted = ol_arrow_wanted(&self->target);
  ol_arrow_data *data = is_column ? ol_arrow_data_retain(PyCapsule_GetPointer(value, column_name))
                                  : ol_py_read_arrow(value, &wanted);
  if (!data) return -1;
  ol_table_request request = ol_py_table_request(self);
  // Polars keeps a frame that came from a matrix as one block, and shares it with NumPy. Other
  // producers' columns would follow each other only by chance.
  request.shares_columns = ol_py_is(value, OL_PY_POLARS_FRAME);
  const ol_status status = ol_arrow_convert(
      data, is_column ? (intptr_t)PyCapsule_GetContext(value) : OL_ARROW_WHOLE, &request, tensor);
  const int result = ol_py_finish_table(status, &request, *tensor, self);
  ol_arrow_data_release(data);
  return result;
}

// The answer of the peer's `describe`: the value itself, another in its stead, or a tuple of parts.
static int take_described(PyObject *value, PyObject *answer, ol_py_conversion *self,
                          ol_tensor **tensor) {
  if (answer == value) return take_arrow(value, self, tensor);
  if (PyTuple_Check(answer)) return ol_py_take_parts(answer, self, tensor);
  *tensor = ol_py_take(answer, self);
  return *tensor ? 1 : -1;
}

int ol_py_take_table(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  const char *module = module_for(value);
  if (!module) return take_arrow(value, self, tensor);
  // A peer needs no finer dtype than NumPy has.
  const ol_dtype wanted = ol_arrow_wanted(&self->target);
  const PyArray_Descr *dtype =
      wanted == OL_DTYPE_ANY ? NULL : ol_py_descrs[ol_numpy_has(wanted) ? wanted : OL_FLOAT32];
  PyObject *answer =
      ol_py_call(module, "describe", "(OO)", value, dtype ? (PyObject *)dtype : Py_None);
  if (answer && PyArray_Check(answer))
    return (*tensor = ol_py_take_produced(answer, NULL, self)) ? 1 : -1;
  const int result = answer ? take_described(value, answer, self, tensor) : -1;
  Py_XDECREF(answer);
  return result;
}

static void destroy_column(PyObject *capsule) {
  ol_arrow_data_release(PyCapsule_GetPointer(capsule, column_name));
}

static PyObject *wrap_column(ol_arrow_data *data, int64_t field) {
  PyObject *column = PyCapsule_New(data, column_name, destroy_column);
  if (!column) return NULL;
  ol_arrow_data_retain(data);
  PyCapsule_SetContext(column, (void *)(intptr_t)field);
  return column;
}

static PyObject *list_columns(ol_arrow_data *data) {
  PyObject *columns = PyTuple_New(data->schema.n_children);
  for (int64_t field = 0; columns && field < data->schema.n_children; field++) {
    PyTuple_SET_ITEM(columns, field, wrap_column(data, field));
    if (!PyTuple_GET_ITEM(columns, field)) Py_CLEAR(columns);
  }
  return columns ? Py_BuildValue("(NN)", ol_py_arrow_names(&data->schema), columns) : NULL;
}

static PyObject *open_table(PyObject *Py_UNUSED(module), PyObject *value) {
  const char *module = module_for(value);
  if (module) return ol_py_call(module, "open_table", "(O)", value);
  if (ol_py_is_variable(value) || !ol_py_has(value, OL_PY_IS_ARROW))
    return Py_BuildValue("(OO)", Py_None, value);
  ol_arrow_data *data = ol_py_read_arrow(value, NULL);
  if (!data) return NULL;
  PyObject *result = ol_arrow_is_table(&data->schema)
                         ? list_columns(data)
                         : Py_BuildValue("(ON)", Py_None, wrap_column(data, OL_ARROW_WHOLE));
  ol_arrow_data_release(data);
  return result;
}

static PyObject *is_table(PyObject *Py_UNUSED(module), PyObject *value) {
  // Iterating over a column gives its values, and over a table its columns or their names.
  const bool is_foreign = ol_py_is(value, OL_PY_PANDAS) || ol_py_has(value, OL_PY_IS_ARROW);
  return PyBool_FromLong(is_foreign && ol_py_type_defines(Py_TYPE(value), ol_py_names.columns));
}

static PyObject *list_chunks(ol_arrow_data *data, int64_t field) {
  ol_tensor **tensors = PyMem_New(ol_tensor *, (size_t)data->count);
  if (!tensors) return PyErr_NoMemory();
  int64_t count = 0;
  const ol_status status = ol_arrow_share_chunks(data, field, tensors, &count);
  const bool shared = status == OL_OK && count > 1;
  PyObject *list = shared                      ? PyList_New(count)
                   : status == OL_ERROR_MEMORY ? ol_py_raise(status)
                                               : Py_NewRef(Py_None);
  for (int64_t i = 0; i < count; i++) {
    PyObject *chunk = shared && list ? ol_py_variable_steal(ol_tensor_retain(tensors[i])) : NULL;
    if (chunk)
      PyList_SET_ITEM(list, i, chunk);
    else if (shared)
      Py_CLEAR(list);
    ol_tensor_release(tensors[i]);
  }
  PyMem_Free((void *)tensors);
  return list;
}

PyObject *ol_py_share_chunks(PyObject *value) {
  if (!PyCapsule_IsValid(value, column_name)) Py_RETURN_NONE;
  ol_arrow_data *data = PyCapsule_GetPointer(value, column_name);
  return data->count > 1 ? list_chunks(data, (intptr_t)PyCapsule_GetContext(value))
                         : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"open_table", open_table, METH_O,
     "open_table($module, value, /)\n--\n\n"
     "A table's names and columns, or None and the value. Arrow data is read here, once, and\n"
     "given as objects that the conversion takes any number of times."},
    {"is_table", is_table, METH_O,
     "is_table($module, value, /)\n--\n\nWhether it is a table of pandas or Arrow."},
    {0}};

const ol_py_part ol_py_tables_part = {.inner_functions = functions};
