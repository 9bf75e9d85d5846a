#include "memory/allocators/fault_injection.h"

#include "memory/allocators/decorator.h"
#include "memory/os/fork.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct injecting_allocator {
  ol_decorator decorator;
  ol_injector injector;
} injecting_allocator;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards every injector
static ol_list attached;
static _Atomic int attached_count;

// Counts a request. Returns its number if it is to fail, and otherwise 0.
static uint64_t count_request(ol_injector *self, size_t size, ol_caller caller) {
  OL_ASSERT_LOCKED(&lock);
  if (++self->seen < self->nth || self->injected >= self->count) return 0;
  self->injected++;
  self->size = size;
  self->caller = caller;
  return self->seen;
}

static void set_attached(ol_injector *self, bool is_attached) {
  OL_ASSERT_LOCKED(&lock);
  if (self->is_attached == is_attached) return;
  self->is_attached = is_attached;
  if (is_attached)
    ol_list_push(&attached, &self->link);
  else
    ol_list_remove(&attached, &self->link);
  attached_count += is_attached ? 1 : -1;
  ol_observing += is_attached ? 1 : -1;
}

void ol_injector_attach(ol_injector *injector, bool is_attached) {
  pthread_mutex_lock(&lock);
  set_attached(injector, is_attached);
  pthread_mutex_unlock(&lock);
}

ol_status ol_injectors_admit(ol_place place, size_t size) {
  if (!attached_count) return OL_OK;
  const ol_caller caller = ol_hooks.find_caller();
  uint64_t failed = 0;
  pthread_mutex_lock(&lock);
  for (ol_link *link = attached.first; link; link = link->next) {
    ol_injector *self = (ol_injector *)link;
    if (!self->is_everywhere && !ol_place_equal(self->place, place)) continue;
    const uint64_t number = count_request(self, size, caller);
    if (number) failed = number;
  }
  pthread_mutex_unlock(&lock);
  if (!failed) return OL_OK;
  return ol_fail(OL_ERROR_MEMORY,
                 "can't allocate %zu bytes on %s: fault injection failed request %" PRIu64, size,
                 ol_place_name(place), failed);
}

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  injecting_allocator *self = (injecting_allocator *)allocator;
  pthread_mutex_lock(&lock);
  const uint64_t failed = count_request(&self->injector, request->size, (ol_caller){0});
  pthread_mutex_unlock(&lock);
  if (!failed) return ol_allocate(self->decorator.beneath, request, block);
  return ol_fail(OL_ERROR_MEMORY, "fault injection failed request %" PRIu64 ", for %zu bytes",
                 failed, request->size);
}

static void destroy(ol_allocator *self) { free(self); }

static const ol_allocator_ops ops = {.name = "fault injection",
                                     .allocate = allocate,
                                     .free = ol_decorator_free,
                                     .trim = ol_decorator_trim,
                                     .destroy = destroy,
                                     .zero = ol_decorator_zero};

ol_status ol_faults_create(ol_allocator *beneath, ol_allocator **faults) {
  return ol_decorator_create(&ops, beneath, sizeof(injecting_allocator), faults);
}

ol_status ol_faults_arm(ol_allocator *faults, uint64_t nth, uint64_t count) {
  OL_TRY(ol_decorator_check(faults, &ops));
  if (count && !nth) return ol_fail(OL_ERROR_VALUE, "requests are counted from 1, not from 0");
  pthread_mutex_lock(&lock);
  ((injecting_allocator *)faults)->injector = (ol_injector){.nth = nth, .count = count};
  pthread_mutex_unlock(&lock);
  return OL_OK;
}

ol_status ol_faults_injected(ol_allocator *faults, uint64_t *count) {
  OL_TRY(ol_decorator_check(faults, &ops));
  pthread_mutex_lock(&lock);
  *count = ((injecting_allocator *)faults)->injector.injected;
  pthread_mutex_unlock(&lock);
  return OL_OK;
}

// Otherwise one request would fail in each process.
static void detach_all_in_child(void) {
  while (attached.first) set_attached((ol_injector *)attached.first, false);
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock, .child = detach_all_in_child};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
