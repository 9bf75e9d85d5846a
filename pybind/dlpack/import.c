// from_dlpack, and to_variable's way into the same imports.
#include "pybind/dlpack/dlpack.h"

#include "pybind/cuda/streams.h"
#include "pybind/dlpack/capsule.h"
#include "pybind/dlpack/producers.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/peers/masks_and_units.h"
#include "pybind/peers/torch.h"
#include "pybind/support/arguments.h"
#include "pybind/support/dtypes.h"
#include "pybind/support/places.h"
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

// The producer of a struct.
typedef struct origin {
  PyObject *producer;             // NULL for a bare capsule
  const DLPackExchangeAPI *table; // NULL unless it made the struct
  PyObject *storage;              // a reference to a torch tensor's, or NULL
  ol_block block;                 // its memory, if there is no table
} origin;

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

// Returns 1 if the storage can stand in for the struct. `__dlpack__` may export other memory.
static inline int lies_in_storage(const ol_tensor *view, const origin *from) {
  if (!from->storage || !view->size) return 0;
  if (ol_py_torch_check_address(from->storage, view->data) < 0) return -1;
  return from->table || ol_block_lies_inside(&view->allocation->block, &from->block);
}

static inline int order_after_producer(const ol_tensor *view, const origin *from) {
  if (OL_LIKELY(ol_place_is_host(view->allocation->place)) || !from->table) return 0;
  return ol_py_follow_import(view, from->table);
}

// Steals the struct only on success.
static ol_tensor *import_struct(ol_dlpack managed, const origin *from, const options *wanted) {
  ol_tensor *view = view_of(managed, wanted), *copy = NULL;
  if (OL_UNLIKELY(!view)) return NULL;
  const bool was_copied = from->producer && is_a_copy(managed);
  const int in_storage = lies_in_storage(view, from);
  // An older torch's capsule can't say that it is writable, as every torch storage is.
  if (OL_UNLIKELY(managed.legacy) && from->storage && (in_storage > 0 || !view->size))
    view->readonly = false;
  const bool succeeded = in_storage >= 0 && order_after_producer(view, from) == 0 &&
                         copy_if_needed(view, wanted, &copy) == 0;
  if (OL_LIKELY(succeeded)) {
    const ol_lender storage = ol_py_storage_lender(in_storage ? Py_XNewRef(from->storage) : NULL);
    ol_dlpack_take(managed, in_storage ? &storage : NULL, view);
  }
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
static ol_tensor *import_capsule(PyObject *capsule, const origin *from, const options *wanted) {
  ol_dlpack managed;
  if (ol_py_claim_capsule(capsule, &managed) < 0) return NULL;
  ol_tensor *tensor = import_struct(managed, from, wanted);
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
  const int offers = ol_py_offers(producer, OL_PY_HAS_DLPACK, ol_py_names.__dlpack__);
  if (offers <= 0) return offers ? FAILED : NO_PRODUCER;
  origin from = {producer};
  const bool on_cpu = wanted->place && wanted->place->kind == OL_PLACE_CPU;
  PyObject *exporter = NULL, *capsule = NULL;
  if (ol_py_torch_storage_of(producer, true, &from.storage) == 0 &&
      (!from.storage || ol_py_torch_read_storage(from.storage, &from.block) == 0))
    exporter = from.storage ? ol_py_torch_bools_as_bytes(producer) : Py_NewRef(producer);
  if (exporter) capsule = ol_py_ask_for_capsule(exporter, wanted->copy == OL_COPY_NEVER, on_cpu);
  if (capsule) *tensor = import_capsule(capsule, &from, wanted);
  if (capsule && *tensor && exporter != producer) (*tensor)->dtype = OL_BOOL;
  if (exporter) ol_py_release_quietly(exporter);
  if (capsule) ol_py_release_quietly(capsule);
  Py_XDECREF(from.storage);
  return !capsule ? REFUSED : *tensor ? IMPORTED : FAILED;
}

static outcome import_foreign(PyObject *value, const options *wanted, ol_tensor **tensor) {
  if (PyCapsule_CheckExact(value)) {
    *tensor = import_capsule(value, &(origin){0}, wanted);
    return *tensor ? IMPORTED : FAILED;
  }
  ol_dlpack managed;
  DLManagedTensorVersioned room;
  origin from = {value};
  const int exported = ol_py_export_through_table(value, &room, &managed, &from.table);
  if (exported < 0) return REFUSED;
  if (!exported) return ask_producer(value, wanted, tensor);
  const bool ask_again = needs_keywords(managed, wanted);
  if (!ask_again && ol_py_torch_storage_of(value, false, &from.storage) == 0)
    *tensor = import_struct(managed, &from, wanted);
  Py_XDECREF(from.storage);
  if (OL_LIKELY(*tensor)) return IMPORTED;
  ol_py_release_dlpack(managed);
  return ask_again ? ask_producer(value, wanted, tensor) : FAILED;
}

int ol_py_take_dlpack(PyObject *value, bool never_copy, ol_tensor **tensor) {
  const options wanted = {.copy = never_copy ? OL_COPY_NEVER : OL_COPY_IF_NEEDED,
                          .never_converts = true};
  switch (import_foreign(value, &wanted, tensor)) {
  case IMPORTED:
    return 1;
  case REFUSED:
    if (ol_py_torch_lacks_memory(value)) return -1;
    return PyObject_CheckBuffer(value) || PySequence_Check(value) ||
                   ol_py_has(value, OL_PY_HAS_ARRAY_PROTOCOL)
               ? ol_py_forgive_refusal()
               : -1;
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
  if (OL_UNLIKELY(tensor && tensor->ndim > 1 && ol_py_has(value, OL_PY_HAS_ARROW_ARRAY))) {
    // PyArrow's export of a column of tensors can miss the offset of a slice.
    ol_tensor_release(tensor);
    PyObject *read = ol_py_call("onloan._core", "to_variable", "(O)", value);
    tensor = read ? import_any(read, wanted) : NULL;
    Py_XDECREF(read);
    return tensor;
  }
  const int is_kept = tensor ? ol_py_keep_import(tensor, wanted->copy == OL_COPY_NEVER) : -1;
  if (OL_LIKELY(is_kept > 0)) return tensor;
  ol_tensor *copy = NULL;
  if (is_kept == 0) ol_py_check(copy_or_refuse(tensor, wanted, &copy));
  ol_tensor_release(tensor);
  return copy;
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
     "It is read-only if the producer says so, or is too old to say and isn't torch.\n\n"
     "device: the place for the result; by default the memory stays where it is.\n"
     "copy: True always copies; False raises CopyNeededError instead of copying."},
    {0}};

const ol_py_part ol_py_dlpack_import_part = {.functions = functions};
