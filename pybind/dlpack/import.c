// from_dlpack, and to_variable's way into the same imports.
#include "pybind/dlpack/dlpack.h"

#include "pybind/cuda/streams.h"
#include "pybind/dlpack/capsule.h"
#include "pybind/dlpack/producers.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
#include "pybind/support/protocols.h"
#include "pybind/variable/variable.h"

#include "imperative/copy/copy.h"
#include "imperative/copy/requirements.h"
#include "imperative/dlpack/import.h"
#include "memory/core/statistics.h"

#include <onloan/view.h>

typedef struct options {
  ol_copy_rule copy;
  const ol_place *place; // NULL to leave the memory where it is
  bool never_converts;   // to_variable makes its own copies, and its own errors about dtypes
} options;

static OL_COLD ol_status copy_or_refuse(const ol_tensor *view, const options *wanted,
                                        ol_tensor **copy) {
  const ol_place here = view->allocation->place, place = wanted->place ? *wanted->place : here;
  if (wanted->copy == OL_COPY_ALWAYS) return ol_tensor_convert(view, OL_DTYPE_ANY, place, copy);
  const char *obstacle = ol_place_equal(place, here) ? ol_tensor_layout_problem(view)
                                                     : "the memory is on another place";
  if (wanted->copy == OL_COPY_IF_NEEDED)
    return ol_tensor_convert_unasked(view, OL_DTYPE_ANY, place, obstacle, copy);
  return ol_fail(OL_ERROR_COPY_NEEDED,
                 "can't share the memory: %s (it holds %s at address %p on %s; wanted is %s). "
                 "Allow a copy with copy=None",
                 obstacle, ol_dtypes[view->dtype].name, (void *)view->data, ol_place_name(here),
                 ol_place_name(place));
}

// Gives a copy if the view itself won't do, and otherwise leaves `copy` alone.
static inline int copy_if_needed(const ol_tensor *view, const options *wanted, ol_tensor **copy) {
  const bool moves = wanted->place && !ol_place_equal(*wanted->place, view->allocation->place);
  if (OL_LIKELY(wanted->never_converts ||
                (!view->needs_copy && !moves && wanted->copy != OL_COPY_ALWAYS)))
    return 0;
  return ol_py_check(copy_or_refuse(view, wanted, copy));
}

// Steals the reference to the view, which is NULL after a failure.
static inline ol_tensor *view_or_copy(ol_tensor *view, const options *wanted) {
  ol_tensor *copy = NULL;
  if (!view || (copy_if_needed(view, wanted, &copy) == 0 && !copy)) return view;
  ol_tensor_release(view);
  return copy;
}

static bool is_a_copy(ol_dlpack managed) {
  return managed.versioned && (managed.versioned->flags & DLPACK_FLAG_BITMASK_IS_COPIED);
}

// NumPy's struct holds its array but pins nothing, so the view borrows the array instead.
static inline ol_tensor *view_of(ol_dlpack managed, const options *wanted) {
  PyObject *array = ol_dlpack_is_readable(managed) ? ol_py_exporting_array(managed) : NULL;
  if (array && ol_py_refuse_mask_or_unit(array) < 0) return NULL;
  ol_tensor *borrowed = array ? ol_py_borrow((PyArrayObject *)array, ol_cpu_place(), false) : NULL;
  if (array && !borrowed) return NULL;
  ol_tensor *view = NULL;
  const ol_status status = ol_dlpack_view(managed, borrowed ? borrowed->allocation : NULL, &view);
  ol_py_check(status == OL_ERROR_TYPE && !wanted->never_converts ? OL_ERROR_BUFFER : status);
  if (borrowed && view) {
    view->readonly |= borrowed->readonly;
    view->needs_copy |= borrowed->needs_copy;
  }
  if (borrowed) ol_tensor_release(borrowed);
  return view;
}

static OL_COLD void count_producer_copy(const ol_tensor *view) {
  if (!ol_allocation_is_borrowed(view->allocation)) return; // onloan made it, and has counted it
  view->allocation->flags |= OL_ALLOCATION_PRODUCER_COPY;
  ol_count_copy(view->allocation->place, (size_t)ol_nbytes(view), "the producer made a copy");
}

static void release_pin(void *pin) { Py_DECREF((PyObject *)pin); }

static inline int pin_and_order(PyObject *producer, const DLPackExchangeAPI *table,
                                const ol_tensor *view, PyObject **pin) {
  if (ol_py_pin_producer(producer, table != NULL, view, pin) < 0) return -1;
  if (OL_LIKELY(ol_place_is_host(view->allocation->place))) return 0;
  return table ? ol_py_order_import(view, table) : ol_py_order_capsule_import(view, producer);
}

// Steals the struct only on success. `producer` is NULL for a bare capsule, and `table` unless it
// made the struct.
static ol_tensor *import_struct(ol_dlpack managed, PyObject *producer,
                                const DLPackExchangeAPI *table, const options *wanted) {
  ol_tensor *view = view_of(managed, wanted), *copy = NULL;
  if (OL_UNLIKELY(!view)) return NULL;
  PyObject *pin = NULL;
  const bool was_copied = producer && is_a_copy(managed);
  const bool succeeded = (!producer || pin_and_order(producer, table, view, &pin) == 0) &&
                         copy_if_needed(view, wanted, &copy) == 0;
  if (OL_LIKELY(succeeded))
    ol_dlpack_take(managed, pin ? &(ol_lender){release_pin, pin} : NULL, view);
  else
    Py_XDECREF(pin);
  if (OL_UNLIKELY(was_copied) && succeeded) count_producer_copy(view);
  if (OL_LIKELY(succeeded && !copy)) return view;
  ol_tensor_release(view);
  return copy;
}

PyObject *ol_py_variable_from_dlpack(DLManagedTensorVersioned *versioned) {
  const ol_dlpack managed = {.versioned = versioned};
  const options plain = {0};
  ol_tensor *view = view_of(managed, &plain);
  if (!view) return NULL;
  PyObject *variable = ol_py_variable_steal(view_or_copy(ol_tensor_retain(view), &plain));
  if (variable) ol_dlpack_take(managed, NULL, view);
  ol_tensor_release(view);
  return variable;
}

// A capsule that is refused stays unused, so its own destructor calls the deleter.
static ol_tensor *import_capsule(PyObject *capsule, PyObject *producer, const options *wanted) {
  ol_dlpack managed;
  if (ol_py_claim_capsule(capsule, &managed) < 0) return NULL;
  ol_tensor *tensor = import_struct(managed, producer, NULL, wanted);
  if (!tensor) ol_py_return_capsule(capsule, managed);
  return tensor;
}

// Whether the producer should be asked again, with `copy` and `dl_device`, which no table takes.
static bool needs_keywords(ol_dlpack managed, const options *wanted) {
  if (!ol_dlpack_is_readable(managed)) return false;
  return (wanted->copy == OL_COPY_NEVER && is_a_copy(managed)) ||
         (wanted->place && managed.versioned->dl_tensor.device.device_type != kDLCPU);
}

typedef enum outcome {
  IMPORTED,
  FAILED,      // with an exception
  REFUSED,     // likewise, by the producer
  NO_PRODUCER, // with none
} outcome;

static outcome ask_producer(PyObject *producer, const options *wanted, ol_tensor **tensor) {
  if (!ol_py_offers_capsules(producer)) return NO_PRODUCER;
  if (ol_py_refuse_negated(producer) < 0) return REFUSED;
  const bool on_cpu = wanted->place && wanted->place->kind == OL_PLACE_CPU;
  PyObject *capsule = ol_py_ask_for_capsule(producer, wanted->copy == OL_COPY_NEVER, on_cpu);
  if (!capsule) return REFUSED;
  *tensor = import_capsule(capsule, producer, wanted);
  if (OL_UNLIKELY(!*tensor)) {
    ol_py_release_capsule(capsule);
    return FAILED;
  }
  Py_DECREF(capsule);
  return IMPORTED;
}

static outcome import_foreign(PyObject *value, const options *wanted, ol_tensor **tensor) {
  if (PyCapsule_CheckExact(value)) {
    *tensor = import_capsule(value, NULL, wanted);
    return *tensor ? IMPORTED : FAILED;
  }
  ol_dlpack managed;
  DLManagedTensorVersioned room;
  const DLPackExchangeAPI *table = NULL;
  const int exported = ol_py_export_through_table(value, &room, &managed, &table);
  if (exported < 0) return REFUSED;
  if (!exported) return ask_producer(value, wanted, tensor);
  const bool ask_again = needs_keywords(managed, wanted);
  *tensor = ask_again ? NULL : import_struct(managed, value, table, wanted);
  if (OL_LIKELY(*tensor)) return IMPORTED;
  ol_py_release_dlpack(managed);
  return ask_again ? ask_producer(value, wanted, tensor) : FAILED;
}

// Whether np.asarray could make more of the value than an array of one object.
static bool has_other_ways(PyObject *value) {
  return PyObject_CheckBuffer(value) || PySequence_Check(value) || ol_py_has_array_protocol(value);
}

int ol_py_take_dlpack(PyObject *value, bool never_copy, ol_tensor **tensor) {
  const options wanted = {.copy = never_copy ? OL_COPY_NEVER : OL_COPY_IF_NEEDED,
                          .never_converts = true};
  switch (import_foreign(value, &wanted, tensor)) {
  case IMPORTED:
    return 1;
  case REFUSED:
    return ol_py_clear_refusal(value, has_other_ways);
  case NO_PRODUCER:
    return 0;
  default:
    return -1;
  }
}

// Steals the reference to the tensor.
static OL_COLD ol_tensor *import_unshareable(ol_tensor *view, const options *wanted) {
  const ol_strided elements = ol_elements(view);
  const bool strides_hold =
      wanted->copy == OL_COPY_ALWAYS || ol_find_fractional_stride(&elements) < 0;
  if (strides_hold && !view->swapped) return view_or_copy(view, wanted);
  PyErr_Format(PyExc_BufferError, "DLPack can't describe this array: %s. to_variable would copy it",
               ol_tensor_layout_problem(view));
  ol_tensor_release(view);
  return NULL;
}

static OL_COLD ol_tensor *explain_array_failure(PyArrayObject *array) {
  if (PyErr_ExceptionMatches(PyExc_TypeError) &&
      ol_py_find_dtype(PyArray_DESCR(array)) == OL_DTYPE_ANY)
    PyErr_Format(PyExc_BufferError, "DLPack can't describe the dtype %s",
                 PyArray_DESCR(array)->typeobj->tp_name);
  return NULL;
}

static inline ol_tensor *import_array(PyArrayObject *array, const options *wanted) {
  const ol_place place = wanted->place
                             ? ol_py_place_to_borrow_on(PyArray_DATA(array), *wanted->place)
                             : ol_cpu_place();
  ol_tensor *tensor = ol_py_borrow(array, place, false);
  if (OL_UNLIKELY(!tensor)) return explain_array_failure(array);
  return OL_UNLIKELY(tensor->needs_copy) ? import_unshareable(tensor, wanted)
                                         : view_or_copy(tensor, wanted);
}

static ol_tensor *import_any(PyObject *value, const options *wanted) {
  ol_tensor *tensor = NULL;
  if (ol_py_is_variable(value)) {
    ol_py_check(ol_tensor_detach(ol_py_tensor(value), &tensor));
    return view_or_copy(tensor, wanted);
  }
  if (ol_py_refuse_mask_or_unit(value) < 0) return NULL;
  if (PyArray_Check(value)) return import_array((PyArrayObject *)value, wanted);
  if (import_foreign(value, wanted, &tensor) == NO_PRODUCER)
    PyErr_Format(PyExc_AttributeError,
                 "from_dlpack takes a DLPack capsule or an object with __dlpack__, not a %s; "
                 "to_variable takes more",
                 Py_TYPE(value)->tp_name);
  return tensor;
}

static PyObject *from_dlpack_in_full(PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames) {
  static ol_py_signature signature = {
      "from_dlpack", {"x", "device", "copy"}, .required = 1, .positional = 1, .positional_only = 1};
  PyObject *values[3] = {0};
  ol_place place;
  options wanted = {0};
  if (ol_py_parse(&signature, args, nargs, kwnames, values) < 0 ||
      ol_py_parse_place(values[1], &place) < 0 || ol_py_parse_copy(values[2], &wanted.copy) < 0)
    return NULL;
  if (ol_py_is_given(values[1])) wanted.place = &place;
  return ol_py_variable_steal(import_any(values[0], &wanted));
}

static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames) {
  static const options plain;
  if (OL_UNLIKELY(nargs != 1 || kwnames)) return from_dlpack_in_full(args, nargs, kwnames);
  if (PyArray_CheckExact(args[0]))
    return ol_py_variable_steal(import_array((PyArrayObject *)args[0], &plain));
  return ol_py_variable_steal(import_any(args[0], &plain));
}

static PyMethodDef functions[] = {
    {"from_dlpack", OL_PY_FUNCTION(from_dlpack), OL_PY_KEYWORDS,
     "from_dlpack($module, x, /, *, device=None, copy=None)\n--\n\n"
     "A Variable on the memory of a DLPack producer or capsule, outside any graph.\n\n"
     "It is read-only if the producer says so, or is too old to say otherwise.\n\n"
     "device: the place for the result; by default the memory stays where it is.\n"
     "copy: True always copies; False raises CopyNeededError instead of copying."},
    {0}};

static int setup(PyObject *Py_UNUSED(module)) {
  ol_py_pin_hooks.look_inside_capsule = ol_py_look_inside_capsule;
  return 0;
}

const ol_py_part ol_py_dlpack_import_part = {.functions = functions, .setup = setup};
