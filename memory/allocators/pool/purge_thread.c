#include "memory/allocators/pool/purge_thread.h"

#include "memory/core/thread_state.h"
#include "memory/os/fork.h"
#include "memory/os/wait.h"

#include <stdlib.h>

enum { PERIOD_MILLISECONDS = 1000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER, progress = PTHREAD_COND_INITIALIZER;
static struct {
  ol_purge_task *waiting, *due, *running;
  pthread_t thread;
  bool is_joinable;
  int forks; // that are under way
  bool has_thread, has_another_round, guards_exit, is_closed;
} janitor;

static bool must_stop(void) { return janitor.forks || janitor.is_closed; }

static void run_due_chores(bool is_last) {
  janitor.due = janitor.waiting;
  janitor.waiting = NULL;
  while (janitor.due && !janitor.is_closed) {
    ol_purge_task *chore = janitor.running = janitor.due;
    janitor.due = chore->next;
    chore->is_scheduled = false;
    pthread_mutex_unlock(&lock);
    chore->run(chore, is_last);
    pthread_mutex_lock(&lock);
    janitor.running = NULL;
    pthread_cond_broadcast(&progress);
  }
}

static void *serve(void *unused) {
  (void)unused;
  pthread_mutex_lock(&lock);
  janitor.has_another_round = true;
  while (janitor.waiting && janitor.has_another_round) {
    if (!must_stop()) ol_wait_briefly(&wake, &lock, PERIOD_MILLISECONDS);
    janitor.has_another_round = !must_stop();
    run_due_chores(must_stop());
  }
  janitor.has_thread = janitor.has_another_round = false;
  janitor.is_joinable = must_stop(); // by whoever asked it to
  if (!janitor.is_joinable) pthread_detach(pthread_self());
  pthread_cond_broadcast(&progress);
  pthread_mutex_unlock(&lock);
  return NULL;
}

static void await_thread(void) {
  pthread_cond_signal(&wake);
  while (janitor.has_thread) pthread_cond_wait(&progress, &lock);
  if (janitor.is_joinable) pthread_join(janitor.thread, NULL);
  janitor.is_joinable = false;
}

// A source may be a driver that is about to be torn down.
static void close_at_exit(void) {
  pthread_mutex_lock(&lock);
  janitor.is_closed = true;
  await_thread();
  pthread_mutex_unlock(&lock);
}

static void start_thread(void) {
  if (!janitor.guards_exit) janitor.guards_exit = atexit(close_at_exit) == 0;
  janitor.has_thread = ol_thread_start_joinable(serve, NULL, &janitor.thread) == OL_OK;
}

void ol_purge_task_schedule(ol_purge_task *chore) {
  if (ol_load_relaxed(&chore->is_scheduled)) return;
  pthread_mutex_lock(&lock);
  if (!chore->is_scheduled && (janitor.has_another_round || !must_stop())) {
    if (!janitor.has_thread) start_thread();
    // Left scheduled even with no thread, so that every free doesn't try to start one.
    chore->is_scheduled = true;
    chore->next = janitor.waiting;
    janitor.waiting = chore;
  }
  pthread_mutex_unlock(&lock);
}

static void unlink_chore(ol_purge_task **link, const ol_purge_task *chore) {
  while (*link && *link != chore) link = &(*link)->next;
  if (*link) *link = chore->next;
}

void ol_purge_task_cancel(ol_purge_task *chore) {
  pthread_mutex_lock(&lock);
  while (janitor.running == chore) pthread_cond_wait(&progress, &lock);
  unlink_chore(&janitor.waiting, chore);
  unlink_chore(&janitor.due, chore);
  chore->is_scheduled = false;
  if (!janitor.waiting) pthread_cond_signal(&wake);
  pthread_mutex_unlock(&lock);
}

// Python warns about a fork in a process with threads, and cached pages would only be copied.
static void stop_for_fork(void) {
  pthread_mutex_lock(&lock);
  janitor.forks++;
  await_thread();
  pthread_mutex_unlock(&lock);
}

static void resume_in_parent(void) { janitor.forks--; }

static void resume_in_child(void) {
  janitor.forks = 0;
  pthread_cond_init(&wake, NULL);
  pthread_cond_init(&progress, NULL);
}

// The last round may need any lock, so it comes before they are taken.
OL_AT_LOAD void guard_janitor_at_fork(void) {
  static ol_fork_handler stopper = {.prepare = stop_for_fork};
  static ol_fork_handler locker = {
      .mutex = &lock, .parent = resume_in_parent, .child = resume_in_child};
  ol_fork_register(OL_FORK_QUEUE, &stopper);
  ol_fork_register(OL_FORK_SOURCES, &locker);
}
