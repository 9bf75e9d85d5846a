// The values that a join or a batch is made of.
#pragma once

#include "imperative/engine/checker.h"
#include "imperative/tensor/tensor.h"

// The caller keeps the memory valid. It may be unaligned or byte-swapped.
typedef struct ol_sources {
  int64_t count;
  const ol_strided *layouts;
  const int64_t *offsets; // if not NULL, source i is `layouts[0]`, moved by `offsets[i]` bytes
  // Says where each lies, and passes the gate for it. It or an entry is NULL for host memory that
  // onloan doesn't track.
  const ol_tensor *const *tensors;
} ol_sources;

static inline int64_t ol_layout_count(const ol_sources *self) {
  return self->offsets ? 1 : self->count;
}

static inline ol_strided ol_source_at(const ol_sources *self, int64_t index) {
  if (!self->offsets) return self->layouts[index];
  ol_strided source = self->layouts[0];
  source.data = (char *)((uintptr_t)source.data + (uintptr_t)self->offsets[index]);
  return source;
}

static inline ol_place ol_source_place(const ol_sources *self, int64_t index) {
  const ol_tensor *tensor = self->tensors ? self->tensors[index] : NULL;
  return tensor ? tensor->allocation->place : ol_cpu_place();
}

// The first source that isn't on a host place, or -1.
static inline int64_t ol_find_device_source(const ol_sources *self) {
  for (int64_t i = 0; self->tensors && i < self->count; i++)
    if (!ol_place_is_host(ol_source_place(self, i))) return i;
  return -1;
}

static inline bool ol_sources_need_check(const ol_sources *self, const ol_rules *rules) {
  for (int64_t i = 0; i < ol_layout_count(self); i++)
    if (ol_needs_check(rules, self->layouts[i].dtype)) return true;
  return false;
}

// Call it after allocating the result, since a finalizer there could queue work on a source.
static inline OL_CHECKED ol_status ol_sources_pass(const ol_sources *self) {
  for (int64_t i = 0; self->tensors && i < self->count; i++)
    if (self->tensors[i]) OL_TRY(ol_tensor_pass(self->tensors[i], OL_READ));
  return OL_OK;
}

// For a public call, which `name` says. After success, end with ol_sources_destroy.
static inline OL_CHECKED ol_status ol_sources_of(const char *name, int64_t count,
                                                 const ol_tensor *const *tensors,
                                                 ol_sources *self) {
  if (count < 1 || !tensors) return ol_fail(OL_ERROR_VALUE, "%s needs at least one value", name);
  for (int64_t i = 0; i < count; i++)
    if (!tensors[i]) return ol_fail(OL_ERROR_VALUE, "%s: value %lld is NULL", name, (long long)i);
  ol_strided *layouts = ol_object_allocate((size_t)count * sizeof *layouts);
  if (!layouts) return OL_ERROR_MEMORY;
  for (int64_t i = 0; i < count; i++) layouts[i] = ol_elements(tensors[i]);
  *self = (ol_sources){count, layouts, NULL, tensors};
  return OL_OK;
}

static inline void ol_sources_destroy(const ol_sources *self) {
  ol_object_free((void *)self->layouts, (size_t)self->count * sizeof(ol_strided));
}
