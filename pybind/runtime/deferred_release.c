#include "pybind/runtime/deferred_release.h"

#include "memory/async/queue.h"
#include "memory/os/background_thread.h"
#include "memory/os/fork.h"
#include "memory/os/wait.h"
#include "pybind/runtime/hooks.h"
#include "pybind/support/cpython_compat.h"

enum {
  IDLE_MILLISECONDS = 200,
  FORK_PATIENCE_MILLISECONDS = 200,
  EXIT_PATIENCE_MILLISECONDS = 2000
};

// The releaser is a thread that takes the GIL on others' behalf. Py_AddPendingCall can't do that
// job: it needs the main thread, which may be blocked.
typedef enum releaser_phase { IDLE, CREATING_STATE, AWAITING_GIL, ATTACHED } releaser_phase;

_Atomic size_t ol_py_deferred_releases;

// Nobody waits for the GIL while holding the lock.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct {
  ol_borrow *first, *last;
  void (*call)(void);
  size_t queued, running;
  int64_t running_by_place[OL_PLACE_COUNT];
  uint64_t drains; // how often `running` has come down to 0
  uint64_t forks;
  releaser_phase phase;
  bool closed, forking;
} state;

static PyThreadState *_Atomic next_thread_state; // the releaser's

static void reserve_thread_state(void) {
  if (!next_thread_state) next_thread_state = ol_py_reserve_thread_state();
}

static void set_phase(releaser_phase phase) {
  pthread_mutex_lock(&lock);
  state.phase = phase;
  pthread_cond_broadcast(&progress);
  pthread_mutex_unlock(&lock);
}

static void count_running(ol_place place, int change) {
  state.running += (size_t)change;
  state.running_by_place[ol_place_index(place)] += change;
}

static void run_deferred_call(void) {
  void (*const function)(void) = state.call;
  state.call = NULL;
  ol_py_deferred_releases--;
  pthread_mutex_unlock(&lock);
  function();
  pthread_mutex_lock(&lock);
}

void ol_py_drain_deferred_releases(void) {
  pthread_mutex_lock(&lock);
  for (size_t left = state.queued; left && state.first; left--) {
    ol_borrow *borrow = state.first;
    const ol_place place = borrow->place;
    const uint64_t forks = state.forks;
    state.first = borrow->next;
    state.queued--;
    count_running(place, 1);
    pthread_mutex_unlock(&lock);
    ol_py_end_borrow(borrow);
    pthread_mutex_lock(&lock);
    if (state.forks != forks) continue; // the owner forked, and this child has reset the counts
    count_running(place, -1);
    ol_counter_add(place, OL_COUNTER_PENDING_RELEASES, -1);
    ol_py_deferred_releases--;
    if (state.running == 0) {
      state.drains++;
      pthread_cond_broadcast(&progress);
    }
  }
  if (state.call) run_deferred_call();
  pthread_mutex_unlock(&lock);
}

static void attach_and_drain(void) {
  PyThreadState *thread_state = ol_py_adopt_thread_state(atomic_exchange(&next_thread_state, NULL));
  if (!thread_state) return;
  set_phase(AWAITING_GIL);
  PyEval_RestoreThread(thread_state);
  reserve_thread_state();
  set_phase(ATTACHED);
  ol_py_drain_deferred_releases();
  PyThreadState_Clear(thread_state);
  PyThreadState_DeleteCurrent();
}

static void run_releaser(ol_background_thread *self) {
  while (!state.closed) {
    if ((state.first || state.call) && !state.forking) {
      state.phase = CREATING_STATE;
      pthread_mutex_unlock(&lock);
      attach_and_drain();
      set_phase(IDLE);
      pthread_mutex_lock(&lock);
    } else if (!ol_background_sleep(self, IDLE_MILLISECONDS) && !state.first && !state.call) {
      break;
    }
  }
}

static ol_background_thread releaser = {"onloan-release", &lock, run_releaser};

void ol_py_defer_release(ol_borrow *borrow) {
  pthread_mutex_lock(&lock);
  if (!state.closed) { // otherwise no thread may be able to attach any more, so the borrow leaks
    ol_counter_add(borrow->place, OL_COUNTER_PENDING_RELEASES, 1);
    borrow->next = NULL;
    *(state.first ? &state.last->next : &state.first) = borrow;
    state.last = borrow;
    ol_py_deferred_releases++;
    if (state.queued++ == 0) ol_background_wake(&releaser);
    // If no thread can start, the next release tries again, and any drain takes the borrow.
    ol_background_start(&releaser);
  }
  pthread_mutex_unlock(&lock);
}

void ol_py_defer_call(void (*function)(void)) {
  pthread_mutex_lock(&lock);
  if (!state.closed && !state.call) {
    state.call = function;
    ol_py_deferred_releases++;
    ol_background_start(&releaser);
    ol_background_wake(&releaser);
  }
  pthread_mutex_unlock(&lock);
}

static bool has_drained(void *context) {
  uint64_t *drains_at_start = context;
  if (*drains_at_start == UINT64_MAX) *drains_at_start = state.drains;
  return state.running == 0 || state.drains != *drains_at_start || state.closed;
}

int ol_py_complete_deferred_releases(void) {
  if (!ol_py_has_deferred_releases()) return 0;
  ol_py_drain_deferred_releases();
  if (ol_inside_release()) return 0; // it would wait for itself
  uint64_t drains_at_start = UINT64_MAX;
  return ol_py_check(ol_wait_until(&progress, &lock, has_drained, &drains_at_start));
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  if (ol_py_check(ol_synchronize()) < 0 || ol_py_complete_deferred_releases() < 0) return NULL;
  Py_RETURN_NONE;
}

// A thread that begins to attach during finalization crashes, so the releaser must be past that
// point. Once attached it is like any daemon thread, and an owner that blocks can't hold up exit.
static void stop_deferring(void) {
  pthread_mutex_lock(&lock);
  state.closed = true;
  ol_background_wake(&releaser);
  while (state.phase == CREATING_STATE || state.phase == AWAITING_GIL)
    pthread_cond_wait(&progress, &lock);
  while (state.phase == ATTACHED && ol_wait_briefly(&progress, &lock, EXIT_PATIENCE_MILLISECONDS)) {
  }
  pthread_mutex_unlock(&lock);
}

static PyObject *at_exit(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored)) {
  PyThreadState *thread_state = PyEval_SaveThread();
  ol_queue_pause();
  ol_queue_resume();
  stop_deferring();
  PyEval_RestoreThread(thread_state);
  ol_py_drain_deferred_releases();
  Py_RETURN_NONE;
}

// For an import that came too late for its atexit callback to run.
static void after_finalization(void) {
  pthread_mutex_lock(&lock);
  state.closed = true;
  pthread_mutex_unlock(&lock);
}

// Making a thread state takes a lock of CPython's that the child needs. With tracemalloc on it
// takes the GIL first, which the forking thread may hold: hence the limit.
static void prepare_fork(void) {
  pthread_mutex_lock(&lock);
  state.forking = true;
  while (state.phase == CREATING_STATE &&
         ol_wait_briefly(&progress, &lock, FORK_PATIENCE_MILLISECONDS)) {
  }
  pthread_mutex_unlock(&lock);
}

static void resume_in_parent(void) {
  state.forking = false;
  ol_background_wake(&releaser);
}

static void reset_in_child(void) {
  for (int index = 0; index < OL_PLACE_COUNT; index++) {
    const int64_t abandoned = state.running_by_place[index];
    ol_counter_add_shared(ol_place_at(index), OL_COUNTER_PENDING_RELEASES, -abandoned);
    state.running_by_place[index] = 0;
  }
  state.running = 0;
  ol_py_deferred_releases = state.queued + (state.call != NULL);
  state.forks++;
  state.forking = false;
  state.phase = IDLE;
  next_thread_state = NULL; // CPython deletes it
  ol_background_reset_in_child(&releaser);
  pthread_cond_init(&progress, NULL);
}

static PyObject *after_fork(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored)) {
  reserve_thread_state();
  ol_py_drain_deferred_releases();
  Py_RETURN_NONE;
}

// Calls `os.register_at_fork(after_in_child=hook)`.
static int add_fork_hook(PyMethodDef *definition) {
  PyObject *function = ol_py_import("os", "register_at_fork");
  PyObject *hook = function ? PyCFunction_New(definition, NULL) : NULL;
  PyObject *kwnames = hook ? Py_BuildValue("(s)", "after_in_child") : NULL;
  PyObject *result = kwnames ? PyObject_Vectorcall(function, &hook, 0, kwnames) : NULL;
  Py_XDECREF(function);
  Py_XDECREF(hook);
  Py_XDECREF(kwnames);
  return ol_py_discard(result);
}

#ifdef HAVE_FORK // from pyconfig.h, and what the os module goes by
enum { CAN_FORK = true };
#else
enum { CAN_FORK = false };
#endif

static int add_hooks(PyObject *Py_UNUSED(module)) {
  static PyMethodDef exit_hook = {"close_onloan", at_exit, METH_NOARGS, NULL};
  static PyMethodDef fork_hook = {"drain_onloan", after_fork, METH_NOARGS, NULL};
  reserve_thread_state();
  Py_AtExit(after_finalization);
  if (ol_py_at_exit(&exit_hook) < 0) return -1;
  return CAN_FORK ? add_fork_hook(&fork_hook) : 0;
}

static PyMethodDef functions[] = {
    {"synchronize", synchronize, METH_NOARGS,
     "synchronize($module, /)\n--\n\n"
     "Wait for all pending work, and complete the releases that other threads deferred."},
    {0}};

const ol_py_part ol_py_deferred_release_part = {.functions = functions, .setup = add_hooks};

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {prepare_fork, &lock, resume_in_parent, reset_in_child};
  ol_fork_register(OL_FORK_RUNTIME, &handler);
}
