#include "pybind/methods/elements.h"

#include "pybind/convert/numbers.h"
#include "pybind/ops/operands.h"
#include "pybind/support/dtypes.h"
#include "pybind/variable/methods.h"

#include "imperative/engine/converter.h"

#include <onloan/copy.h>

// Constant sizes become one move each.
static inline void move_item(void *to, const void *from, int64_t size) {
  if (size == 4)
    memcpy(to, from, 4);
  else if (size == 8)
    memcpy(to, from, 8);
  else
    memcpy(to, from, (size_t)size);
}

static ol_status copy_on_device(const ol_tensor *base, const char *address, ol_tensor **copy) {
  ol_tensor *view = NULL;
  OL_TRY(ol_tensor_restride(base, address - base->data, 0, NULL, NULL, &view));
  const ol_status status = ol_tensor_convert(view, OL_DTYPE_ANY, ol_tensor_place(view), copy);
  ol_tensor_decref(view);
  return status;
}

static void free_element(ol_allocator *Py_UNUSED(self), const ol_block *block) {
  ol_object_free(block->data, OL_MAX_ITEM_SIZE);
}

// An element lives with onloan's bookkeeping, so reading one is no request to a place.
static ol_status copy_on_host(const ol_tensor *base, const char *address, ol_tensor **copy) {
  static const ol_allocator_ops ops = {.name = "element", .free = free_element};
  static ol_allocator allocator = {&ops};
  OL_TRY(ol_tensor_pass(base, OL_READ));
  const ol_block block = {ol_object_allocate(OL_MAX_ITEM_SIZE), (size_t)ol_itemsize(base)};
  if (!block.data) return OL_ERROR_MEMORY;
  move_item(block.data, address, ol_itemsize(base));
  ol_allocation *allocation = ol_allocation_adopt(&allocator, ol_cpu_place(), block, 0);
  if (!allocation) free_element(&allocator, &block);
  *copy = allocation ? ol_tensor_adopt(allocation, block.data, base->dtype, 0, true) : NULL;
  if (!*copy) return OL_ERROR_MEMORY;
  (*copy)->size = 1;
  return OL_OK;
}

ol_tensor *ol_py_copy_element(const ol_tensor *base, const char *address) {
  ol_tensor *copy = NULL;
  const bool on_host = ol_place_is_host(base->allocation->place);
  if (ol_py_check(on_host ? copy_on_host(base, address, &copy)
                          : copy_on_device(base, address, &copy)) < 0)
    return NULL;
  copy->readonly = true;
  return copy;
}

static bool convert_float(double number, ol_dtype dtype, void *item) {
  if (dtype == OL_FLOAT32)
    *(float *)item = (float)number;
  else if (dtype == OL_FLOAT64)
    *(double *)item = number;
  else if (dtype == OL_FLOAT16)
    ol_convert_value(dtype, item, OL_FLOAT64, &number);
  else
    return false;
  return true;
}

static bool convert_integer(PyObject *value, ol_dtype dtype, void *item) {
  ol_number number;
  ol_py_read_int(value, &number);
  // For a float dtype, a larger integer is left to the conversion, so that it is rounded once.
  if (!ol_number_fits(&number, ol_is_integer(dtype) ? dtype : OL_INT32)) return false;
  int64_t integer = 0;
  memcpy(&integer, number.item.bytes, sizeof integer);
  if (dtype == OL_BOOL)
    *(bool *)item = integer != 0;
  else if (ol_is_integer(dtype))
    move_item(item, number.item.bytes, ol_dtypes[dtype].size); // its low bytes come first
  else
    return convert_float((double)integer, dtype, item);
  return true;
}

// Elements and NumPy's scalars are taken only if they have the dtype already.
static bool convert(PyObject *value, ol_dtype dtype, void *item) {
  if (PyFloat_CheckExact(value)) return convert_float(PyFloat_AS_DOUBLE(value), dtype, item);
  if (PyLong_CheckExact(value) || PyBool_Check(value)) return convert_integer(value, dtype, item);
  if (ol_py_is_variable(value)) {
    const ol_tensor *source = ol_py_tensor(value);
    const bool simple = ol_py_is_element(value) && source->dtype == dtype &&
                        source->allocation->place.kind == OL_PLACE_CPU &&
                        !ol_needs_gradient(source);
    if (simple) move_item(item, source->data, ol_itemsize(source));
    return simple;
  }
  if (!ol_numpy_has(dtype) || !Py_IS_TYPE(value, ol_py_descr_of(dtype)->typeobj)) return false;
  PyArray_ScalarAsCtype(value, item);
  return true;
}

int ol_py_store_element(const ol_tensor *base, char *address, PyObject *value) {
  if (!ol_place_is_host(base->allocation->place) || base->readonly ||
      ol_py_context_for(1, &base) != &ol_untraced)
    return 0;
  if (ol_py_check(ol_gate_pass(base->allocation, OL_WRITE)) < 0) return -1;
  return convert(value, base->dtype, address);
}

Py_hash_t ol_py_variable_hash(PyObject *self) {
  if (!ol_py_is_element(self)) return PyBaseObject_Type.tp_hash(self);
  PyObject *value = ol_py_variable_item(self, NULL);
  // A NaN hashes by its address, and item() makes a new one each time.
  PyObject *is_number = value ? PyObject_RichCompare(value, value, Py_EQ) : NULL;
  Py_hash_t hash = -1;
  if (is_number)
    hash = is_number == Py_True ? PyObject_Hash(value) : PyBaseObject_Type.tp_hash(self);
  Py_XDECREF(is_number);
  Py_XDECREF(value);
  return hash;
}
