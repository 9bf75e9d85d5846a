#include "pybind/convert/items.h"

#include "pybind/convert/numbers.h"
#include "pybind/numpy_allocator/numpy_allocator.h"
#include "pybind/peers/torch.h"
#include "pybind/runtime/deferred_release.h"
#include "pybind/runtime/hooks.h"
#include "pybind/runtime/scope.h"
#include "pybind/support/dtypes.h"

#include "imperative/copy/join.h"
#include "imperative/data/batch.h"
#include "imperative/ops/traced.h"
#include "memory/async/work.h"

enum {
  SMALL_ITEM_BYTES = 64 << 10,    // borrowing a smaller array takes a good part of copying it
  MOST_BYTES_UNDER_GIL = 8 << 20, // a fraction of a millisecond, so well below a switch of threads
  SMALL_RANK = 4,
  MANY_ITEMS = 16,
};

// What an item's layout points to, if the item has no such memory of its own.
typedef union room {
  ol_number number;
  int64_t strides[SMALL_RANK];
} room;

// The arrays in ol_py_items' memory, with an entry for each item.
typedef struct arrays {
  room *rooms;
  ol_strided *layouts;
  union {
    int64_t *offsets;
    ol_tensor **tensors;
  };
} arrays;

// A list of numbers is read as one vector, whose elements are the items.
static int read_like_numbers(ol_py_conversion *parts, PyObject *values, arrays all,
                             ol_py_items *items) {
  const int64_t count = items->sources.count;
  const int is_read = ol_py_read_like_numbers(values, PyTuple_GET_ITEM(values, 0), 1, &count,
                                              &parts->target, &items->numbers, &parts->contents);
  if (is_read <= 0) return is_read;
  *all.layouts = (ol_strided){items->numbers->data, items->numbers->dtype};
  for (int64_t i = 0; i < count; i++) all.offsets[i] = i * ol_itemsize(items->numbers);
  items->sources.offsets = all.offsets;
  items->are_numbers = true;
  return 1;
}

OL_INLINE bool has_layout(const ol_strided *item, const ol_strided *first) {
  if (item->dtype != first->dtype || item->ndim != first->ndim) return false;
  int64_t differs = item->swapped ^ first->swapped;
  for (int axis = 0; axis < first->ndim; axis++)
    differs |=
        (item->shape[axis] ^ first->shape[axis]) | (item->strides[axis] ^ first->strides[axis]);
  return !differs;
}

OL_INLINE bool peek(PyObject *value, ol_strided *layout, room *strides) {
  if (!PyArray_CheckExact(value)) {
    ol_strided found = {0}; // apart, so that an array's layout can stay in registers
    const bool is_found = ol_py_torch_peek(value, &found, strides->strides, SMALL_RANK);
    *layout = found;
    return is_found;
  }
  const unsigned number = (unsigned)PyArray_TYPE((PyArrayObject *)value);
  if (number >= NPY_NTYPES_LEGACY || ol_py_builtin_dtypes[number] == OL_DTYPE_ANY) return false;
  *layout = ol_py_array_elements((PyArrayObject *)value, ol_py_builtin_dtypes[number]);
  return true;
}

// Without the GIL nothing stops other threads. With work or releases pending, an allocation at the
// limit would have to let Python code run.
static bool can_keep_gil(void) {
#ifdef Py_GIL_DISABLED
  return false;
#else
  return !ol_all_claims && !ol_py_has_deferred_releases();
#endif
}

// The shortcut: small plain arrays and tensors need no borrows while no Python code runs.
static int peek_small_items(ol_py_conversion *parts, PyObject *values, arrays all,
                            ol_py_items *items) {
  PyObject *const *given = PySequence_Fast_ITEMS(values);
  const int64_t count = items->sources.count;
  for (int64_t i = 0; i < count; i++) {
    const int is_plain = PyArray_CheckExact(given[i]) ? 1 : ol_py_torch_is_plain(given[i]);
    if (is_plain <= 0) return is_plain;
  }
  ol_strided first, other;
  if (!peek(given[0], &first, all.rooms)) return 0;
  int64_t alike = 1, bytes_left = OL_MIN(count * SMALL_ITEM_BYTES, MOST_BYTES_UNDER_GIL);
  for (all.offsets[0] = 0; alike < count; alike++) {
    if (!peek(given[alike], &other, all.rooms + 1) || !has_layout(&other, &first)) break;
    all.offsets[alike] = (int64_t)((uintptr_t)other.data - (uintptr_t)first.data);
  }
  // Items that are all alike need only the first one's layout.
  const int64_t listed = alike == count ? 1 : count;
  ol_contents contents = {0};
  for (int64_t i = 0; i < listed; i++) {
    if (!peek(given[i], &all.layouts[i], &all.rooms[i])) return 0;
    ol_contents_add(&contents, ol_contents_of(&parts->target, &all.layouts[i]));
    const int64_t bytes = ol_count_elements(&all.layouts[i]) * ol_dtypes[all.layouts[i].dtype].size;
    bytes_left -= bytes;
    if (bytes_left < 0 || (listed == 1 && bytes * (count - 1) > bytes_left)) return 0;
  }
  if (!can_keep_gil()) return 0;
  parts->contents = contents;
  if (alike == count) items->sources.offsets = all.offsets;
  items->keeps_gil = ol_py_keeps_gil = true;
  return 1;
}

static int take_item(ol_py_conversion *parts, PyObject *value, arrays all, int64_t index) {
  if (ol_py_is_number(value)) {
    ol_number *number = &all.rooms[index].number;
    if (ol_py_read_number(value, &parts->target, number, &parts->contents) < 0) return -1;
    all.layouts[index] = (ol_strided){number->item.bytes, number->dtype};
    return 0;
  }
  all.tensors[index] = ol_py_take(value, parts);
  if (!all.tensors[index]) return -1;
  all.layouts[index] = ol_elements(all.tensors[index]);
  return 0;
}

static int take_items(ol_py_conversion *parts, PyObject *values, unsigned use, arrays all,
                      ol_py_items *items) {
  static const int64_t no_strides[OL_MAX_RANK];
  PyObject *const *given = PySequence_Fast_ITEMS(values);
  const int64_t count = items->sources.count;
  memset((void *)all.tensors, 0, (size_t)count * sizeof *all.tensors);
  items->sources.tensors = (const ol_tensor *const *)all.tensors;
  // torch's tensors aren't pinned, so they come last: another item's code could resize one.
  for (int wants_torch = 0; wants_torch < 2; wants_torch++)
    for (int64_t i = 0; i < count; i++)
      if (ol_py_is(given[i], OL_PY_TORCH_TENSOR) == wants_torch &&
          take_item(parts, given[i], all, i) < 0)
        return items->culprit = i, -1;
  const ol_strided *shaped = NULL;
  for (int64_t i = 0; i < count && !shaped; i++)
    if (all.tensors[i]) shaped = &all.layouts[i];
  items->are_numbers = !shaped;
  for (int64_t i = 0; shaped && shaped->ndim && parts->contents.has_missing && i < count; i++) {
    if (!ol_py_is_missing(given[i])) continue;
    if (use & OL_PY_ONE_SHAPE)
      all.layouts[i] = (ol_strided){all.layouts[i].data, OL_FLOAT64,    false,
                                    shaped->ndim,        shaped->shape, no_strides};
    else
      return items->culprit = i,
             ol_py_check(ol_fail(OL_ERROR_VALUE,
                                 "None has no length; pass an empty list or array in its place"));
  }
  return 1;
}

int ol_py_read_items(ol_py_conversion *self, PyObject *values, unsigned use, ol_py_items *items) {
  assert(PyTuple_GET_SIZE(values) > 0 && !ol_py_keeps_gil);
  const size_t count = (size_t)PyTuple_GET_SIZE(values);
  *items = (ol_py_items){.sources.count = (int64_t)count, .culprit = -1};
  items->memory = PyMem_Malloc(count * (sizeof(room) + sizeof(ol_strided) + sizeof(int64_t)));
  if (!items->memory) return PyErr_NoMemory(), -1;
  arrays all = {items->memory, (ol_strided *)((room *)items->memory + count)};
  all.offsets = (int64_t *)(all.layouts + count);
  items->sources.layouts = all.layouts;
  ol_py_conversion parts = ol_py_conversion_of_parts(self);
  int is_read = read_like_numbers(&parts, values, all, items);
  if (!is_read && (use & OL_PY_TO_NEW_HOST_MEMORY))
    is_read = peek_small_items(&parts, values, all, items);
  if (!is_read) is_read = take_items(&parts, values, use, all, items);
  ol_contents_add(&self->contents, parts.contents);
  self->origin = OL_PY_BUILT;
  const ol_status status =
      is_read < 0 ? OL_ERROR_HOST : ol_choose_rules(&self->target, parts.contents, &items->rules);
  return status == OL_OK ? 0 : ol_py_finish_items(items, status);
}

int ol_py_finish_items(ol_py_items *items, ol_status status) {
  if (items->keeps_gil) ol_py_keeps_gil = false;
  const int result = ol_py_check(status);
  for (int64_t i = 0; items->sources.tensors && i < items->sources.count; i++)
    ol_tensor_release((ol_tensor *)items->sources.tensors[i]);
  ol_tensor_release(items->numbers);
  PyMem_Free(items->memory);
  return result;
}

Py_ssize_t ol_py_find_traced_item(const ol_py_items *items) {
  for (int64_t i = 0; items->sources.tensors && i < items->sources.count; i++)
    if (ol_needs_gradient(items->sources.tensors[i])) return ol_py_context().no_grad ? -1 : i;
  return -1;
}

// A batch plans one copy for all items, where a join plans one for each.
static ol_status stack_as_batch(const ol_py_items *items, ol_place place, ol_tensor **result) {
  ol_batch batch;
  ol_status status =
      ol_batch_plan(&batch, &items->sources, NULL, ol_plain_spec(), &items->rules, place);
  if (status == OL_OK) status = ol_batch_allocate(&batch);
  if (status == OL_OK) status = ol_batch_fill_range(&batch, 0, items->sources.count);
  return ol_batch_finish(&batch, status, result, NULL);
}

ol_status ol_py_join_items(ol_py_items *items, bool adds_axis, int64_t axis, ol_place place,
                           bool is_given, ol_tensor **result) {
  const ol_sources *sources = &items->sources;
  if (!is_given && !ol_place_is_host(ol_source_place(sources, 0)))
    place = ol_source_place(sources, 0);
  if (adds_axis && axis == 0 && sources->offsets && sources->count >= MANY_ITEMS &&
      ol_place_is_host(place) && !ol_sources_need_check(sources, &items->rules))
    return stack_as_batch(items, place, result);
  ol_tensor *joined = NULL;
  OL_TRY(ol_join(sources, adds_axis, axis, &items->rules, place, &joined));
  const ol_context context = ol_py_context();
  return ol_deliver(sources->tensors
                        ? ol_trace_join(&context, sources->count, sources->tensors,
                                        (int)(axis < 0 ? axis + joined->ndim : axis), joined)
                        : OL_OK,
                    joined, result);
}
