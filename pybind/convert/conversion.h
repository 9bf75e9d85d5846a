// The steps of the one conversion, which the files of this folder share.
#pragma once

#include "pybind/convert/to_variable.h"

#include "imperative/copy/table.h"

typedef enum ol_py_origin {
  OL_PY_SHARED,        // the value's own memory
  OL_PY_BUILT,         // new memory that onloan filled
  OL_PY_PRODUCER_COPY, // a copy that the value made of itself for this call
} ol_py_origin;

// A number, in the dtype that it has by itself.
typedef struct ol_py_number {
  ol_dtype dtype;
  _Alignas(OL_MAX_ITEM_SIZE) char bytes[OL_MAX_ITEM_SIZE];
} ol_py_number;

typedef struct ol_py_conversion {
  ol_dtype target; // what the elements will become; may be OL_DTYPE_ANY
  ol_place place;  // a host place, for new memory
  ol_copy_rule copy;
  const char *remedy;
  ol_py_number fill; // its dtype is OL_DTYPE_ANY if there is none
  int nesting;       // sequences that are being converted further up the stack

  ol_py_origin origin; // of the last value that was taken
  bool widened;        // some integers became float64 only to hold missing values
} ol_py_conversion;

static inline ol_py_conversion ol_py_conversion_to(ol_dtype target) {
  return (ol_py_conversion){.target = target, .place = ol_cpu_place(), .fill.dtype = OL_DTYPE_ANY};
}

static inline ol_fill ol_py_fill_of(const ol_py_conversion *self) {
  return (ol_fill){self->fill.dtype, self->fill.dtype == OL_DTYPE_ANY ? NULL : self->fill.bytes};
}

// What ol_count_copy gets: a copy that was asked for has no reason.
static inline const char *ol_py_copy_reason(const ol_py_conversion *self, const char *reason) {
  return self->copy == OL_COPY_ALWAYS ? NULL : reason;
}

// source.c

// Any value as a tensor, by all rules but the one for NaN, which needs the dtype that this finds.
ol_tensor *ol_py_take(PyObject *value, ol_py_conversion *self);

// The same for an ndarray or a subclass's instance. `place` and `freeze` are for ol_py_borrow.
ol_tensor *ol_py_take_array(PyArrayObject *array, ol_place place, bool freeze,
                            ol_py_conversion *self);

// The same for an array that `value`, which may be NULL, gave of itself. Steals the array.
ol_tensor *ol_py_take_produced(PyObject *array, PyObject *value, ol_py_conversion *self);

// ol_py_take, and then the rule for NaN.
ol_tensor *ol_py_take_source(PyObject *value, ol_py_conversion *self);

// Whether `object` is an ndarray whose memory only the caller's one reference reaches.
bool ol_py_is_private_array(PyObject *object);

// Raises CopyNeededError for ol_last_error() and the remedy, and returns NULL.
void *ol_py_refuse_copy(const ol_py_conversion *self);

// missing.c

// Sets the fill, unless it is NULL or None. Raises if it isn't a number that the target holds.
int ol_py_set_fill(ol_py_conversion *self, PyObject *fill);

// A copy of `source` with the fill where `mask`, or NULL, is set and where a NaN counts as missing.
// The source is on the host.
ol_tensor *ol_py_copy_filling(const ol_tensor *source, PyArrayObject *mask, ol_py_conversion *self);

// For floats that become integers: `source` itself, or a filled copy if it has NaNs. Steals it.
ol_tensor *ol_py_resolve_nans(ol_tensor *source, ol_py_conversion *self);

// numbers.c

// A Python number or a NumPy scalar.
bool ol_py_is_number(PyObject *value);

// Reads one. A Python number must fit `target`, which may be OL_DTYPE_ANY.
int ol_py_read_number(PyObject *value, ol_dtype target, ol_py_number *number);

// A tensor of this shape, of as many numbers.
ol_tensor *ol_py_from_numbers(PyObject *const *numbers, int ndim, const int64_t *shape,
                              const ol_py_conversion *self);

// The fast path, for lists and tuples of this shape whose items all have the type of `first`.
// Returns 1 with a tensor, 0 if it doesn't apply, or -1.
int ol_py_from_like_numbers(PyObject *value, PyObject *first, int ndim, const int64_t *shape,
                            const ol_py_conversion *self, ol_tensor **tensor);

// sequences.c

static inline bool ol_py_is_list_or_tuple(const PyObject *value) {
  return value->ob_type == &PyList_Type || value->ob_type == &PyTuple_Type;
}

ol_tensor *ol_py_from_sequence(PyObject *value, ol_py_conversion *self);

// A tuple of the items, each with the values that it had when the iterable gave it.
PyObject *ol_py_hold_items(PyObject *iterable, ol_py_conversion *self);

// pandas.c

// Returns 1 with a tensor if `value` is a column, a table or NA of pandas; 0 if it isn't; or -1.
int ol_py_take_pandas(PyObject *value, ol_py_conversion *self, ol_tensor **tensor);

// Whether it may be such a column or table. Never fails.
bool ol_py_is_pandas(PyObject *value);

int ol_py_set_up_pandas(void);

// tables.c

ol_table_request ol_py_table_request(const ol_py_conversion *self);

// Raises for a table's status, or notes how `tensor` came about. Returns 1 or -1.
int ol_py_finish_table(ol_status status, const ol_table_request *request, const ol_tensor *tensor,
                       ol_py_conversion *self);

// Whether `value` is a column that ol_py_table_columns made of Arrow data.
bool ol_py_is_arrow_column(PyObject *value);

// As ol_py_take_pandas, for such a column or a producer of Arrow data.
int ol_py_take_arrow(PyObject *value, ol_py_conversion *self, ol_tensor **tensor);

// Likewise for a Hugging Face data set, or one of its columns.
int ol_py_take_dataset(PyObject *value, ol_py_conversion *self, ol_tensor **tensor);

// join.c

// Stacks the tuple `items`, which come from a sequence.
ol_tensor *ol_py_stack_items(PyObject *items, ol_py_conversion *self);
