#include "pybind/convert/parts.h"

#include "pybind/arrow/arrow.h"

#include "imperative/arrow/import.h"

int ol_py_finish_table(ol_status status, const ol_table_request *request, const ol_tensor *tensor,
                       ol_py_conversion *self) {
  if (status == OL_ERROR_COPY_NEEDED) return ol_py_refuse_copy(self), -1;
  if (ol_py_check(status) < 0) return -1;
  const bool is_shared = tensor->readonly || self->copy == OL_COPY_NEVER; // as an empty one is
  self->origin = is_shared ? OL_PY_SHARED : OL_PY_BUILT;
  if (!is_shared) ol_contents_add(&self->contents, request->contents);
  return 1;
}

// Held for as long as the table is read.
typedef struct part {
  Py_ssize_t position;
  ol_tensor *positions, *values, *mask, *categories;
  ol_arrow_data *arrow;
} part;

static int take_unless_none(PyObject *value, ol_py_conversion conversion, ol_tensor **tensor) {
  if (value == Py_None) return 0;
  *tensor = ol_py_take(value, &conversion);
  return *tensor ? ol_py_check(ol_tensor_pass(*tensor, OL_READ)) : -1;
}

static int open_part(PyObject *given, const ol_py_conversion *whole, part *self) {
  const ol_py_conversion plain = ol_py_conversion_to(ol_target_of(OL_DTYPE_ANY));
  PyObject *at = NULL, *values = NULL, *mask = Py_None, *categories = Py_None;
  if (!PyArg_UnpackTuple(given, "Part", 2, 4, &at, &values, &mask, &categories)) return -1;
  self->position = PyLong_Check(at) ? PyLong_AsSsize_t(at) : -1;
  if ((!PyLong_Check(at) && take_unless_none(at, plain, &self->positions) < 0) ||
      take_unless_none(mask, plain, &self->mask) < 0 ||
      take_unless_none(categories, plain, &self->categories) < 0)
    return -1;
  if (!ol_py_has(values, OL_PY_IS_ARROW))
    return take_unless_none(values, ol_py_conversion_of_parts(whole), &self->values);
  self->arrow = ol_py_read_arrow(values, NULL);
  return self->arrow ? 0 : -1;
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
  const int last = self->positions != NULL;
  if (!last && values->ndim > 1) return ol_refuse_column_of_lists();
  if (values->ndim != last + 1 || index >= (last ? values->shape[0] : 1) ||
      (mask && (mask->ndim != 1 || mask->dtype != OL_BOOL || mask->size != values->shape[last])) ||
      (categories && (categories->ndim != 1 || !ol_is_integer(values->dtype))))
    return ol_fail(OL_ERROR_VALUE, "its library holds it in arrays that don't match");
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
    chunk.dictionary = (ol_buffer){categories->data, 0, ol_strides(categories)[0]};
    chunk.dictionary_length = categories->size;
  }
  return ol_table_add_chunk(table, column, &chunk);
}

static ol_status add_part(const part *self, ol_dtype wanted, ol_table *table) {
  const ol_tensor *positions = self->positions;
  for (int64_t i = 0; i < (positions ? positions->size : 1); i++) {
    const int64_t at =
        positions ? *(int64_t *)(positions->data + i * ol_strides(positions)[0]) : self->position;
    if (at < 0 || at >= table->source.count || table->source.columns[at].chunk_count)
      return ol_fail(OL_ERROR_VALUE, "the table's parts don't match its columns");
    ol_column *column = &table->source.columns[table->failed_column = at];
    OL_TRY(self->arrow ? ol_arrow_add_column(self->arrow, OL_ARROW_WHOLE, wanted, table, column)
                       : add_column(self, i, table, column));
  }
  table->failed_column = -1;
  return OL_OK;
}

static ol_status convert_parts(const part *parts, Py_ssize_t count, ol_table *table,
                               ol_table_request *request, ol_tensor **tensor) {
  ol_arrow_data *only = count == 1 ? parts[0].arrow : NULL;
  if (only && table->ndim == 1) { // which may be of lists
    table->failed_column = 0;
    return ol_arrow_convert(only, OL_ARROW_WHOLE, request, tensor);
  }
  for (Py_ssize_t i = 0; i < count; i++)
    OL_TRY(add_part(&parts[i], ol_arrow_wanted(&request->target), table));
  request->shares_columns = only != NULL;
  return ol_arrow_convert_table(only, table, request, tensor);
}

int ol_py_take_parts(PyObject *description, ol_py_conversion *self, ol_tensor **tensor) {
  PyObject *names = NULL, *list = NULL;
  ol_table table = {0};
  int ndim = 0;
  Py_ssize_t rows = 0, columns = 0;
  if (!PyArg_ParseTuple(description, "innOO!", &ndim, &rows, &columns, &names, &PyList_Type, &list))
    return -1;
  const Py_ssize_t count = PyList_GET_SIZE(list);
  part *parts = PyMem_Calloc((size_t)count + 1, sizeof *parts);
  int result = parts ? ol_py_check(ol_table_init(&table, columns)) : (PyErr_NoMemory(), -1);
  for (Py_ssize_t i = 0; result == 0 && i < count; i++) {
    result = open_part(PyList_GET_ITEM(list, i), self, &parts[i]);
    table.failed_column = result < 0 ? parts[i].position : -1;
  }
  if (result == 0) {
    ol_table_request request = ol_py_table_request(self);
    table.ndim = ndim;
    table.shape[0] = rows;
    table.shape[1] = columns;
    const ol_status status = convert_parts(parts, count, &table, &request, tensor);
    result = ol_py_finish_table(status, &request, *tensor, self);
  }
  if (result < 0 && parts && table.failed_column >= 0)
    ol_py_locate_error("in_column", "(OL)", names, (long long)table.failed_column);
  ol_table_destroy(&table);
  for (Py_ssize_t i = 0; parts && i < count; i++) close_part(&parts[i]);
  PyMem_Free(parts);
  return result;
}
