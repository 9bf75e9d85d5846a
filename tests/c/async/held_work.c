#include "tests/c/async/held_work.h"

#include "memory/core/hooks.h"

#include <onloan/copy.h>

static _Thread_local void (*next_action)(void *);
static _Thread_local void *next_context;

static void *run_action(void) {
  void (*action)(void *) = next_action;
  next_action = NULL;
  if (action) action(next_context);
  return NULL;
}

OL_AT_LOAD void watch_waits(void) { ol_hooks.enter_wait = run_action; }

void on_next_wait(void (*action)(void *context), void *context) {
  next_action = action;
  next_context = context;
}

ol_tensor *create_vector(int32_t value) {
  ol_tensor *vector = NULL;
  ASSERT_OK(ol_tensor_create(ol_cpu_place(), OL_INT32, 1, (int64_t[]){LENGTH}, &vector));
  ASSERT_OK(ol_tensor_fill(vector, OL_INT32, &value));
  return vector;
}

ol_work *hold(const ol_tensor *tensor, ol_access_mode mode) {
  ol_work *work = NULL;
  ASSERT_OK(ol_tensor_work_create(&(ol_tensor_claim){tensor, mode}, 1, &work));
  return work;
}

void write_and_finish(ol_work *work, int32_t value) {
  const bool ready = ol_work_begin(work) == OL_OK;
  int32_t *values = ol_work_data(work, 0);
  for (int i = 0; ready && i < LENGTH; i++) values[i] = value;
  ol_work_finish(work, ready ? NULL : ol_last_error());
}

bool holds(const ol_tensor *vector, int32_t value) {
  ol_access access;
  if (!suite_is_ok(ol_tensor_acquire(vector, OL_READ, &access))) return false;
  bool same = true;
  for (int i = 0; i < LENGTH; i++) same = same && ((int32_t *)access.data)[i] == value;
  ol_access_release(&access);
  return same;
}

static void finish(void *work) { ol_work_finish(work, NULL); }

bool waits_for(ol_work *work, const ol_tensor *tensor, ol_access_mode mode) {
  ol_access access;
  on_next_wait(finish, work);
  ASSERT_OK(ol_tensor_acquire(tensor, mode, &access));
  ol_access_release(&access);
  const bool waited = !next_action;
  run_action();
  return waited;
}
