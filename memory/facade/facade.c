// Maps each place to its chain, which is built on first use:
//
//   limit and statistics -> debug, if ONLOAN_DEBUG is set -> pool -> source
//
// SharedPlace has no pool, and only CPUPlace has a debug allocator. Places with a device delay
// their frees instead.
#include "memory/facade/facade.h"

#include "memory/allocators/counting.h"
#include "memory/allocators/debug.h"
#include "memory/allocators/delayed_free.h"
#include "memory/allocators/pool/pool.h"
#include "memory/core/allocation.h"
#include "memory/core/source.h"
#include "memory/core/statistics.h"
#include "memory/os/fork.h"
#include "memory/os/pages.h"

#include <stdlib.h>
#include <string.h>

enum { DEVICE_ALIGNMENT = 256, DEVICE_CACHE_SIZE = 1 << 30 };

// Chains live for ever, since blocks go back through the chain that gave them.
typedef struct chain {
  ol_counting top;
  struct chain *next;
} chain;

typedef struct place_state {
  chain *_Atomic current; // NULL until the place is first used
  chain standard;         // followed by those of installed allocators
  ol_allocator *pool;
  ol_allocator *installed;      // or NULL; under the lock
  ol_place_decorator *decorate; // likewise
} place_state;

static place_state places[OL_PLACE_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static ol_allocator *base_of(const chain *self) { return self->top.decorator.beneath; }

static ol_status find_source(ol_place place, ol_allocator **source) {
  OL_TRY(ol_place_check(place));
  if (place.kind == OL_PLACE_SHARED) return ol_shared_source(source);
  if (ol_place_has_device(place)) return ol_device_open(place, source);
  *source = ol_system_allocator();
  return OL_OK;
}

static void count_reserved(void *context, int64_t change) {
  const int index = (int)((place_state *)context - places);
  ol_gauge_add(&ol_reserved[index], change);
  ol_observe(change > 0 ? OL_EVENT_RESERVE : OL_EVENT_UNRESERVE, ol_place_at(index), context,
             (size_t)llabs(change), NULL);
}

static ol_status create_pool(ol_place place, ol_allocator *source, place_state *state) {
  ol_pool_options options = {
      .memory = OL_MEMORY_PAGEABLE, .on_reserve = count_reserved, .context = state};
  if (place.kind != OL_PLACE_CPU) {
    options.memory = ol_place_is_host(place) ? OL_MEMORY_HOST : OL_MEMORY_DEVICE;
    options.alignment = DEVICE_ALIGNMENT;
    options.cache_size = DEVICE_CACHE_SIZE;
  }
  OL_TRY(ol_pool_create(source, &options, &state->pool));
  ol_pool_set_ceiling(state->pool, ol_place_account(place)->limit);
  return OL_OK;
}

static bool wants_debug(ol_place place) {
  const char *setting = getenv("ONLOAN_DEBUG");
  return place.kind == OL_PLACE_CPU && setting && *setting && strcmp(setting, "0") != 0;
}

static ol_status build_chain(ol_place place, ol_allocator *source, place_state *state) {
  OL_ASSERT_LOCKED(&lock);
  ol_place_account(place)->place = place; // a registered one wasn't known when accounts opened
  if (place.kind != OL_PLACE_SHARED && !state->pool) OL_TRY(create_pool(place, source, state));
  ol_allocator *base = state->pool ? state->pool : source;
  if (ol_place_has_device(place)) base = ol_delayed_free_of(place, base);
  if (wants_debug(place))
    OL_TRY(
        ol_debug_create_for_place(base, &(ol_guard_options){.memory = OL_MEMORY_PAGEABLE}, &base));
  state->standard.top =
      (base == state->pool ? ol_fast_path_of : ol_limit_of)(ol_place_account(place), base);
  state->current = &state->standard;
  return OL_OK;
}

static __attribute__((noinline)) ol_status open_place(ol_place place, place_state **state) {
  ol_allocator *source = NULL;
  OL_TRY(find_source(place, &source));
  *state = &places[ol_place_index(place)];
  if ((*state)->current) return OL_OK;
  pthread_mutex_lock(&lock);
  const ol_status status = (*state)->current ? OL_OK : build_chain(place, source, *state);
  pthread_mutex_unlock(&lock);
  return status;
}

ol_status ol_place_register(const ol_device *device, ol_place *place) {
  pthread_mutex_lock(&lock);
  const ol_status status = ol_place_add_kind(device, place);
  pthread_mutex_unlock(&lock);
  return status;
}

ol_status ol_place_allocator(ol_place place, ol_allocator **allocator) {
  chain *current = ol_load_acquire(&places[OL_PLACE_CPU].current);
  if (OL_UNLIKELY(!current || !ol_place_equal(place, ol_cpu_place()))) {
    place_state *state = NULL;
    OL_TRY(open_place(place, &state));
    current = state->current;
  }
  *allocator = &current->top.decorator.allocator;
  return OL_OK;
}

ol_status ol_allocation_create(ol_place place, const ol_request *request,
                               ol_allocation **allocation) {
  if (OL_UNLIKELY(!request))
    return ol_fail(OL_ERROR_VALUE, "an allocation needs a request, not NULL");
  ol_allocator *allocator = NULL;
  OL_TRY(ol_place_allocator(place, &allocator));
  ol_allocation *created = ol_allocation_adopt(allocator, place, (ol_block){0}, 0);
  if (OL_UNLIKELY(!created)) return OL_ERROR_MEMORY;
  // In place, since a wide copy of a block that was just written field by field stalls.
  const ol_status status = ol_allocate(allocator, request, &created->block);
  if (OL_UNLIKELY(status != OL_OK)) {
    ol_object_free(created, sizeof *created);
    return status;
  }
  if (ol_hooks.trace && ol_place_is_host(place) && OL_UNLIKELY(ol_hooks.trace(&created->block)))
    created->flags |= OL_ALLOCATION_TRACED;
  *allocation = created;
  return OL_OK;
}

ol_status ol_place_default(ol_place place, ol_allocator **allocator) {
  place_state *state = NULL;
  OL_TRY(open_place(place, &state));
  *allocator = base_of(&state->standard);
  return OL_OK;
}

static ol_status switch_chain(ol_place place, place_state *state, ol_allocator *installed,
                              ol_place_decorator *decorate) {
  OL_ASSERT_LOCKED(&lock);
  ol_allocator *base = installed ? installed : base_of(&state->standard);
  if (decorate) OL_TRY(decorate(base, base == base_of(&state->standard), &base));
  chain *found = &state->standard;
  while (found && base_of(found) != base) found = found->next;
  if (!found) {
    found = malloc(sizeof *found);
    if (!found) return ol_fail(OL_ERROR_MEMORY, "out of memory for a chain of allocators");
    *found = (chain){ol_limit_of(ol_place_account(place), base), state->standard.next};
    state->standard.next = found;
  }
  state->installed = installed;
  state->decorate = decorate;
  state->current = found;
  return OL_OK;
}

ol_status ol_place_install(ol_place place, ol_allocator *allocator) {
  place_state *state = NULL;
  OL_TRY(open_place(place, &state));
  pthread_mutex_lock(&lock);
  const ol_status status = switch_chain(place, state, allocator, state->decorate);
  pthread_mutex_unlock(&lock);
  return status;
}

ol_status ol_place_decorate(ol_place place, ol_place_decorator *decorate) {
  place_state *state = NULL;
  OL_TRY(open_place(place, &state));
  pthread_mutex_lock(&lock);
  const ol_status status = switch_chain(place, state, state->installed, decorate);
  pthread_mutex_unlock(&lock);
  return status;
}

ol_status ol_place_set_limit(ol_place place, size_t bytes) {
  place_state *state = NULL;
  OL_TRY(open_place(place, &state));
  ol_account *account = ol_place_account(place);
  account->limit = bytes;
  // Of two threads that race here, the later one must leave the ceiling at the limit.
  do {
    bytes = account->limit;
    if (state->pool) ol_pool_set_ceiling(state->pool, bytes);
  } while (bytes != account->limit);
  return OL_OK;
}

static void empty_cache(ol_place place) {
  place_state *state = &places[ol_place_index(place)];
  const chain *current = state->current;
  ol_allocator *source = NULL;
  // A forked child can't use its parent's devices, not even to free their memory.
  if (!current || find_source(place, &source) != OL_OK) return;
  ol_allocator_trim(base_of(current));
  if (current != &state->standard) ol_allocator_trim(base_of(&state->standard));
}

// Tensors, graph nodes and borrows of every place live on the C library's heap.
static void trim_heap(void) {
  ol_free_cached_objects();
  ol_trim_heap();
}

ol_status ol_place_empty_cache(ol_place place) {
  OL_TRY(ol_place_check(place));
  empty_cache(place);
  if (place.kind == OL_PLACE_CPU) trim_heap();
  return OL_OK;
}

void ol_empty_caches(void) {
  for (int index = 0; index < OL_PLACE_COUNT; index++) empty_cache(ol_place_at(index));
  trim_heap();
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock};
  ol_fork_register(OL_FORK_FACADE, &handler);
}
