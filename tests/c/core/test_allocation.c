// Allocations, the callback borrower, the gate's counts and statistics.
#include "tests/support/suite.h"

#include "memory/async/gate.h"

#include <onloan/statistics.h>
#include <pthread.h>
#include <string.h>

static ol_stats cpu_stats(void) {
  ol_stats stats;
  ASSERT_OK(ol_stats_read(ol_cpu_place(), &stats));
  return stats;
}

static void count_call(void *calls) { ++*(_Atomic int *)calls; }

static char lent[64];

static ol_allocation *borrow(void (*release)(void *), void *context) {
  ol_allocation *allocation = NULL;
  const ol_lender lender = {release, context, .hosted = true};
  ASSERT_OK(ol_allocation_wrap(ol_cpu_place(), lent, sizeof lent, &lender, &allocation));
  return allocation;
}

static void an_allocation_is_aligned_zeroed_and_counted(void) {
  const ol_request request = {.size = 1000, .alignment = 256, .zeroed = true};
  const int64_t before = cpu_stats().allocated;
  ol_allocation *allocation = NULL;
  ol_access access;
  ASSERT_OK(ol_allocation_create(ol_cpu_place(), &request, &allocation));
  ASSERT_OK(ol_allocation_acquire(allocation, OL_READ, &access));
  CU_ASSERT(ol_allocation_size(allocation) == 1000 && !ol_allocation_is_borrowed(allocation));
  ol_allocation_release(allocation);
  CU_ASSERT_EQUAL((uintptr_t)access.data % 256, 0);
  CU_ASSERT_EQUAL(memcmp(access.data, (char[1000]){0}, 1000), 0);
  CU_ASSERT_EQUAL(cpu_stats().allocated, before + 1000);
  ol_access_release(&access);
  CU_ASSERT_EQUAL(cpu_stats().allocated, before);
}

static void bad_requests_name_the_cause(void) {
  ol_allocation *allocation = NULL;
  _Atomic int calls = 0;
  const ol_lender lender = {count_call, (void *)&calls};
  const ol_place cpu = ol_cpu_place();
  ASSERT_FAILS(ol_allocation_create(cpu, &(ol_request){8, 3}, &allocation), OL_ERROR_VALUE,
               "power of two");
  ASSERT_FAILS(ol_allocation_create(cpu, &(ol_request){SIZE_MAX, 64}, &allocation), OL_ERROR_MEMORY,
               "18446744073709551615");
  ASSERT_FAILS(ol_allocation_create((ol_place){9, 0}, &(ol_request){8, 8}, &allocation),
               OL_ERROR_VALUE, "no place");
  ASSERT_FAILS(ol_allocation_wrap(cpu, NULL, 8, &lender, &allocation), OL_ERROR_VALUE, "address");
  CU_ASSERT(allocation == NULL && calls == 0);
}

static void *churn_and_release(void *allocation) {
  for (int i = 0; i < 20000; i++) ol_allocation_release(ol_allocation_retain(allocation));
  ol_allocation_release(allocation);
  return NULL;
}

static void the_lender_is_called_once_on_whichever_thread_is_last(void) {
  _Atomic int calls = 0;
  ol_allocation *allocation = borrow(count_call, (void *)&calls);
  CU_ASSERT(cpu_stats().borrowed == sizeof lent && cpu_stats().live_borrows == 1);
  pthread_t threads[4];
  for (int i = 0; i < 4; i++)
    pthread_create(&threads[i], NULL, churn_and_release, ol_allocation_retain(allocation));
  CU_ASSERT_EQUAL(calls, 0);
  ol_allocation_release(allocation);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  CU_ASSERT_EQUAL(calls, 1);
  CU_ASSERT(cpu_stats().borrowed == 0 && cpu_stats().live_borrows == 0);
}

static void release_link(void *previous) { ol_allocation_release(previous); }

static void a_chain_of_lenders_unwinds_without_recursion(void) {
  _Atomic int calls = 0;
  ol_allocation *chain = borrow(count_call, (void *)&calls);
  for (int i = 0; i < 300000; i++) chain = borrow(release_link, chain);
  ol_allocation_release(chain);
  CU_ASSERT(calls == 1 && cpu_stats().live_borrows == 0);
}

static void the_gate_counts_live_accesses(void) {
  ol_allocation *allocation = NULL;
  ol_access reading, writing;
  ASSERT_OK(ol_allocation_create(ol_cpu_place(), &(ol_request){8, 8}, &allocation));
  CU_ASSERT_FALSE(ol_gate_is_exposed(allocation));
  ASSERT_OK(ol_allocation_acquire(allocation, OL_READ, &reading));
  CU_ASSERT(ol_gate_is_exposed(allocation) && !ol_gate_has_outside_writers(allocation));
  ASSERT_OK(ol_allocation_acquire(allocation, OL_READ_UNTRUSTED, &writing));
  CU_ASSERT(ol_gate_has_outside_writers(allocation));
  ol_access_release(&writing);
  ol_access_release(&reading);
  CU_ASSERT_FALSE(ol_gate_is_exposed(allocation));
  ASSERT_OK(ol_gate_escape(allocation, OL_WRITE));
  CU_ASSERT(ol_gate_has_outside_writers(allocation));
  ol_allocation_release(allocation);
}

static void *fail_elsewhere(void *unused) {
  ol_set_error("theirs");
  return unused;
}

static void each_thread_has_its_own_message(void) {
  pthread_t thread;
  ol_set_error("mine");
  ol_set_error("still %s", ol_last_error());
  pthread_create(&thread, NULL, fail_elsewhere, NULL);
  pthread_join(thread, NULL);
  CU_ASSERT_STRING_EQUAL(ol_last_error(), "still mine");
}

int main(void) {
  CU_TestInfo tests[] = {TEST(an_allocation_is_aligned_zeroed_and_counted),
                         TEST(bad_requests_name_the_cause),
                         TEST(the_lender_is_called_once_on_whichever_thread_is_last),
                         TEST(a_chain_of_lenders_unwinds_without_recursion),
                         TEST(the_gate_counts_live_accesses),
                         TEST(each_thread_has_its_own_message),
                         CU_TEST_INFO_NULL};
  return suite_run("allocation", tests);
}
