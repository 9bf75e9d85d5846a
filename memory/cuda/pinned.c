// Pins ordinary pages instead of taking the driver's, which a forked child would share with its
// parent: so a pinned array survives a fork as any other does.
#include "memory/cuda/pinned.h"

#include "memory/allocators/decorator.h"
#include "memory/core/source.h"
#include "memory/cuda/driver.h"
#include "memory/os/fork.h"
#include "memory/os/pages.h"
#include "memory/util/interval_tree.h"

#include <stdlib.h>

typedef struct pinned_region {
  ol_interval range;
  ol_block pages;
} pinned_region;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ol_interval *regions; // under the lock
static _Atomic size_t region_count;
static _Atomic int home = -1; // the device in whose context pages are pinned

bool ol_pinned_source_holds(const void *address) {
  if (!ol_load_relaxed(&region_count)) return false;
  pthread_mutex_lock(&lock);
  const bool found = ol_intervals_at(regions, address) != NULL;
  pthread_mutex_unlock(&lock);
  return found;
}

static ol_status pin(const ol_block *region) {
  ol_cuda_scope scope;
  OL_TRY(ol_cuda_enter(home, &scope));
  const ol_cu_result result =
      ol_cu.cuMemHostRegister(region->data, region->size, OL_CU_MEMHOSTREGISTER_PORTABLE);
  ol_cuda_leave(&scope);
  return ol_cuda_check(result, "pin memory");
}

static ol_status create_region(const ol_request *request, ol_block *region) {
  OL_TRY(ol_request_check(request));
  const size_t page = ol_page_size();
  const ol_request whole_pages = {.size = ol_round_up(OL_MAX(request->size, 1), page),
                                  .alignment = OL_MAX(request->alignment, page),
                                  .zeroed = request->zeroed};
  OL_TRY(ol_allocate(ol_system_allocator(), &whole_pages, region));
  const ol_status status = pin(region);
  if (status != OL_OK) ol_free(ol_system_allocator(), region);
  return status;
}

static ol_status allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  (void)self;
  pinned_region *region = malloc(sizeof *region);
  const ol_status status = region ? create_region(request, &region->pages)
                                  : ol_fail(OL_ERROR_MEMORY, "out of memory for a pinned block");
  if (status != OL_OK) {
    free(region);
    return status;
  }
  const uintptr_t start = (uintptr_t)region->pages.data;
  region->range = (ol_interval){start, start + region->pages.size};
  pthread_mutex_lock(&lock);
  ol_intervals_add(&regions, &region->range);
  region_count++;
  pthread_mutex_unlock(&lock);
  *block = (ol_block){region->pages.data, request->size, region};
  return OL_OK;
}

// Pages that are still registered must keep their address, so they leak if unpinning fails.
static void free_block(ol_allocator *self, const ol_block *block) {
  (void)self;
  pinned_region *region = block->token;
  pthread_mutex_lock(&lock);
  ol_intervals_remove(&regions, &region->range);
  region_count--;
  pthread_mutex_unlock(&lock);
  ol_cuda_scope scope;
  if (!ol_cuda_is_over() && ol_cuda_enter(home, &scope) == OL_OK) {
    const ol_cu_result result = ol_cu.cuMemHostUnregister(region->pages.data);
    ol_cuda_leave(&scope);
    if (result == OL_CUDA_SUCCESS) ol_free(ol_system_allocator(), &region->pages);
  }
  free(region);
}

static OL_COLD ol_status choose_home(void) {
  int device = 0, none = -1;
  OL_TRY(ol_cuda_find_active_device(&device));
  atomic_compare_exchange_strong(&home, &none, device);
  return OL_OK;
}

ol_status ol_pinned_source(ol_allocator **source) {
  static const ol_allocator_ops ops = {.name = "pinned", .allocate = allocate, .free = free_block};
  static ol_allocator allocator = {&ops};
  if (OL_UNLIKELY(home < 0)) OL_TRY(choose_home());
  *source = &allocator;
  return ol_cuda_open(home);
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.mutex = &lock};
  ol_fork_register(OL_FORK_SOURCES, &handler);
}
