#include "memory/cuda/quarantine.h"

#include "memory/allocators/counting.h"
#include "memory/core/object_cache.h"
#include "memory/core/statistics.h"
#include "memory/cuda/fence.h"
#include "memory/os/fork.h"

enum {
  LEAST_WEIGHT = 4 << 10,   // of a block, so that tiny ones add up too
  FENCE_WEIGHT = 256 << 10, // less doesn't repay the microseconds that a fence costs
  // A host that runs ahead of the device must wait once it holds both this much, and so many
  // blocks like the one that it wants.
  CROWDED_WEIGHT = 1 << 30,
  CROWDED_BLOCKS = 4,
};

typedef struct held_block {
  ol_block block;
  uint64_t position; // the weight of all that was freed up to and including it
  struct held_block *next;
} held_block;

typedef struct quarantine {
  ol_decorator decorator;
  ol_place place;
  held_block *oldest, *newest;      // under the lock
  _Atomic uint64_t freed, released; // positions; they change under the lock
  atomic_flag is_polling;           // whoever sets it owns what follows
  ol_fence fence;
  uint64_t fenced; // the position that the fence covers; 0 if there is none
} quarantine;

static quarantine quarantines[OL_PLACE_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// Passes unseen through whatever decorators the user has stacked above.
static OL_THREAD_LOCAL const void *idle_block;

void ol_free_idle(ol_allocator *allocator, const ol_block *block) {
  idle_block = block->data;
  ol_free(allocator, block);
  idle_block = NULL;
}

static uint64_t weight_held(const quarantine *self) {
  const uint64_t released = self->released; // first, so that the difference can't be negative
  return self->freed - released;
}

static held_block *take_oldest(quarantine *self, uint64_t position) {
  pthread_mutex_lock(&lock);
  held_block *held = self->oldest && self->oldest->position <= position ? self->oldest : NULL;
  if (held) {
    self->oldest = held->next;
    self->released = held->position;
  }
  pthread_mutex_unlock(&lock);
  return held;
}

static void release_up_to(quarantine *self, uint64_t position) {
  for (held_block *held = take_oldest(self, position); held; held = take_oldest(self, position)) {
    ol_free(self->decorator.beneath, &held->block);
    ol_object_free(held, sizeof *held);
  }
}

static ol_status drain(quarantine *self, bool interruptible) {
  const uint64_t position = self->freed;
  OL_TRY(ol_fence_wait(self->place, interruptible));
  release_up_to(self, position);
  return OL_OK;
}

// Releases what the last fence covered if it has been passed, and sets the next one. Never waits.
static ol_status advance(quarantine *self) {
  if (self->fenced) {
    bool is_passed = false;
    OL_TRY(ol_fence_poll(&self->fence, &is_passed));
    if (!is_passed) return OL_OK;
    release_up_to(self, self->fenced);
    self->fenced = 0;
  }
  if (weight_held(self) < FENCE_WEIGHT) return OL_OK;
  const uint64_t position = self->freed;
  OL_TRY(ol_fence_create(self->place, &self->fence));
  self->fenced = position;
  return OL_OK;
}

static bool is_crowded(const quarantine *self, size_t size) {
  const uint64_t held = weight_held(self);
  const size_t limit = ol_place_account(self->place)->limit;
  const size_t reserved = (size_t)ol_reserved[ol_place_index(self->place)].value;
  if (held && (size > limit || reserved > limit - size)) return true;
  return held > CROWDED_WEIGHT && held / CROWDED_BLOCKS >= size;
}

static __attribute__((noinline)) ol_status reclaim(quarantine *self, const ol_request *request) {
  if (!atomic_flag_test_and_set(&self->is_polling)) {
    const ol_status status = advance(self);
    atomic_flag_clear(&self->is_polling);
    OL_TRY(status);
  }
  return is_crowded(self, request->size) ? drain(self, !request->no_finalizers) : OL_OK;
}

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  quarantine *self = (quarantine *)allocator;
  if (OL_UNLIKELY(weight_held(self) >= FENCE_WEIGHT)) OL_TRY(reclaim(self, request));
  const ol_status status = ol_allocate(self->decorator.beneath, request, block);
  if (OL_LIKELY(status != OL_ERROR_MEMORY) || !weight_held(self)) return status;
  OL_TRY(drain(self, !request->no_finalizers));
  return ol_allocate(self->decorator.beneath, request, block);
}

static __attribute__((noinline)) void hold(quarantine *self, const ol_block *block) {
  held_block *held = ol_object_allocate(sizeof *held);
  if (!held) {
    if (ol_fence_wait(self->place, false) == OL_OK) ol_free(self->decorator.beneath, block);
    return;
  }
  pthread_mutex_lock(&lock);
  *held = (held_block){*block, self->freed + OL_MAX(block->size, LEAST_WEIGHT)};
  self->freed = held->position;
  *(self->oldest ? &self->newest->next : &self->oldest) = held;
  self->newest = held;
  pthread_mutex_unlock(&lock);
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  if (block->data == idle_block)
    ol_decorator_free(allocator, block);
  else
    hold((quarantine *)allocator, block);
}

// If the wait fails the blocks stay, since the device may still be using them.
static void trim(ol_allocator *allocator) {
  if (weight_held((quarantine *)allocator)) drain((quarantine *)allocator, false);
  ol_decorator_trim(allocator);
}

ol_allocator *ol_quarantine_of(ol_place place, ol_allocator *pool) {
  static const ol_allocator_ops ops = {.name = "quarantine",
                                       .allocate = allocate,
                                       .free = free_block,
                                       .trim = trim,
                                       .zero = ol_decorator_zero};
  quarantine *self = &quarantines[ol_place_index(place)];
  self->decorator = (ol_decorator){{&ops}, pool};
  self->place = place;
  return &self->decorator.allocator;
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock};
  ol_fork_register(OL_FORK_SOURCES, &handler);
}
