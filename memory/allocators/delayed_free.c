// Freed blocks join a list. An allocation sets a fence behind all the device's work, and a later
// one that finds it passed releases the blocks that were in the list by then. Only when the list
// grows too heavy does an allocation wait, which without fences is the only way.
#include "memory/allocators/delayed_free.h"

#include "memory/allocators/counting.h"
#include "memory/core/device.h"
#include "memory/core/object_cache.h"
#include "memory/core/statistics.h"
#include "memory/os/fork.h"

enum {
  LEAST_WEIGHT = 4 << 10, // of a block, so that tiny ones add up too
  FENCE_WEIGHT = 4 << 20, // less doesn't repay a fence
  // An allocation waits once the list holds both this much, and so many blocks like the one wanted.
  CROWDED_WEIGHT = 1 << 30,
  CROWDED_WEIGHT_WITHOUT_FENCES = 64 << 20,
  CROWDED_BLOCKS = 4,
};

typedef struct held_block {
  ol_block block;
  uint64_t position; // the weight of all that joined the list up to and including it
  struct held_block *next;
} held_block;

typedef struct delayed_free {
  ol_decorator decorator;
  ol_place place;
  held_block *oldest, *newest;      // under the lock
  _Atomic uint64_t freed, released; // positions; they change under the lock
  atomic_flag is_polling;           // whoever sets it owns what follows
  uint64_t fenced;                  // the position that the fence covers; 0 if there is none
  void *fence;
} delayed_free;

static delayed_free of_places[OL_PLACE_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t weight_held(const delayed_free *self) {
  const uint64_t released = self->released; // first, so that the difference can't be negative
  return self->freed - released;
}

static held_block *take_oldest(delayed_free *self, uint64_t position) {
  pthread_mutex_lock(&lock);
  held_block *held = self->oldest && self->oldest->position <= position ? self->oldest : NULL;
  if (held) {
    self->oldest = held->next;
    self->released = held->position;
  }
  pthread_mutex_unlock(&lock);
  return held;
}

static void release_up_to(delayed_free *self, uint64_t position) {
  for (held_block *held = take_oldest(self, position); held; held = take_oldest(self, position)) {
    ol_free(self->decorator.beneath, &held->block);
    ol_object_free(held, sizeof *held);
  }
}

static ol_status release_all(delayed_free *self, bool interruptible) {
  const uint64_t position = self->freed;
  if (!weight_held(self)) return OL_OK;
  OL_TRY(ol_device_wait(self->place, interruptible));
  release_up_to(self, position);
  return OL_OK;
}

// Releases what the last fence covered if it has been passed, and sets the next one. Never waits.
static ol_status advance(delayed_free *self, const ol_device *device) {
  if (self->fenced) {
    bool is_passed = false;
    OL_TRY(device->poll_fence(device->context, self->fence, &is_passed));
    if (!is_passed) return OL_OK;
    device->destroy_fence(device->context, self->fence);
    release_up_to(self, self->fenced);
    self->fenced = 0;
  }
  if (weight_held(self) < FENCE_WEIGHT) return OL_OK;
  const uint64_t position = self->freed;
  OL_TRY(device->create_fence(device->context, self->place, &self->fence));
  self->fenced = position;
  return OL_OK;
}

static bool would_pass_limit(ol_place place, size_t size) {
  const size_t limit = ol_place_account(place)->limit;
  return size > limit || (size_t)ol_reserved[ol_place_index(place)].value > limit - size;
}

// If a fence fails, as in a graph capture, the blocks stay held and the allocation goes on. A
// lasting fault shows in the wait that then comes.
static __attribute__((noinline)) ol_status reclaim(delayed_free *self, const ol_request *request) {
  const ol_device *device = ol_device_of(self->place);
  if (device->create_fence && weight_held(self) >= FENCE_WEIGHT &&
      !atomic_flag_test_and_set(&self->is_polling)) {
    void *token = ol_hooks.enter_wait();
    (void)advance(self, device);
    atomic_flag_clear(&self->is_polling);
    ol_hooks.leave_wait(token);
  }
  const uint64_t weight = weight_held(self);
  const uint64_t most = device->create_fence ? CROWDED_WEIGHT : CROWDED_WEIGHT_WITHOUT_FENCES;
  const bool is_crowded = weight > most && weight / CROWDED_BLOCKS >= request->size;
  if (!is_crowded && !would_pass_limit(self->place, request->size)) return OL_OK;
  return release_all(self, !request->no_finalizers);
}

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  delayed_free *self = (delayed_free *)allocator;
  if (OL_UNLIKELY(weight_held(self))) OL_TRY(reclaim(self, request));
  const ol_status status = ol_allocate(self->decorator.beneath, request, block);
  if (OL_LIKELY(status != OL_ERROR_MEMORY) || !weight_held(self)) return status;
  OL_TRY(release_all(self, !request->no_finalizers));
  return ol_allocate(self->decorator.beneath, request, block);
}

// With no memory for the entry the block leaks, since this may be no place to call the device.
static __attribute__((noinline)) void hold(delayed_free *self, const ol_block *block) {
  held_block *held = ol_object_allocate(sizeof *held);
  if (!held) return;
  pthread_mutex_lock(&lock);
  *held = (held_block){*block, self->freed + OL_MAX(block->size, LEAST_WEIGHT)};
  self->freed = held->position;
  *(self->oldest ? &self->newest->next : &self->oldest) = held;
  self->newest = held;
  pthread_mutex_unlock(&lock);
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  if (ol_idle_block && ol_idle_block == block->data)
    ol_decorator_free(allocator, block);
  else
    hold((delayed_free *)allocator, block);
}

// If the wait fails the blocks stay, since the device may still be using them.
static void trim(ol_allocator *allocator) {
  release_all((delayed_free *)allocator, false);
  ol_decorator_trim(allocator);
}

ol_allocator *ol_delayed_free_of(ol_place place, ol_allocator *pool) {
  static const ol_allocator_ops ops = {.name = "delayed free",
                                       .allocate = allocate,
                                       .free = free_block,
                                       .trim = trim,
                                       .zero = ol_decorator_zero};
  delayed_free *self = &of_places[ol_place_index(place)];
  self->decorator = (ol_decorator){{&ops}, pool};
  self->place = place;
  return &self->decorator.allocator;
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock};
  ol_fork_register(OL_FORK_SOURCES, &handler);
}
