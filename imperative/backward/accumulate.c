#include "imperative/backward/accumulate.h"

#include "imperative/ops/elementwise/call.h"
#include "memory/core/hooks.h"
#include "memory/os/fork.h"

// A leaf's order picks its lock. A holder never waits for the GIL.
static pthread_mutex_t locks[8];

OL_AT_LOAD void create_locks(void) {
  static ol_fork_handler handlers[OL_COUNT_OF(locks)];
  for (size_t i = 0; i < OL_COUNT_OF(locks); i++) {
    pthread_mutex_init(&locks[i], NULL);
    handlers[i].mutex = &locks[i];
    ol_fork_register(OL_FORK_GRAPH, &handlers[i]);
  }
}

static ol_status add_locked(const ol_node *leaf, const ol_tensor *total, const ol_tensor *term) {
  ol_call call;
  OL_TRY(ol_call_resolve(OL_ADD, 2, (const ol_tensor *const[]){total, term}, &call));
  call.map.operands[0] = total;
  OL_TRY(ol_tensor_pass(term, OL_READ));
  OL_TRY(ol_tensor_pass(total, OL_WRITE));
  pthread_mutex_t *lock = &locks[(uint64_t)leaf->order % OL_COUNT_OF(locks)];
  // A large map would release the GIL and wait for it again, so do that outside the lock.
  const bool quick = ol_map_work(&call.map) < OL_WORK_WITHOUT_GIL;
  void *token = NULL;
  if (!quick || pthread_mutex_trylock(lock) != 0) {
    token = ol_hooks.enter_wait();
    pthread_mutex_lock(lock);
  }
  ol_map_run(&call.map);
  pthread_mutex_unlock(lock);
  if (token) ol_hooks.leave_wait(token);
  return OL_OK;
}

ol_status ol_leaf_prepare(ol_node *leaf, ol_tensor **gradient) {
  ol_tensor *total = ol_leaf_gradient(leaf, NULL);
  if (!total) return ol_make_private(gradient);
  const ol_status status = ol_tensor_pass(total, OL_WRITE);
  ol_tensor_decref(total);
  return status;
}

ol_status ol_leaf_accumulate(ol_node *leaf, ol_tensor **gradient) {
  ol_tensor *total = ol_leaf_gradient(leaf, NULL);
  if (!total) {
    OL_TRY(ol_make_private(gradient));
    total = ol_leaf_gradient(leaf, *gradient);
    if (!total) return OL_OK;
  }
  const ol_status status = add_locked(leaf, total, *gradient);
  ol_tensor_decref(total);
  return status;
}
