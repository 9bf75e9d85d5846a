// Pins ordinary pages instead of taking the driver's, which a forked child would share with its
// parent: so a pinned array survives a fork as any other does.
#include "memory/cuda/pinned.h"

#include "memory/allocators/decorator.h"
#include "memory/core/source.h"
#include "memory/cuda/driver.h"
#include "memory/os/fork.h"
#include "memory/os/pages.h"

#include <search.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *regions; // a tree of the system's ol_blocks, under the lock
static _Atomic size_t region_count;
static _Atomic int home = -1; // the device in whose context pages are pinned

// Blocks that overlap are equal, so that a block of one byte finds the region around it.
static int compare(const void *left, const void *right) {
  const ol_block *a = left, *b = right;
  if ((uintptr_t)a->data + a->size <= (uintptr_t)b->data) return -1;
  return (uintptr_t)b->data + b->size <= (uintptr_t)a->data;
}

bool ol_pinned_source_holds(const void *address) {
  if (!ol_load_relaxed(&region_count)) return false;
  pthread_mutex_lock(&lock);
  const bool found = tfind(&(ol_block){(void *)address, 1}, &regions, compare) != NULL;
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

// Pages that the driver still knows must keep their address, so they leak if it won't let go.
static void unpin_and_free(ol_block *region) {
  ol_cuda_scope scope;
  if (!ol_cuda_is_over() && ol_cuda_enter(home, &scope) == OL_OK) {
    const ol_cu_result result = ol_cu.cuMemHostUnregister(region->data);
    ol_cuda_leave(&scope);
    if (result == OL_CUDA_SUCCESS) ol_free(ol_system_allocator(), region);
  }
  free(region);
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
  ol_block *region = malloc(sizeof *region);
  if (!region) return ol_fail(OL_ERROR_MEMORY, "out of memory for a pinned block's record");
  const ol_status status = create_region(request, region);
  if (status != OL_OK) {
    free(region);
    return status;
  }
  pthread_mutex_lock(&lock);
  const bool is_listed = tsearch(region, &regions, compare) != NULL;
  region_count += is_listed;
  pthread_mutex_unlock(&lock);
  if (!is_listed) {
    unpin_and_free(region);
    return ol_fail(OL_ERROR_MEMORY, "out of memory for a pinned block's record");
  }
  *block = (ol_block){region->data, request->size, region};
  return OL_OK;
}

static void free_block(ol_allocator *self, const ol_block *block) {
  (void)self;
  pthread_mutex_lock(&lock);
  tdelete(block->token, &regions, compare);
  region_count--;
  pthread_mutex_unlock(&lock);
  unpin_and_free(block->token);
}

// Prefers a device that is in use, so that a process on another GPU starts no context on the first.
static OL_COLD ol_status choose_home(void) {
  int count = 0, device = 0, none = -1;
  OL_TRY(ol_cuda_count_devices(&count));
  while (device < count && !ol_cuda_is_active(device)) device++;
  atomic_compare_exchange_strong(&home, &none, device < count ? device : 0);
  return OL_OK;
}

ol_status ol_pinned_source(ol_allocator **source) {
  static const ol_allocator_ops ops = {.name = "pinned", .allocate = allocate, .free = free_block};
  static ol_allocator allocator = {&ops};
  if (OL_UNLIKELY(home < 0)) OL_TRY(choose_home());
  *source = &allocator;
  return ol_cuda_open(home);
}

OL_AT_LOAD void guard_regions_at_fork(void) {
  static ol_fork_handler handler = {.mutex = &lock};
  ol_fork_register(OL_FORK_SOURCES, &handler);
}
