// The limit, fault injection and the facade.
#include "memory/core/hooks.h"
#include "tests/c/allocators/fixtures.h"

#include <onloan/allocation.h>
#include <pthread.h>

static ol_allocator *create_limit(ol_allocator *beneath, size_t bytes) {
  ol_allocator *limit = NULL;
  ASSERT_OK(ol_limit_create(beneath, bytes, &limit));
  return limit;
}

static void refuses_with_the_figures_and_recovers(void) {
  ol_allocator *limit = create_limit(ol_system_allocator(), 1000);
  ol_block block;
  const ol_block first = take(limit, 600);
  ASSERT_FAILS(try_take(limit, 401, &block), OL_ERROR_MEMORY,
               "401 bytes, with 600 bytes in use and a limit of 1000 bytes");
  give(limit, take(limit, 400));
  ASSERT_OK(ol_limit_set(limit, 100));
  ASSERT_FAILS(try_take(limit, 1, &block), OL_ERROR_MEMORY, "600 bytes in use");
  ASSERT_OK(ol_limit_set(limit, OL_NO_LIMIT));
  ASSERT_FAILS(try_take(limit, SIZE_MAX, &block), OL_ERROR_MEMORY, "600 bytes in use and no limit");
  give(limit, take(limit, MIB));
  give(limit, first);
  ol_allocator_destroy(limit);
}

static void empties_caches_before_it_fails(void) {
  ol_allocator *scarce = create_limit(ol_system_allocator(), 5 * MIB), *guard = NULL;
  ASSERT_OK(ol_guard_create(scarce, NULL, &guard));
  ol_allocator *limit = create_limit(guard, OL_NO_LIMIT);
  give(limit, take(limit, 3 * MIB));
  ol_block block;
  ASSERT_FAILS(try_take(guard, 3 * MIB, &block), OL_ERROR_MEMORY, "limit");
  give(limit, take(limit, 3 * MIB));
  ol_allocator_destroy(limit), ol_allocator_destroy(guard), ol_allocator_destroy(scarce);
}

static ol_allocator *pending_allocator;
static ol_block pending;

static void free_pending(void) { ol_free(pending_allocator, &pending); }

static void drains_releases_unless_told_not_to(void) {
  ol_allocator *limit = pending_allocator = create_limit(ol_system_allocator(), 1000);
  pending = take(limit, 600);
  void (*const usual)(void) = ol_hooks.drain;
  ol_hooks.drain = free_pending;
  ol_block block;
  ASSERT_FAILS(ol_allocate(limit, &(ol_request){600, 64, .no_finalizers = true}, &block),
               OL_ERROR_MEMORY, "600 bytes in use");
  give(limit, take(limit, 600));
  ol_hooks.drain = usual;
  ol_allocator_destroy(limit);
}

static _Atomic int holders, excesses, grants;

static void *compete(void *limit) {
  for (int i = 0; i < 20000; i++) {
    ol_block block;
    if (try_take(limit, 600, &block) != OL_OK) continue;
    excesses += ++holders > 1;
    grants++;
    holders--;
    give(limit, block);
  }
  return NULL;
}

static void racing_threads_never_pass_it(void) {
  ol_allocator *limit = create_limit(ol_system_allocator(), 1000);
  pthread_t thread;
  CU_ASSERT_FATAL(pthread_create(&thread, NULL, compete, limit) == 0);
  compete(limit);
  pthread_join(thread, NULL);
  CU_ASSERT(grants > 0 && excesses == 0);
  give(limit, take(limit, 1000));
  ol_allocator_destroy(limit);
}

static void faults_fail_the_chosen_requests(void) {
  ol_allocator *faults = NULL;
  ol_block block;
  uint64_t injected = 0;
  ASSERT_OK(ol_faults_create(ol_system_allocator(), &faults));
  ASSERT_OK(ol_faults_arm(faults, 3, 2));
  use_briefly(faults, 1), use_briefly(faults, 2);
  ASSERT_FAILS(try_take(faults, 30, &block), OL_ERROR_MEMORY, "request 3, for 30 bytes");
  ASSERT_FAILS(try_take(faults, 40, &block), OL_ERROR_MEMORY, "request 4");
  use_briefly(faults, 5);
  ASSERT_OK(ol_faults_injected(faults, &injected));
  CU_ASSERT_EQUAL(injected, 2);
  ASSERT_FAILS(ol_faults_arm(faults, 0, 1), OL_ERROR_VALUE, "from 1");
  ASSERT_FAILS(ol_limit_set(faults, 1), OL_ERROR_VALUE, "expected a limit allocator");
  ol_allocator_destroy(faults);
}

static ol_allocation *allocate_on_cpu(size_t size) {
  ol_allocation *allocation = NULL;
  ASSERT_OK(ol_allocation_create(ol_cpu_place(), &(ol_request){size, 64}, &allocation));
  return allocation;
}

static void an_installed_allocator_serves_the_place(void) {
  ol_allocator *own = NULL;
  ASSERT_OK(ol_statistics_create(ol_system_allocator(), &own));
  ol_allocation *before = allocate_on_cpu(100), *refused = NULL;
  ASSERT_OK(ol_place_install(ol_cpu_place(), own));
  ol_allocation *during = allocate_on_cpu(20);
  ol_allocation_release(before);
  ASSERT_OK(ol_place_set_limit(ol_cpu_place(), 50));
  ASSERT_FAILS(ol_allocation_create(ol_cpu_place(), &(ol_request){31, 64}, &refused),
               OL_ERROR_MEMORY, "31 bytes on CPUPlace(), with 20 bytes in use and a limit of 50");
  ASSERT_OK(ol_place_set_limit(ol_cpu_place(), OL_NO_LIMIT));
  ASSERT_OK(ol_place_install(ol_cpu_place(), NULL));
  ol_allocation *after = allocate_on_cpu(3);
  CU_ASSERT(bytes_in_use(own) == 20 && cpu_stats().allocated == 23);
  ol_allocation_release(during), ol_allocation_release(after);
  CU_ASSERT(bytes_in_use(own) == 0 && cpu_stats().allocated == 0);
  ol_allocator_destroy(own);
  ol_empty_caches();
}

static int64_t observed[OL_EVENT_COPY + 1];

static void add_up(const ol_event *event) { observed[event->kind] += (int64_t)event->size; }

static void the_host_hears_what_the_statistics_count(void) {
  ol_empty_caches();
  ol_hooks.observe = add_up;
  ol_observing = true;
  ol_allocation *allocation = allocate_on_cpu(MIB + 1);
  CU_ASSERT_EQUAL(observed[OL_EVENT_ALLOCATE], (int64_t)MIB + 1);
  CU_ASSERT_EQUAL(observed[OL_EVENT_RESERVE], cpu_stats().reserved);
  ol_allocation_release(allocation);
  ASSERT_OK(ol_place_empty_cache(ol_cpu_place()));
  ol_observing = false;
  CU_ASSERT_EQUAL(observed[OL_EVENT_FREE], observed[OL_EVENT_ALLOCATE]);
  CU_ASSERT_EQUAL(observed[OL_EVENT_UNRESERVE], observed[OL_EVENT_RESERVE]);
}

static void the_facade_refuses_a_place_that_does_not_exist(void) {
  const ol_place nowhere = {OL_PLACE_CPU, 3};
  ol_allocator *allocator = NULL;
  ASSERT_FAILS(ol_place_allocator(nowhere, &allocator), OL_ERROR_VALUE, "no place");
  ASSERT_FAILS(ol_place_set_limit(nowhere, 1), OL_ERROR_VALUE, "no place");
  ASSERT_FAILS(ol_place_empty_cache(nowhere), OL_ERROR_VALUE, "no place");
}

int main(void) {
  CU_TestInfo tests[] = {TEST(refuses_with_the_figures_and_recovers),
                         TEST(empties_caches_before_it_fails),
                         TEST(drains_releases_unless_told_not_to),
                         TEST(racing_threads_never_pass_it),
                         TEST(faults_fail_the_chosen_requests),
                         TEST(an_installed_allocator_serves_the_place),
                         TEST(the_host_hears_what_the_statistics_count),
                         TEST(the_facade_refuses_a_place_that_does_not_exist),
                         CU_TEST_INFO_NULL};
  return suite_run("limit", tests);
}
