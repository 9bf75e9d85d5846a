// The record of pending work, with work that callers register.
#include "tests/c/async/held_work.h"

#include "memory/core/hooks.h"

#include <onloan/copy.h>
#include <onloan/view.h>
#include <pthread.h>

static void only_two_reads_pass_each_other(void) {
  ol_tensor *vector = create_vector(0), *other = create_vector(0);
  for (ol_access_mode held = OL_READ; held <= OL_READ_UNTRUSTED; held++) {
    for (ol_access_mode use = OL_READ; use <= OL_READ_UNTRUSTED; use++) {
      const bool writes =
          held == OL_WRITE || held == OL_OVERWRITE || use == OL_WRITE || use == OL_OVERWRITE;
      CU_ASSERT_EQUAL(waits_for(hold(vector, held), vector, use), writes);
      CU_ASSERT_FALSE(waits_for(hold(vector, held), other, use));
    }
  }
  ol_tensor_release(vector);
  ol_tensor_release(other);
}

static ol_tensor *borrow(void *data, int64_t size, const ol_lender *lender, bool readonly) {
  ol_allocation *allocation = NULL;
  ol_tensor *tensor = NULL;
  ASSERT_OK(ol_allocation_wrap(ol_cpu_place(), data, (size_t)size, lender, &allocation));
  ASSERT_OK(
      ol_tensor_wrap(allocation, &(ol_layout){OL_UINT8, 1, &size, .readonly = readonly}, &tensor));
  ol_allocation_release(allocation);
  return tensor;
}

static void borrows_wait_for_each_other_by_address(void) {
  ol_tensor *owned = create_vector(0);
  ol_access access;
  ASSERT_OK(ol_tensor_acquire(owned, OL_WRITE, &access));
  char *bytes = access.data;
  ol_tensor *low = borrow(bytes, 8, NULL, false), *middle = borrow(bytes + 7, 2, NULL, false),
            *high = borrow(bytes + 8, 8, NULL, false);
  CU_ASSERT_TRUE(waits_for(hold(low, OL_WRITE), middle, OL_READ));
  CU_ASSERT_FALSE(waits_for(hold(low, OL_WRITE), high, OL_WRITE));
  CU_ASSERT_TRUE(waits_for(hold(high, OL_WRITE), owned, OL_READ));
  CU_ASSERT_TRUE(waits_for(hold(owned, OL_READ), high, OL_WRITE));
  ol_tensor_release(low);
  ol_tensor_release(middle);
  ol_tensor_release(high);
  ol_access_release(&access);
  ol_tensor_release(owned);
}

static void work_on_a_view_points_at_its_first_element(void) {
  char bytes[8];
  ol_tensor *whole = borrow(bytes, 8, NULL, false), *reversed = NULL;
  ASSERT_OK(ol_tensor_index(whole, 1, &(ol_index){OL_INDEX_SLICE, 5, 1, -1}, &reversed));
  ol_work *work = hold(reversed, OL_WRITE);
  CU_ASSERT_PTR_EQUAL(ol_work_data(work, 0), bytes + 5);
  CU_ASSERT_PTR_NULL(ol_work_data(work, 1));
  ol_work_finish(work, NULL);
  ol_tensor_release(reversed);
  ol_tensor_release(whole);
}

static void bad_claims_are_refused_and_leave_nothing_pending(void) {
  char bytes[8];
  ol_tensor *readonly = borrow(bytes, 8, NULL, true), *vector = create_vector(0);
  ol_work *work = NULL;
  const ol_tensor_claim claims[] = {{vector, OL_WRITE}, {readonly, OL_WRITE}};
  ASSERT_FAILS(ol_tensor_work_create(claims, 2, &work), OL_ERROR_READONLY, "read-only");
  ASSERT_FAILS(ol_tensor_work_create(NULL, 2, &work), OL_ERROR_VALUE, "2 claims");
  ASSERT_FAILS(ol_tensor_work_create(claims, SIZE_MAX, &work), OL_ERROR_VALUE, "claims");
  ASSERT_FAILS(ol_tensor_work_create(&(ol_tensor_claim){0}, 1, &work), OL_ERROR_VALUE, "no tensor");
  ASSERT_FAILS(ol_tensor_work_create(&(ol_tensor_claim){vector, 9}, 1, &work), OL_ERROR_VALUE,
               "access mode");
  ASSERT_FAILS(ol_work_create(&(ol_claim){ol_tensor_allocation(readonly), OL_READ, 9}, 1, &work),
               OL_ERROR_VALUE, "offset 9");
  ASSERT_FAILS(ol_tensor_wait(NULL, OL_READ), OL_ERROR_VALUE, "NULL");
  CU_ASSERT_PTR_NULL(work);
  ASSERT_OK(ol_synchronize());
  ol_tensor_release(readonly);
  ol_tensor_release(vector);
}

static void a_failure_lasts_until_everything_is_overwritten(void) {
  const int32_t seven = 7;
  ol_tensor *vector = create_vector(0), *part = NULL;
  ASSERT_OK(ol_tensor_index(vector, 1, &(ol_index){OL_INDEX_SLICE, 1, LENGTH, 1}, &part));
  ol_work_finish(hold(vector, OL_READ), "a reader spoils nothing");
  CU_ASSERT(holds(vector, 0));
  ol_work_finish(hold(part, OL_WRITE), "the disk is full");
  ASSERT_FAILS(ol_tensor_wait(vector, OL_OVERWRITE), OL_ERROR_RUNTIME, "the disk is full");
  ASSERT_FAILS(ol_tensor_fill(part, OL_INT32, &seven), OL_ERROR_RUNTIME, "the disk is full");
  ASSERT_FAILS(ol_tensor_wait(vector, OL_READ), OL_ERROR_RUNTIME, "the disk is full");
  ASSERT_OK(ol_tensor_fill(vector, OL_INT32, &seven));
  CU_ASSERT(holds(vector, 7));
  ol_tensor_release(part);
  ol_tensor_release(vector);
}

static void work_that_cannot_begin_clears_no_failure(void) {
  ol_tensor *output = create_vector(0), *input = create_vector(0);
  ol_work_finish(hold(output, OL_WRITE), "old output");
  ol_work_finish(hold(input, OL_WRITE), "bad input");
  ol_work *work = NULL;
  const ol_tensor_claim claims[] = {{output, OL_OVERWRITE}, {input, OL_READ}};
  ASSERT_OK(ol_tensor_work_create(claims, 2, &work));
  ASSERT_FAILS(ol_work_begin(work), OL_ERROR_RUNTIME, "bad input");
  ol_work_finish(work, NULL);
  ASSERT_FAILS(ol_tensor_wait(output, OL_READ), OL_ERROR_RUNTIME, "old output");
  ol_tensor_release(output);
  ol_tensor_release(input);
}

static void work_that_fails_before_its_turn_fails_in_order(void) {
  for (ol_access_mode first = OL_READ; first <= OL_OVERWRITE; first++) {
    ol_tensor *vector = create_vector(0);
    ol_work *earlier = hold(vector, first);
    ol_work_finish(hold(vector, OL_WRITE), "given up");
    ASSERT_OK(ol_work_begin(earlier));
    ol_work_finish(earlier, NULL);
    ASSERT_FAILS(ol_tensor_wait(vector, OL_READ), OL_ERROR_RUNTIME, "given up");
    ol_tensor_release(vector);
  }
}

static void cancelled_work_passes_its_place_in_line_on(void) {
  ol_tensor *vector = create_vector(0), *copy = create_vector(0);
  ol_work *first = hold(vector, OL_WRITE), *cancelled = hold(vector, OL_WRITE);
  ASSERT_OK(ol_tensor_copy_queued(copy, vector));
  ol_work_finish(cancelled, NULL);
  write_and_finish(first, 3);
  CU_ASSERT(holds(copy, 3));
  ol_tensor_release(vector);
  ol_tensor_release(copy);
}

typedef struct relay {
  ol_tensor *vector;
  ol_work *work;
} relay;

static void replace_work(void *context) {
  relay *self = context;
  ol_work *earlier = self->work;
  self->work = hold(self->vector, OL_WRITE);
  ol_work_finish(earlier, NULL);
}

static void a_wait_ignores_work_that_came_after_it(void) {
  relay state = {create_vector(0)};
  ol_work *first = state.work = hold(state.vector, OL_WRITE);
  on_next_wait(replace_work, &state);
  ASSERT_OK(ol_synchronize());
  CU_ASSERT_PTR_NOT_EQUAL(state.work, first);
  CU_ASSERT_TRUE(waits_for(state.work, state.vector, OL_READ));
  ol_tensor_release(state.vector);
}

static void *pretend_to_be_attached(void) { return &ol_hooks; }
static bool interrupt(void) { return true; }

static void an_interrupted_wait_leaves_the_work_pending(void) {
  ol_tensor *vector = create_vector(0);
  ol_work *work = hold(vector, OL_WRITE);
  const ol_runtime_hooks host = ol_hooks;
  ol_hooks.enter_wait = pretend_to_be_attached;
  ol_hooks.is_interrupted = interrupt;
  ASSERT_FAILS(ol_tensor_wait(vector, OL_READ), OL_ERROR_HOST, "interrupted");
  ASSERT_FAILS(ol_synchronize(), OL_ERROR_HOST, "interrupted");
  ol_hooks.enter_wait = host.enter_wait;
  ol_hooks.is_interrupted = host.is_interrupted;
  CU_ASSERT_TRUE(waits_for(work, vector, OL_READ));
  ol_tensor_release(vector);
}

static void synchronize_and_count(void *calls) { *(int *)calls += ol_synchronize() == OL_OK; }

static void work_keeps_a_borrow_whose_lender_may_synchronize(void) {
  char bytes[8];
  int calls = 0;
  ol_tensor *borrowed = borrow(bytes, 8, &(ol_lender){synchronize_and_count, &calls}, false);
  ol_work *work = NULL;
  const ol_tensor_claim twice[] = {{borrowed, OL_READ}, {borrowed, OL_WRITE}};
  ASSERT_OK(ol_tensor_work_create(twice, 2, &work));
  ol_tensor_release(borrowed);
  CU_ASSERT_EQUAL(calls, 0);
  ol_work_finish(work, NULL);
  CU_ASSERT_EQUAL(calls, 1);
}

enum { THREADS = 4, ROUNDS = 2000, COUNTERS = 3 };
static ol_tensor *counters[COUNTERS];

// The additions are plain, so only the order of the work keeps them apart.
static void *count(void *first) {
  for (intptr_t round = 0; round < ROUNDS; round++) {
    const intptr_t skipped = ((intptr_t)first + round) % COUNTERS;
    const ol_tensor_claim claims[] = {{counters[(skipped + 1) % COUNTERS], OL_WRITE},
                                      {counters[(skipped + 2) % COUNTERS], OL_WRITE}};
    ol_work *work = NULL;
    if (ol_tensor_work_create(claims, 2, &work) != OL_OK || ol_work_begin(work) != OL_OK) break;
    ++*(int32_t *)ol_work_data(work, 0);
    ++*(int32_t *)ol_work_data(work, 1);
    ol_work_finish(work, NULL);
  }
  return NULL;
}

static void threads_with_overlapping_claims_lose_no_update(void) {
  pthread_t threads[THREADS];
  for (int i = 0; i < COUNTERS; i++) counters[i] = create_vector(0);
  for (intptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, count, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  int32_t total = 0;
  for (int i = 0; i < COUNTERS; i++) {
    ol_work *work = hold(counters[i], OL_READ);
    total += *(int32_t *)ol_work_data(work, 0);
    ol_work_finish(work, NULL);
    ol_tensor_release(counters[i]);
  }
  CU_ASSERT_EQUAL(total, 2 * THREADS * ROUNDS);
}

int main(void) {
  CU_TestInfo tests[] = {TEST(only_two_reads_pass_each_other),
                         TEST(borrows_wait_for_each_other_by_address),
                         TEST(work_on_a_view_points_at_its_first_element),
                         TEST(bad_claims_are_refused_and_leave_nothing_pending),
                         TEST(a_failure_lasts_until_everything_is_overwritten),
                         TEST(work_that_cannot_begin_clears_no_failure),
                         TEST(work_that_fails_before_its_turn_fails_in_order),
                         TEST(cancelled_work_passes_its_place_in_line_on),
                         TEST(a_wait_ignores_work_that_came_after_it),
                         TEST(an_interrupted_wait_leaves_the_work_pending),
                         TEST(work_keeps_a_borrow_whose_lender_may_synchronize),
                         TEST(threads_with_overlapping_claims_lose_no_update),
                         CU_TEST_INFO_NULL};
  return suite_run("pending work", tests);
}
