#include "imperative/autograd/saved.h"

#include "imperative/autograd/snapshot.h"
#include "imperative/copy/copy.h"
#include "memory/os/fork.h"
#include "memory/util/arithmetic.h"

#include <onloan/view.h>

pthread_mutex_t ol_graph_lock = PTHREAD_MUTEX_INITIALIZER;

static const char *const exposed = "saved for backward: others can write to the memory";
static const char *const about_to_change = "saved for backward: the memory is about to change";

static void link_saved(ol_saved *saved, ol_saved **list) {
  saved->next = *list;
  saved->link = list;
  if (saved->next) saved->next->link = &saved->next;
  *list = saved;
}

static void unlink_saved(ol_saved *saved) {
  ol_allocation *allocation = saved->tensor->allocation;
  *saved->link = saved->next;
  if (saved->next) saved->next->link = saved->link;
  saved->link = NULL;
  if (!saved->origin && !allocation->saved_values)
    allocation->flags &= ~(uint32_t)OL_ALLOCATION_WATCHED;
}

// A loop saves the same weight at every step, and may have to copy it each time. The live copies
// are listed by where they came from, so that the steps share one for as long as the bytes stay the
// same.
enum { WORTH_SHARING_BYTES = 1024, ORIGIN_BITS = 10, MOST_CANDIDATES = 8 };
static ol_saved *copies_by_origin[1 << ORIGIN_BITS];

// A hash of the address and the layout, or 0 for a small value. It is only a hint, since the
// bytes are compared.
static uint64_t origin_of(const ol_tensor *value) {
  if (ol_nbytes(value) < WORTH_SHARING_BYTES) return 0;
  const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
  uint64_t hash = (uintptr_t)value->data * golden;
  for (int i = 0; i < 2 * value->ndim; i++) hash = (hash + (uint64_t)value->shape[i]) * golden;
  return hash | 1;
}

static ol_saved **copies_of(uint64_t origin) {
  return &copies_by_origin[origin >> (64 - ORIGIN_BITS)];
}

static ol_tensor *retain_last_copy(uint64_t origin) {
  pthread_mutex_lock(&ol_graph_lock);
  const ol_saved *saved = *copies_of(origin);
  for (int tried = 1; saved && saved->origin != origin; tried++)
    saved = tried < MOST_CANDIDATES ? saved->next : NULL;
  ol_tensor *found = saved ? ol_tensor_retain(saved->tensor) : NULL;
  pthread_mutex_unlock(&ol_graph_lock);
  return found;
}

// All of a tensor's memory, as bytes. Steals the reference.
static ol_tensor *whole_block_of(ol_tensor *tensor) {
  const int64_t length = (int64_t)tensor->allocation->block.size, stride = 1;
  const ol_strided bytes = {tensor->allocation->block.data, OL_UINT8, false, 1, &length, &stride};
  ol_tensor *whole = ol_tensor_describe(ol_allocation_retain(tensor->allocation), &bytes, true);
  ol_tensor_decref(tensor);
  return whole;
}

// A snapshot of `value`, which is the last one from `origin` if that still matches. The copy of a
// span is listed through the saved values that lie in it.
static ol_status find_or_copy(const ol_tensor *value, uint64_t origin, bool is_span,
                              const char *reason, ol_tensor **copy) {
  OL_TRY(ol_tensor_pass(value, OL_READ));
  ol_tensor *earlier = origin ? retain_last_copy(origin) : NULL;
  if (earlier && is_span) earlier = whole_block_of(earlier);
  if (earlier && ol_snapshot_matches(earlier, value)) {
    *copy = earlier;
    return OL_OK;
  }
  ol_tensor_release(earlier);
  return ol_snapshot(value, reason, copy);
}

static void list_copy(ol_saved *saved, uint64_t origin) {
  OL_ASSERT_LOCKED(&ol_graph_lock);
  saved->origin = origin;
  link_saved(saved, copies_of(origin));
}

// Under the lock. The caller holds the old allocation, so releasing this view can't free it.
static void replace(ol_saved *saved, ol_tensor *copy, uint64_t origin) {
  unlink_saved(saved);
  ol_tensor_decref(saved->tensor);
  saved->tensor = copy;
  if (origin) list_copy(saved, origin);
}

// Gives the newest saved value, whose view is `value`, a copy of its own.
static ol_status protect_one(ol_allocation *allocation, const ol_tensor *value) {
  ol_tensor *copy = NULL;
  const uint64_t origin = origin_of(value);
  OL_TRY(find_or_copy(value, origin, false, about_to_change, &copy));
  pthread_mutex_lock(&ol_graph_lock);
  ol_saved *saved = allocation->saved_values;
  while (saved && saved->tensor != value) saved = saved->next;
  if (saved) replace(saved, ol_tensor_retain(copy), origin);
  pthread_mutex_unlock(&ol_graph_lock);
  ol_tensor_decref(copy);
  return OL_OK;
}

// The bytes that the saved values reach together, relative to the allocation's start. Returns
// whether copying those is cheaper than copying each value. Under the lock.
static bool span_is_cheaper(const ol_allocation *allocation, ol_reach *span) {
  *span = (ol_reach){INT64_MAX, 0};
  uint64_t separately = 0;
  for (const ol_saved *saved = allocation->saved_values; saved; saved = saved->next) {
    const ol_reach reach = ol_reach_of(saved->tensor);
    const int64_t start = saved->tensor->data - (char *)allocation->block.data;
    *span =
        (ol_reach){OL_MIN(span->low, start + reach.low), OL_MAX(span->high, start + reach.high)};
    separately += (uint64_t)OL_MIN(reach.high - reach.low, ol_nbytes(saved->tensor));
  }
  const bool cheaper = span->high > span->low && (uint64_t)(span->high - span->low) < separately;
  span->low -= span->low % OL_MAX_ITEM_SIZE; // keeps every dtype aligned
  return cheaper;
}

// Moves each saved value that lies within `bytes` to the same position in `copy`. Under the lock.
static ol_status move_all(const ol_tensor *bytes, const ol_tensor *copy, uint64_t origin) {
  for (ol_saved *saved = bytes->allocation->saved_values, *next = NULL; saved; saved = next) {
    next = saved->next;
    ol_strided elements = ol_elements(saved->tensor);
    const ol_reach reach = ol_reach_of(saved->tensor);
    const int64_t start = elements.data - bytes->data;
    if (start + reach.low < 0 || start + reach.high > bytes->size) continue;
    elements.data = copy->data + start;
    ol_tensor *moved = ol_tensor_describe(ol_allocation_retain(copy->allocation), &elements, true);
    if (!moved) return OL_ERROR_MEMORY;
    replace(saved, moved, origin);
  }
  return OL_OK;
}

// One copy for all, so that a weight that was saved at each of many steps is copied once.
static ol_status protect_span(ol_allocation *allocation, ol_reach span) {
  const int64_t length = span.high - span.low;
  const ol_layout layout = {OL_UINT8, 1, &length, .offset = (size_t)span.low};
  ol_tensor *bytes = NULL, *copy = NULL;
  OL_TRY(ol_tensor_wrap(allocation, &layout, &bytes));
  const uint64_t origin = origin_of(bytes);
  ol_status status = find_or_copy(bytes, origin, true, about_to_change, &copy);
  if (status == OL_OK) {
    pthread_mutex_lock(&ol_graph_lock);
    status = move_all(bytes, copy, origin);
    pthread_mutex_unlock(&ol_graph_lock);
  }
  ol_tensor_release(copy);
  ol_tensor_decref(bytes);
  return status;
}

static ol_tensor *retain_newest(const ol_allocation *allocation) {
  pthread_mutex_lock(&ol_graph_lock);
  const ol_saved *saved = allocation->saved_values;
  ol_tensor *value = saved ? ol_tensor_retain(saved->tensor) : NULL;
  pthread_mutex_unlock(&ol_graph_lock);
  return value;
}

static ol_status protect(ol_allocation *allocation) {
  ol_reach span;
  pthread_mutex_lock(&ol_graph_lock);
  const bool together = span_is_cheaper(allocation, &span);
  pthread_mutex_unlock(&ol_graph_lock);
  if (together) OL_TRY(protect_span(allocation, span));
  for (ol_tensor *value = NULL; (value = retain_newest(allocation));) {
    const ol_status status = protect_one(allocation, value);
    ol_tensor_decref(value);
    OL_TRY(status);
  }
  return OL_OK;
}

static bool others_can_write(const ol_allocation *allocation) {
  return ol_allocation_has(allocation, OL_ALLOCATION_BORROWED) ||
         ol_gate_has_outside_writers(allocation);
}

static ol_status save_copy(ol_saved *saved, const ol_tensor *value) {
  const uint64_t origin = origin_of(value);
  OL_TRY(find_or_copy(value, origin, false, exposed, &saved->tensor));
  if (!origin) return OL_OK;
  pthread_mutex_lock(&ol_graph_lock);
  list_copy(saved, origin);
  pthread_mutex_unlock(&ol_graph_lock);
  return OL_OK;
}

ol_status ol_saved_init(ol_saved *saved, const ol_tensor *value) {
  *saved = (ol_saved){0};
  if (!value) return OL_OK;
  ol_allocation *allocation = value->allocation;
  if (others_can_write(allocation) || !value->size) return save_copy(saved, value);
  OL_TRY(ol_tensor_detach(value, &saved->tensor));
  saved->tensor->readonly = true;
  pthread_mutex_lock(&ol_graph_lock);
  if (!allocation->saved_values) allocation->flags |= OL_ALLOCATION_WATCHED;
  link_saved(saved, (ol_saved **)&allocation->saved_values);
  pthread_mutex_unlock(&ol_graph_lock);
  // An export that raced with us counts itself before it looks at the flag that we have just set.
  return others_can_write(allocation) ? protect(allocation) : OL_OK;
}

void ol_saved_release(ol_saved *saved) {
  pthread_mutex_lock(&ol_graph_lock);
  if (saved->link) unlink_saved(saved);
  ol_tensor *tensor = saved->tensor;
  pthread_mutex_unlock(&ol_graph_lock);
  ol_tensor_release(tensor);
}

OL_AT_LOAD void install(void) {
  static ol_fork_handler handler = {.mutex = &ol_graph_lock};
  ol_fork_register(OL_FORK_GRAPH, &handler);
  ol_protect_saved_values = protect;
}
