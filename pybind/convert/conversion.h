// The steps of the one conversion, which the files of this folder share.
//
// ol_py_take gives any value as a tensor and notes what it holds. An array comes as it lies, and
// its values are checked later, as they are converted. What has no layout, such as a table or a
// masked array, is converted there and then. items.h does the same for many values at once.
#pragma once

#include "pybind/convert/to_variable.h"
#include "pybind/peers/types.h"

#include "imperative/copy/copy.h"

typedef enum ol_py_origin {
  OL_PY_SHARED,        // the value's own memory
  OL_PY_PRODUCER_COPY, // a copy that the value made of itself for this call
  OL_PY_BUILT,         // new memory, whose values have been through the rules
} ol_py_origin;

typedef struct ol_py_conversion {
  ol_target target;
  ol_place place; // a host place, for new memory
  ol_copy_rule copy;
  const char *remedy;
  int nesting; // sequences that are being converted further up the stack

  ol_contents contents; // of all values that have been taken
  ol_py_origin origin;  // of the last of them
} ol_py_conversion;

static inline ol_py_conversion ol_py_conversion_to(ol_target target) {
  return (ol_py_conversion){.target = target, .place = ol_cpu_place()};
}

// For values that will be joined into one value of `whole`.
static inline ol_py_conversion ol_py_conversion_of_parts(const ol_py_conversion *whole) {
  ol_py_conversion parts = *whole;
  parts.target.is_part = true;
  parts.place = ol_cpu_place();
  parts.contents = (ol_contents){0};
  return parts;
}

// The rules for building a value with these contents.
static inline int ol_py_choose_rules(ol_py_conversion *self, ol_contents contents,
                                     ol_rules *rules) {
  ol_contents_add(&self->contents, contents);
  self->origin = OL_PY_BUILT;
  return ol_py_check(ol_choose_rules(&self->target, contents, rules));
}

// Whoever builds a tensor has noted its contents already.
static inline void ol_py_note_taken(ol_py_conversion *self, const ol_tensor *tensor) {
  const ol_strided elements = ol_elements(tensor);
  if (self->origin != OL_PY_BUILT)
    ol_contents_add(&self->contents, ol_contents_of(&self->target, &elements));
}

// What ol_count_copy gets: a copy that was asked for has no reason.
static inline const char *ol_py_copy_reason(const ol_py_conversion *self, const char *reason) {
  return self->copy == OL_COPY_ALWAYS ? NULL : reason;
}

// source.c

// The tensor is good for the present call; see ol_py_keep_import.
ol_tensor *ol_py_take(PyObject *value, ol_py_conversion *self);

// An object that ol_py_take will take as it has just taken the tensor. Steals the tensor.
PyObject *ol_py_wrap_taken(ol_tensor *tensor, ol_contents contents);

// Raises CopyNeededError for ol_last_error() and the remedy, and returns NULL.
void *ol_py_refuse_copy(const ol_py_conversion *self);

// arrays.c

// For an ndarray or a subclass's instance. `place` and `freeze` are for ol_py_borrow.
ol_tensor *ol_py_take_array(PyArrayObject *array, ol_place place, bool freeze,
                            ol_py_conversion *self);

// For an array that `value`, which may be NULL, gave of itself. Steals the array.
ol_tensor *ol_py_take_produced(PyObject *array, PyObject *value, ol_py_conversion *self);

// Whether `object` is an ndarray whose memory only the caller's one reference reaches.
bool ol_py_is_private_array(PyObject *object);

// sequences.c

// For a number, or a sequence of anything.
ol_tensor *ol_py_take_sequence(PyObject *value, ol_py_conversion *self);

// A tuple of the items, each with the values that it had when the iterable gave it.
PyObject *ol_py_hold_items(PyObject *iterable, const ol_py_conversion *self);

// tables.c

// Returns 1 with a tensor if `value` is a column or a table; 0 if it isn't; or -1.
int ol_py_take_table(PyObject *value, ol_py_conversion *self, ol_tensor **tensor);
