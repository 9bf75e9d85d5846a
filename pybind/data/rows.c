#include "pybind/data/rows.h"

#include "pybind/convert/conversion.h"
#include "pybind/convert/tables.h"
#include "pybind/data/field.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/runtime/scope.h"
#include "pybind/variable/variable.h"

#include "imperative/arrow/import.h"

#include <onloan/gradient.h>

static const char capsule_name[] = "onloan.rows";

ol_rows *ol_py_rows(PyObject *capsule) { return PyCapsule_GetPointer(capsule, capsule_name); }

static void destroy(PyObject *capsule) { ol_rows_release(ol_py_rows(capsule)); }

static PyObject *create_rows(int64_t count, const ol_row_chunk *chunks) {
  ol_rows *rows = NULL;
  if (ol_py_check(ol_rows_create(count, chunks, &rows)) < 0) return NULL;
  PyObject *capsule = PyCapsule_New(rows, capsule_name, destroy);
  if (!capsule) ol_rows_release(rows);
  return capsule;
}

typedef struct opener {
  const ol_batch_spec *spec;
  int are_items; // of lists, so the first axis of a value is that of a sample
  int lasts;     // beyond the call that opens them, so their memory needs a pin
  bool lacks_pin;
  bool has_copy;
  ol_tensor **tensors;
  int64_t count, capacity;
  Py_ssize_t model_shard; // the first that has rows, or -1
  int64_t model;          // its first tensor
  ol_dtype model_dtype;   // before any conversion
} opener;

static int reserve(opener *self, int64_t more) {
  if (self->count + more <= self->capacity) return 0;
  const int64_t capacity = 2 * (self->count + more);
  ol_tensor **tensors = PyMem_Realloc((void *)self->tensors, (size_t)capacity * sizeof *tensors);
  if (!tensors) return PyErr_NoMemory(), -1;
  self->tensors = tensors;
  self->capacity = capacity;
  return 0;
}

// Returns 1 if the value is Arrow's, and each of its chunks has been added as it lies.
static int share_chunks(opener *self, PyObject *value) {
  ol_py_column column;
  if (!ol_py_is_column(value)) return 0;
  if (ol_py_parse_column(value, &column) < 0 || reserve(self, column.data->count + 1) < 0)
    return -1;
  int64_t count = 0;
  const ol_status status =
      ol_arrow_share_chunks(column.data, column.field, self->tensors + self->count, &count);
  if (status == OL_OK) return self->count += count, 1;
  while (count) ol_tensor_release(self->tensors[self->count + --count]);
  return status == OL_ERROR_MEMORY ? ol_py_check(status) : 0;
}

// An array's values aren't looked at here. Each gather checks those that it reads.
static int take_whole(opener *self, PyObject *value, ol_dtype_set *dtypes) {
  ol_py_conversion conversion = ol_py_conversion_to(self->spec->target);
  // So that a list's numbers, too, are checked only when a gather reads them.
  conversion.target.is_part = PyList_Check(value) && ol_has_dtype(&conversion.target);
  ol_tensor *tensor = reserve(self, 1) < 0 ? NULL : ol_py_take(value, &conversion);
  if (!tensor) return -1;
  self->tensors[self->count++] = tensor;
  self->has_copy |= conversion.origin != OL_PY_SHARED;
  *dtypes = conversion.contents.dtypes;
  if (tensor->ndim == 0)
    return ol_py_check(ol_fail(OL_ERROR_VALUE, "a value of rank 0 has no samples"));
  if (ol_tensor_needs_gradient(tensor) && !ol_py_context().no_grad)
    return ol_py_check(
        ol_fail(OL_ERROR_TYPE, "the batches would lose its gradient; pass its detach()"));
  const int is_kept = self->lasts ? ol_py_keep_import(tensor, false) : 1;
  self->lacks_pin |= is_kept == 0;
  return is_kept < 0 ? -1 : 0;
}

static ol_status compare_shards(const opener *self, Py_ssize_t shard, const ol_tensor *tensor,
                                ol_dtype dtype) {
  const ol_tensor *model = self->tensors[self->model];
  bool agrees = tensor->ndim == model->ndim;
  for (int axis = 1; agrees && axis < model->ndim; axis++)
    agrees = tensor->shape[axis] == model->shape[axis] ||
             ol_spec_varies(self->spec, axis - !self->are_items, model->ndim - !self->are_items);
  if (!agrees)
    return ol_fail(OL_ERROR_VALUE, "shard %zd has %s of shape %s, but shard %zd has %s", shard,
                   self->are_items ? "items" : "rows",
                   ol_shape_text(tensor->ndim - 1, tensor->shape + 1).text, self->model_shard,
                   ol_shape_text(model->ndim - 1, model->shape + 1).text);
  if (dtype == self->model_dtype || ol_has_dtype(&self->spec->target)) return OL_OK;
  return ol_fail(OL_ERROR_VALUE,
                 "shard %zd holds %s, but shard %zd holds %s; give the field a dtype", shard,
                 ol_dtypes[dtype].name, self->model_shard, ol_dtypes[self->model_dtype].name);
}

// A shard with no rows has no say, but the first is kept in case all are empty.
static int add_shard(opener *self, PyObject *value, Py_ssize_t shard) {
  const int64_t first = self->count;
  ol_dtype_set dtypes = 0;
  const int is_shared = share_chunks(self, value);
  if (is_shared < 0 || (!is_shared && take_whole(self, value, &dtypes) < 0)) return -1;
  const ol_tensor *tensor = self->tensors[first];
  if (tensor->shape[0] == 0) {
    while (first && self->count > first) ol_tensor_release(self->tensors[--self->count]);
    return 0;
  }
  const ol_dtype dtype = dtypes ? ol_promote_all(dtypes) : tensor->dtype;
  if (self->model_shard >= 0) return ol_py_check(compare_shards(self, shard, tensor, dtype));
  self->model_shard = shard;
  self->model = first;
  self->model_dtype = dtype;
  return 0;
}

static PyObject *open_shards(opener *self, PyObject *values) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values); i++)
    if (add_shard(self, PyTuple_GET_ITEM(values, i), i) < 0) return NULL;
  const int64_t count = self->count - self->model;
  if (count == 0) return PyErr_Format(PyExc_ValueError, "there are no values to open");
  ol_row_chunk *chunks = PyMem_New(ol_row_chunk, (size_t)count);
  if (!chunks) return PyErr_NoMemory();
  for (int64_t i = 0; i < count; i++) chunks[i] = (ol_row_chunk){self->tensors[self->model + i]};
  PyObject *rows = create_rows(count, chunks);
  PyMem_Free(chunks);
  return rows ? Py_BuildValue("NLNN", rows, (long long)ol_py_rows(rows)->count,
                              PyBool_FromLong(self->has_copy), PyBool_FromLong(self->lacks_pin))
              : NULL;
}

static PyObject *open_rows(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *values = NULL, *description = NULL;
  opener self = {.model_shard = -1};
  if (!PyArg_ParseTuple(args, "O!Opp:open_rows", &PyTuple_Type, &values, &description,
                        &self.are_items, &self.lasts))
    return NULL;
  const ol_py_field *field = ol_py_parse_field(description);
  if (!field) return NULL;
  self.spec = &field->spec;
  PyObject *result = open_shards(&self, values);
  while (self.count) ol_tensor_release(self.tensors[--self.count]);
  PyMem_Free((void *)self.tensors);
  ol_py_release_field(field);
  return result;
}

// The lists of one chunk have their items in one chunk.
static int parse_bounds(PyObject *given, const ol_rows *items, ol_row_chunk *chunk) {
  PyObject *starts = NULL, *ends = NULL;
  long long first = 0, position = 0;
  if (!PyArg_ParseTuple(given, "O!O!LL", ol_py_variable_type, &starts, ol_py_variable_type, &ends,
                        &first, &position))
    return -1;
  const int64_t at = position >= 0 && position < items->count ? ol_find_chunk(items, position) : 0;
  *chunk = (ol_row_chunk){items->chunks[at].values, ol_py_tensor(starts), ol_py_tensor(ends),
                          position - items->starts[at].row - first};
  return 0;
}

static PyObject *group_rows(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule = NULL, *bounds = NULL;
  if (!PyArg_ParseTuple(args, "OO!:group_rows", &capsule, &PyTuple_Type, &bounds)) return NULL;
  const ol_rows *items = ol_py_rows(capsule);
  const Py_ssize_t count = PyTuple_GET_SIZE(bounds);
  if (!items || count == 0)
    return items ? PyErr_Format(PyExc_ValueError, "there are no bounds") : NULL;
  ol_row_chunk *chunks = PyMem_New(ol_row_chunk, (size_t)count);
  if (!chunks) return PyErr_NoMemory();
  Py_ssize_t parsed = 0;
  while (parsed < count &&
         parse_bounds(PyTuple_GET_ITEM(bounds, parsed), items, &chunks[parsed]) == 0)
    parsed++;
  PyObject *rows = parsed == count ? create_rows(count, chunks) : NULL;
  PyMem_Free(chunks);
  return rows;
}

static PyMethodDef functions[] = {
    {"open_rows", open_rows, METH_VARARGS,
     "open_rows($module, values, field, are_items, lasts, /)\n--\n\n"
     "The values as rows for gather_batch, their number, whether any had to be converted, and\n"
     "whether any lacks the pin that `lasts` asks for."},
    {"group_rows", group_rows, METH_VARARGS,
     "group_rows($module, items, bounds, /)\n--\n\n"
     "Rows that are lists of those items. A chunk's bounds are its starts and its ends, the least\n"
     "start, and the item that this stands for."},
    {0}};

const ol_py_part ol_py_rows_part = {.inner_functions = functions};
