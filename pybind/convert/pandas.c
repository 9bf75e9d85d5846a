// pandas' columns and frames. onloan/_pandas.py finds the arrays inside them.
#include "pybind/arrow/arrow.h"
#include "pybind/convert/conversion.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/support/cpython_compat.h"
#include "pybind/support/dtypes.h"

#include "imperative/arrow/import.h"

static PyObject *kind_name, *storage_name, *values_name;

int ol_py_set_up_pandas(void) {
  kind_name = PyUnicode_InternFromString("_typ");
  storage_name = kind_name ? PyUnicode_InternFromString("_values") : NULL;
  values_name = storage_name ? PyUnicode_InternFromString("values") : NULL;
  return values_name ? 0 : -1;
}

// pandas marks its containers so, for its own checks of type.
bool ol_py_is_pandas(PyObject *value) { return ol_py_type_defines(Py_TYPE(value), kind_name); }

// What one of _pandas.py's parts refers to, pinned for as long as the table is read.
typedef struct part {
  ol_tensor *positions, *values, *mask, *categories;
  ol_arrow_data *arrow;
} part;

static int borrow_unless_none(PyObject *array, ol_tensor **tensor) {
  if (array == Py_None) return 0;
  if (PyArray_Check(array))
    *tensor = ol_py_borrow((PyArrayObject *)array, ol_cpu_place(), false);
  else
    PyErr_Format(PyExc_TypeError, "pandas holds a %s where an ndarray was expected",
                 Py_TYPE(array)->tp_name);
  return *tensor ? ol_py_check(ol_tensor_pass(*tensor, OL_READ)) : -1;
}

static int open_part(PyObject *given, part *self) {
  PyObject *positions = NULL, *values = NULL, *mask = NULL, *categories = NULL;
  if (!PyArg_UnpackTuple(given, "part", 4, 4, &positions, &values, &mask, &categories) ||
      borrow_unless_none(positions, &self->positions) < 0 ||
      borrow_unless_none(mask, &self->mask) < 0 ||
      borrow_unless_none(categories, &self->categories) < 0)
    return -1;
  const int is_arrow = PyArray_Check(values) ? 0
                                             : ol_py_read_arrow(values, OL_PY_ARROW_ANYTHING,
                                                                OL_DTYPE_ANY, &self->arrow);
  return is_arrow ? is_arrow : borrow_unless_none(values, &self->values);
}

static void close_part(const part *self) {
  ol_tensor_release(self->positions);
  ol_tensor_release(self->values);
  ol_tensor_release(self->mask);
  ol_tensor_release(self->categories);
  ol_arrow_data_release(self->arrow);
}

// A block of several columns has them along its first axis.
static ol_status add_column(const part *self, int64_t index, ol_table *table, ol_column *column) {
  const ol_tensor *values = self->values, *mask = self->mask, *categories = self->categories;
  const int last = values->ndim - 1;
  if (last < 0 || last > 1 || index >= (last ? values->shape[0] : 1) ||
      (mask && (mask->ndim != 1 || mask->size != values->shape[last])) ||
      (categories && (categories->ndim != 1 || !ol_is_integer(values->dtype))))
    return ol_fail(OL_ERROR_VALUE, "pandas holds it in arrays that don't match");
  ol_chunk chunk = {
      .length = values->shape[last],
      .items = {values->data + index * ol_strides(values)[0], 0, ol_strides(values)[last]},
      .mask = mask ? mask->data : NULL,
      .mask_stride = mask ? ol_strides(mask)[0] : 0};
  column->dtype = (categories ? categories : values)->dtype;
  column->swapped = (categories ? categories : values)->swapped;
  if (categories) {
    column->code_dtype = values->dtype;
    column->minus_one_is_missing = true;
    chunk.dictionary = (ol_items){categories->data, 0, ol_strides(categories)[0]};
    chunk.dictionary_length = categories->size;
  }
  return ol_table_add_chunk(table, column, &chunk);
}

static ol_status add_part(const part *self, ol_dtype wanted, ol_table *table) {
  const ol_tensor *positions = self->positions;
  for (int64_t i = 0; i < (positions ? positions->size : 1); i++) {
    const int64_t at = positions ? *(int64_t *)(positions->data + i * ol_strides(positions)[0]) : 0;
    if (at < 0 || at >= table->source.count || table->source.columns[at].chunk_count)
      return ol_fail(OL_ERROR_VALUE, "the frame's blocks don't match its columns");
    ol_column *column = &table->source.columns[table->failed_column = at];
    OL_TRY(self->arrow ? ol_arrow_add_column(self->arrow, OL_ARROW_WHOLE, wanted, table, column)
                       : add_column(self, i, table, column));
  }
  table->failed_column = -1;
  return OL_OK;
}

static ol_status convert_parts(const part *parts, Py_ssize_t count, ol_table *table,
                               ol_table_request *request, ol_tensor **tensor) {
  if (table->ndim == 0) // NA itself
    OL_TRY(ol_table_add_chunk(table, table->source.columns,
                              &(ol_chunk){.length = 1, .is_null = true}));
  ol_arrow_data *only = count == 1 ? parts[0].arrow : NULL;
  if (only && table->ndim == 1) { // which may be of lists
    table->failed_column = 0;
    return ol_arrow_convert(only, OL_ARROW_WHOLE, request, tensor);
  }
  for (Py_ssize_t i = 0; i < count; i++) OL_TRY(add_part(&parts[i], request->dtype, table));
  request->shares_columns = only != NULL;
  return only ? ol_arrow_convert_table(only, table, request, tensor)
              : ol_table_copy(table, request, tensor);
}

// The message is set aside first, since Python code may replace it.
static ol_status name_column(ol_status status, PyObject *names, int64_t index) {
  if (status == OL_OK || index < 0) return status;
  PyObject *message = PyBytes_FromString(ol_last_error());
  PyObject *name = message ? PySequence_GetItem(names, index) : NULL;
  PyObject *text = name && name != Py_None ? PyObject_Str(name) : NULL;
  const char *spelling = text ? PyUnicode_AsUTF8(text) : NULL;
  PyErr_Clear();
  if (message) status = ol_name_column(ol_fail(status, "%s", PyBytes_AS_STRING(message)), spelling);
  Py_XDECREF(text);
  Py_XDECREF(name);
  Py_XDECREF(message);
  return status;
}

static int take_parts(PyObject *description, ol_py_conversion *self, ol_tensor **tensor) {
  PyObject *names = NULL, *list = NULL;
  int ndim = 0;
  Py_ssize_t rows = 0, columns = 0;
  if (!PyArg_ParseTuple(description, "innOO!", &ndim, &rows, &columns, &names, &PyList_Type, &list))
    return -1;
  const Py_ssize_t count = PyList_GET_SIZE(list);
  part *parts = PyMem_Calloc((size_t)count + 1, sizeof *parts);
  int result = parts ? 0 : (PyErr_NoMemory(), -1);
  for (Py_ssize_t i = 0; result >= 0 && i < count; i++)
    result = open_part(PyList_GET_ITEM(list, i), &parts[i]);
  if (result >= 0) {
    ol_table table;
    ol_table_request request = ol_py_table_request(self);
    ol_status status = ol_table_init(&table, columns);
    table.ndim = ndim;
    table.shape[0] = rows;
    table.shape[1] = columns;
    if (status == OL_OK) status = convert_parts(parts, count, &table, &request, tensor);
    status = name_column(status, names, table.failed_column);
    result = ol_py_finish_table(status, &request, *tensor, self);
    ol_table_destroy(&table);
  }
  for (Py_ssize_t i = 0; parts && i < count; i++) close_part(&parts[i]);
  PyMem_Free(parts);
  return result;
}

// The usual Series, without Python code of onloan's. NULL with no exception for anything else.
static PyObject *find_plain_values(PyObject *value, ol_dtype target) {
  PyObject *kind = PyObject_GetAttr((PyObject *)Py_TYPE(value), kind_name);
  const bool is_series =
      kind && PyUnicode_Check(kind) && PyUnicode_CompareWithASCIIString(kind, "series") == 0;
  Py_XDECREF(kind);
  PyObject *array = is_series ? PyObject_GetAttr(value, storage_name) : NULL;
  const ol_dtype dtype = array && PyArray_CheckExact(array)
                             ? ol_py_find_dtype(PyArray_DESCR((PyArrayObject *)array))
                             : OL_DTYPE_ANY;
  if (!array) PyErr_Clear(); // another library's Series may have the same mark
  Py_XDECREF(array);
  if (dtype == OL_DTYPE_ANY || ol_nan_is_missing(target, dtype)) return NULL;
  // The public member is read-only where pandas copies on write, but warns for some other dtypes.
  return PyObject_GetAttr(value, values_name);
}

static PyObject *describe(PyObject *value, ol_dtype target) {
  const char *kind = target == OL_DTYPE_ANY || target == OL_BOOL ? ""
                     : ol_is_integer(target)                     ? "integer"
                                                                 : "float";
  PyObject *function = ol_py_import("onloan._pandas", "describe");
  PyObject *description = function ? PyObject_CallFunction(function, "Os", value, kind) : NULL;
  Py_XDECREF(function);
  return description;
}

int ol_py_take_pandas(PyObject *value, ol_py_conversion *self, ol_tensor **tensor) {
  PyObject *found = ol_py_is_pandas(value) ? find_plain_values(value, self->target) : NULL;
  if (!found && !PyErr_Occurred()) found = describe(value, self->target);
  if (!found) return -1;
  if (PyArray_Check(found)) {
    *tensor = ol_py_take_produced(found, NULL, self);
    return *tensor ? 1 : -1;
  }
  const int result = found == Py_None ? 0 : take_parts(found, self, tensor);
  Py_DECREF(found);
  return result;
}
