// Columns and tables. Arrow's are read through its interface. For those that need more, a module of
// onloan._peers gives something else to convert in their stead, or describes their parts.
#include "pybind/convert/tables.h"

#include "pybind/arrow/arrow.h"
#include "pybind/convert/parts.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/variable.h"

#include "imperative/arrow/children.h"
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
  const bool is_column = ol_py_is_column(value);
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
  if (answer && PyArray_Check(answer)) {
    *tensor = ol_py_take_produced(answer, NULL, self);
    return *tensor ? 1 : -1;
  }
  const int result = answer ? take_described(value, answer, self, tensor) : -1;
  Py_XDECREF(answer);
  return result;
}

static void destroy_column(PyObject *capsule) {
  ol_arrow_data_release(PyCapsule_GetPointer(capsule, column_name));
}

bool ol_py_is_column(PyObject *value) { return PyCapsule_IsValid(value, column_name); }

int ol_py_parse_column(PyObject *capsule, ol_py_column *column) {
  column->data = PyCapsule_GetPointer(capsule, column_name);
  if (!column->data) return -1;
  column->field = (intptr_t)PyCapsule_GetContext(capsule);
  column->schema =
      column->field < 0 ? &column->data->schema : column->data->schema.children[column->field];
  return ol_py_check(ol_arrow_check_schema(column->schema));
}

PyObject *ol_py_wrap_column(ol_arrow_data *data, int64_t field) {
  PyObject *column = PyCapsule_New(data, column_name, destroy_column);
  if (!column) return NULL;
  ol_arrow_data_retain(data);
  PyCapsule_SetContext(column, (void *)(intptr_t)field);
  return column;
}

PyObject *ol_py_use_column(const ol_py_column *column, PyObject *(*use)(ol_arrow_data *data)) {
  if (column->field == OL_ARROW_WHOLE) return use(column->data);
  int64_t null = -1;
  if (ol_py_check(ol_arrow_find_null(column->data, &null)) < 0) return NULL;
  if (null >= 0) return PyLong_FromLongLong(null);
  ol_arrow_data *field = NULL;
  if (ol_py_check(ol_arrow_open_field(column->data, column->field, &field)) < 0) return NULL;
  PyObject *result = use(field);
  ol_arrow_data_release(field);
  return result;
}

static PyObject *list_columns(ol_arrow_data *data) {
  PyObject *columns = PyTuple_New(data->schema.n_children);
  for (int64_t field = 0; columns && field < data->schema.n_children; field++) {
    PyTuple_SET_ITEM(columns, field, ol_py_wrap_column(data, field));
    if (!PyTuple_GET_ITEM(columns, field)) Py_CLEAR(columns);
  }
  return columns ? Py_BuildValue("(NN)", ol_py_arrow_names(&data->schema), columns) : NULL;
}

// A struct's nulls become those of its columns, but reach no further.
static PyObject *open_struct(PyObject *Py_UNUSED(module), PyObject *capsule) {
  ol_py_column column;
  if (ol_py_parse_column(capsule, &column) < 0) return NULL;
  if (!ol_arrow_is_table(column.schema)) return Py_BuildValue("(OO)", Py_None, capsule);
  PyObject *result = ol_py_use_column(&column, list_columns);
  if (!result || !PyLong_Check(result)) return result;
  PyErr_Format(PyExc_ValueError,
               "row %S of the struct around it is null; pass `list` for that struct's field",
               result);
  Py_DECREF(result);
  return NULL;
}

static PyObject *read_column(PyObject *Py_UNUSED(module), PyObject *value) {
  if (ol_py_is_column(value)) return Py_NewRef(value);
  ol_arrow_data *data = ol_py_read_arrow(value, NULL);
  PyObject *column = data ? ol_py_wrap_column(data, OL_ARROW_WHOLE) : NULL;
  ol_arrow_data_release(data);
  return column;
}

static PyObject *library_of(PyObject *Py_UNUSED(module), PyObject *value) {
  const ol_py_type type = ol_py_type_of(value);
  const char *name = type.peer == OL_PY_PANDAS          ? "pandas"
                     : type.peer == OL_PY_DATASETS      ? "datasets"
                     : type.peer == OL_PY_PYARROW_TABLE ? "pyarrow"
                     : type.peer == OL_PY_POLARS_FRAME || type.peer == OL_PY_POLARS_SERIES
                         ? "polars"
                     : (type.traits & OL_PY_IS_ARROW) && !ol_py_is_variable(value) ? "arrow"
                     : type.traits & OL_PY_IS_STORED                               ? "stored"
                                                                                   : "";
  return PyUnicode_FromString(name);
}

static PyObject *is_table(PyObject *Py_UNUSED(module), PyObject *value) {
  return PyBool_FromLong(ol_py_has(value, OL_PY_IS_TABLE));
}

static PyMethodDef functions[] = {
    {"read_column", read_column, METH_O,
     "read_column($module, value, /)\n--\n\n"
     "Arrow data, read once, as a column that the conversion takes any number of times."},
    {"open_struct", open_struct, METH_O,
     "open_struct($module, column, /)\n--\n\nIts names and columns, or None and the column "
     "itself."},
    {"library_of", library_of, METH_O,
     "library_of($module, value, /)\n--\n\n"
     "The module of onloan._peers for it; or \"arrow\", \"stored\" or an empty string."},
    {"is_table", is_table, METH_O,
     "is_table($module, value, /)\n--\n\nWhether it is a table of pandas or Arrow."},
    {0}};

const ol_py_part ol_py_tables_part = {.inner_functions = functions};
