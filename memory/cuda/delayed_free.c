// A block that was only given to tracked streams waits for a fence behind all of those, which later
// allocations poll. Any other must wait for the whole device. No fence can cover that without
// invalidating graph captures, so such blocks collect until draining the device is worth the stall.
#include "memory/cuda/delayed_free.h"

#include "memory/allocators/counting.h"
#include "memory/core/object_cache.h"
#include "memory/core/statistics.h"
#include "memory/cuda/fence.h"
#include "memory/os/fork.h"

enum {
  LEAST_WEIGHT = 4 << 10,   // of a block, so that tiny ones add up too
  FENCE_WEIGHT = 256 << 10, // for each stream; less doesn't repay the microseconds that one costs
  // An allocation waits once a list holds both this much, and so many blocks like the one wanted.
  CROWDED_TRACKED_WEIGHT = 1 << 30,
  CROWDED_UNTRACKED_WEIGHT = 64 << 20,
  CROWDED_BLOCKS = 4,
};

typedef struct held_block {
  ol_block block;
  uint64_t position; // the weight of all that joined the list up to and including it
  struct held_block *next;
} held_block;

typedef struct held_list {
  held_block *oldest, *newest;      // under the lock
  _Atomic uint64_t freed, released; // positions; they change under the lock
} held_list;

typedef struct delayed_free {
  ol_decorator decorator;
  ol_place place;
  held_list tracked, untracked;
  atomic_flag is_polling; // whoever sets it owns what follows
  uint64_t fenced;        // the position in `tracked` that the fence covers; 0 if there is none
  ol_fence fence;
} delayed_free;

static delayed_free of_places[OL_PLACE_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct block_streams {
  const void *data;
  uint64_t streams;
} block_streams;

// Passes unseen through whatever decorators the user has stacked above.
static OL_THREAD_LOCAL const block_streams *being_freed;

void ol_free_after(ol_allocator *allocator, const ol_block *block, uint64_t streams) {
  const block_streams known = {block->data, streams};
  being_freed = &known;
  ol_free(allocator, block);
  being_freed = NULL;
}

static uint64_t weight_of(const held_list *list) {
  const uint64_t released = list->released; // first, so that the difference can't be negative
  return list->freed - released;
}

static uint64_t weight_held(const delayed_free *self) {
  return weight_of(&self->tracked) + weight_of(&self->untracked);
}

static held_block *take_oldest(held_list *list, uint64_t position) {
  pthread_mutex_lock(&lock);
  held_block *held = list->oldest && list->oldest->position <= position ? list->oldest : NULL;
  if (held) {
    list->oldest = held->next;
    list->released = held->position;
  }
  pthread_mutex_unlock(&lock);
  return held;
}

static void release_up_to(const delayed_free *self, held_list *list, uint64_t position) {
  for (held_block *held = take_oldest(list, position); held; held = take_oldest(list, position)) {
    ol_free(self->decorator.beneath, &held->block);
    ol_object_free(held, sizeof *held);
  }
}

// Any device may be using pinned memory.
static ol_status drain_devices(ol_place place) {
  if (place.kind == OL_PLACE_CUDA) return ol_drain_device(place.device);
  int count = 0;
  OL_TRY(ol_cuda_count_devices(&count));
  for (int device = 0; device < count; device++)
    if (ol_cuda_is_active(device)) OL_TRY(ol_drain_device(device));
  return OL_OK;
}

static ol_status release_tracked(delayed_free *self, bool interruptible) {
  const uint64_t position = self->tracked.freed;
  if (!weight_of(&self->tracked)) return OL_OK;
  OL_TRY(ol_fence_wait(self->place.device, OL_TRACKED_STREAMS, interruptible));
  release_up_to(self, &self->tracked, position);
  return OL_OK;
}

static ol_status release_all(delayed_free *self, bool interruptible) {
  if (!weight_of(&self->untracked)) return release_tracked(self, interruptible);
  const uint64_t tracked = self->tracked.freed, untracked = self->untracked.freed;
  OL_TRY(drain_devices(self->place));
  release_up_to(self, &self->tracked, tracked);
  release_up_to(self, &self->untracked, untracked);
  return OL_OK;
}

// Releases what the last fence covered if it has been passed, and sets the next one. Never waits.
static ol_status advance(delayed_free *self) {
  if (self->fenced) {
    bool is_passed = false;
    OL_TRY(ol_fence_poll(&self->fence, &is_passed));
    if (!is_passed) return OL_OK;
    release_up_to(self, &self->tracked, self->fenced);
    self->fenced = 0;
  }
  const int device = self->place.device;
  if (weight_of(&self->tracked) / FENCE_WEIGHT < (uint64_t)ol_count_tracked_streams(device))
    return OL_OK;
  const uint64_t position = self->tracked.freed;
  OL_TRY(ol_fence_create(device, OL_TRACKED_STREAMS, &self->fence));
  if (!self->fence.is_partial) self->fenced = position;
  return OL_OK;
}

static bool is_crowded(const held_list *list, uint64_t most, size_t size) {
  const uint64_t weight = weight_of(list);
  return weight > most && weight / CROWDED_BLOCKS >= size;
}

static bool would_pass_limit(ol_place place, size_t size) {
  const size_t limit = ol_place_account(place)->limit;
  return size > limit || (size_t)ol_reserved[ol_place_index(place)].value > limit - size;
}

static __attribute__((noinline)) ol_status reclaim(delayed_free *self, const ol_request *request) {
  if (!atomic_flag_test_and_set(&self->is_polling)) {
    const ol_status status = advance(self);
    atomic_flag_clear(&self->is_polling);
    OL_TRY(status);
  }
  if (would_pass_limit(self->place, request->size) ||
      is_crowded(&self->untracked, CROWDED_UNTRACKED_WEIGHT, request->size))
    return release_all(self, !request->no_finalizers);
  if (is_crowded(&self->tracked, CROWDED_TRACKED_WEIGHT, request->size))
    return release_tracked(self, !request->no_finalizers);
  return OL_OK;
}

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  delayed_free *self = (delayed_free *)allocator;
  if (OL_UNLIKELY(weight_held(self) >= FENCE_WEIGHT)) OL_TRY(reclaim(self, request));
  const ol_status status = ol_allocate(self->decorator.beneath, request, block);
  if (OL_LIKELY(status != OL_ERROR_MEMORY) || !weight_held(self)) return status;
  OL_TRY(release_all(self, !request->no_finalizers));
  return ol_allocate(self->decorator.beneath, request, block);
}

static __attribute__((noinline)) void hold(const delayed_free *self, held_list *list,
                                           const ol_block *block) {
  held_block *held = ol_object_allocate(sizeof *held);
  if (!held) {
    if (drain_devices(self->place) == OL_OK) ol_free(self->decorator.beneath, block);
    return;
  }
  pthread_mutex_lock(&lock);
  *held = (held_block){*block, list->freed + OL_MAX(block->size, LEAST_WEIGHT)};
  list->freed = held->position;
  *(list->oldest ? &list->newest->next : &list->oldest) = held;
  list->newest = held;
  pthread_mutex_unlock(&lock);
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  delayed_free *self = (delayed_free *)allocator;
  const uint64_t streams =
      being_freed && being_freed->data == block->data ? being_freed->streams : OL_UNKNOWN_STREAM;
  if (!streams)
    ol_decorator_free(allocator, block);
  else
    hold(self, streams & OL_UNKNOWN_STREAM ? &self->untracked : &self->tracked, block);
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
