// The compiled part of onloan.data.batches.
#include "pybind/convert/conversion.h"
#include "pybind/convert/tables.h"
#include "pybind/data/field.h"
#include "pybind/dlpack/dlpack.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/places.h"
#include "pybind/variable/variable.h"

#include "imperative/data/gather.h"

#include <onloan/gradient.h>

static PyObject *batch_indices(PyObject *Py_UNUSED(module), PyObject *args) {
  long long size = 0, first = 0, step = 0;
  Py_ssize_t count = 0;
  int shuffles = 0;
  unsigned long long seed = 0, epoch = 0;
  if (!PyArg_ParseTuple(args, "LLLnpKK:batch_indices", &size, &first, &step, &count, &shuffles,
                        &seed, &epoch))
    return NULL;
  if (size < 1 || first < 0 || step < 1 || count < 0 || count > size)
    return PyErr_Format(PyExc_ValueError, "%lld samples have no such batch", size);
  PyObject *indices = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(int64_t));
  if (!indices) return NULL;
  int64_t *positions = (int64_t *)PyBytes_AS_STRING(indices);
  for (Py_ssize_t i = 0; i < count; i++, first += step)
    positions[i] = first < size ? first : first % size;
  if (shuffles && ol_py_check(ol_shuffle_indices(size, seed, epoch, count, positions)) < 0)
    Py_CLEAR(indices);
  return indices;
}

static const char source_name[] = "onloan.batch_source";

// What gather_batch reads. It is no Variable, since a map may be unaligned or byte-swapped.
typedef struct row_source {
  ol_rows rows; // owns `first`
  ol_row_chunk chunks[];
} row_source;

static void release_source(PyObject *capsule) {
  row_source *source = PyCapsule_GetPointer(capsule, source_name);
  ol_tensor_release((ol_tensor *)source->rows.first);
  PyMem_Free(source);
}

// `chunks` is None, or a list of Variables that begins with `first`.
static PyObject *describe_source(ol_tensor *first, PyObject *chunks) {
  if (first->ndim == 0) return PyErr_Format(PyExc_ValueError, "a value of rank 0 has no samples");
  if (ol_tensor_needs_gradient(first) && !ol_py_context().no_grad)
    return PyErr_Format(PyExc_TypeError, "the batches would lose its gradient; pass its detach()");
  const Py_ssize_t count = chunks == Py_None ? 1 : PyList_GET_SIZE(chunks);
  row_source *source = PyMem_Malloc(sizeof *source + (size_t)count * sizeof(ol_row_chunk));
  PyObject *capsule =
      source ? PyCapsule_New(source, source_name, release_source) : PyErr_NoMemory();
  if (!source || !capsule) {
    PyMem_Free(source);
    return NULL;
  }
  source->rows = (ol_rows){ol_tensor_retain(first), 0, count, source->chunks};
  for (Py_ssize_t i = 0; i < count; i++) {
    const ol_tensor *chunk = i ? ol_py_tensor(PyList_GET_ITEM(chunks, i)) : first;
    source->chunks[i] = (ol_row_chunk){source->rows.count,
                                       (int64_t)((uintptr_t)chunk->data - (uintptr_t)first->data)};
    source->rows.count += chunk->shape[0];
  }
  return Py_BuildValue("(NLN)", capsule, (long long)source->rows.count,
                       PyBool_FromLong(!ol_allocation_is_borrowed(first->allocation)));
}

// An array's values aren't looked at here. Each gather checks those that it reads.
static ol_tensor *take_whole(PyObject *value, PyObject *description) {
  ol_py_field field;
  ol_tensor *source = NULL;
  if (ol_py_parse_field(description, &field) == 0) {
    ol_py_conversion conversion = ol_py_conversion_to(field.target);
    source = ol_py_take(value, &conversion);
  }
  ol_py_release_field(&field);
  if (!source || ol_py_keep_import(source, true) > 0) return source;
  ol_tensor_release(source);
  return NULL;
}

static PyObject *batch_source(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *value = NULL, *description = NULL;
  if (!PyArg_ParseTuple(args, "OO:batch_source", &value, &description)) return NULL;
  PyObject *chunks = ol_py_share_chunks(value);
  if (!chunks) return NULL;
  ol_tensor *first = chunks == Py_None ? take_whole(value, description)
                                       : ol_tensor_retain(ol_py_tensor(PyList_GET_ITEM(chunks, 0)));
  PyObject *result = first ? describe_source(first, chunks) : NULL;
  ol_tensor_release(first);
  Py_DECREF(chunks);
  return result;
}

static PyObject *gather_batch(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule = NULL, *indices = NULL, *description = NULL, *wanted = NULL;
  int queues = 0;
  ol_place place = ol_py_context().place;
  if (!PyArg_ParseTuple(args, "OSOOp:gather_batch", &capsule, &indices, &description, &wanted,
                        &queues) ||
      ol_py_parse_place(wanted, &place) < 0)
    return NULL;
  const row_source *source = PyCapsule_GetPointer(capsule, source_name);
  if (!source) return NULL;
  ol_py_field field;
  ol_tensor *values = NULL, *mask = NULL;
  if (ol_py_parse_field(description, &field) == 0)
    ol_py_check(ol_batch_gather_rows(&source->rows,
                                     PyBytes_GET_SIZE(indices) / (Py_ssize_t)sizeof(int64_t),
                                     (const int64_t *)PyBytes_AS_STRING(indices), &field.field,
                                     place, queues, &values, field.has_mask ? &mask : NULL));
  ol_py_release_field(&field);
  return values ? ol_py_leaf_steal(values, mask, Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"batch_indices", batch_indices, METH_VARARGS,
     "batch_indices($module, size, first, step, count, shuffles, seed, epoch, /)\n--\n\n"
     "The int64 indices at `count` positions of an epoch, which wrap around at `size`."},
    {"batch_source", batch_source, METH_VARARGS,
     "batch_source($module, value, field, /)\n--\n\n"
     "The value as a source for gather_batch, its length, and whether that borrows nothing."},
    {"gather_batch", gather_batch, METH_VARARGS,
     "gather_batch($module, source, indices, field, place, queues, /)\n--\n\n"
     "The rows at `indices` as a Variable, or with their mask as a pair."},
    {0}};

const ol_py_part ol_py_batches_part = {.inner_functions = functions};
