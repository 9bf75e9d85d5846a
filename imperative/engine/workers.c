#include "imperative/engine/workers.h"

#include "memory/core/thread_state.h"
#include "memory/os/fork.h"
#include "memory/os/wait.h"

#include <fenv.h>
#include <onloan/execution.h>
#include <time.h>
#include <unistd.h>

enum {
  SPIN_NANOSECONDS = 20000,   // then the processor is offered to other threads between looks
  AWAKE_NANOSECONDS = 200000, // bridges the gaps between the operators of one step
  NAP_AFTER_NANOSECONDS = 2000000,
  NAP_NANOSECONDS = 50000,
  IDLE_MILLISECONDS = 500, // Python warns about a fork while there are threads
};

#ifdef __linux__
int ol_find_processors(ol_processors *processors) {
  if (sched_getaffinity(0, sizeof *processors, processors) == 0) return CPU_COUNT(processors);
  CPU_ZERO(processors); // the machine has more than a set holds; nobody can be moved to none
  return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static void move_to(const ol_processors *wanted, ol_processors *current) {
  if (CPU_EQUAL(wanted, current)) return;
  *current = *wanted;
  sched_setaffinity(0, sizeof *wanted, wanted);
}

static void take_name(void) { pthread_setname_np(pthread_self(), "onloan-worker"); }
#else
int ol_find_processors(ol_processors *processors) {
  return *processors = (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static void move_to(const ol_processors *wanted, ol_processors *current) { *current = *wanted; }

static void take_name(void) {}
#endif

// Lives on the caller's stack.
typedef struct errand {
  ol_team_task *task;
  void *context;
  fenv_t float_modes;
  ol_processors processors;
  _Alignas(64) _Atomic int finished; // a worker's last touch of the errand
} errand;

typedef enum presence { ABSENT, ASLEEP, AWAKE } presence;

typedef struct worker {
  // NULL while idle. A caller puts its errand here. Then either the worker swaps it for `taken`, or
  // the caller takes it back.
  _Alignas(64) errand *_Atomic offer;
  _Atomic int seat;
  _Atomic presence presence; // changes under `lock`
  bool has_lock;             // the lock and the bell are initialised; under `start_lock`
  pthread_mutex_t lock;
  pthread_cond_t bell;
} worker;

static worker workers[OL_MAX_THREADS - 1];
static errand taken;
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;

static int64_t nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// One round of a wait that began at `*start`, which is 0 at first. Returns how long it has lasted.
static int64_t wait_a_moment(int64_t *start) {
  const int64_t now = nanoseconds_now();
  if (!*start) *start = now;
  if (now - *start > NAP_AFTER_NANOSECONDS)
    nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
  else if (now - *start > SPIN_NANOSECONDS)
    sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  return now - *start;
}

static bool is_offer(const errand *offer) { return offer && offer != &taken; }

// Returns false if nobody rang, and the thread must end.
static bool sleep_until_rung(worker *self) {
  pthread_mutex_lock(&self->lock);
  // A caller offers before it looks at `presence`, so one of the two sees the other.
  self->presence = ASLEEP;
  if (!self->offer) ol_wait_briefly(&self->bell, &self->lock, IDLE_MILLISECONDS);
  const bool wanted = self->presence == AWAKE || self->offer;
  self->presence = wanted ? AWAKE : ABSENT;
  pthread_mutex_unlock(&self->lock);
  return wanted;
}

static errand *await_offer(worker *self) {
  for (int64_t start = 0;;) {
    errand *offer = ol_load_relaxed(&self->offer);
    if (is_offer(offer) && atomic_compare_exchange_strong(&self->offer, &offer, &taken))
      return offer;
    if (wait_a_moment(&start) < AWAKE_NANOSECONDS) continue;
    if (!sleep_until_rung(self)) return NULL;
    start = 0;
  }
}

static void *serve(void *argument) {
  worker *self = argument;
  take_name();
  ol_processors processors;
  ol_find_processors(&processors);
  for (errand *current = await_offer(self); current; current = await_offer(self)) {
    move_to(&current->processors, &processors);
    fesetenv(&current->float_modes);
    current->task(current->context, ol_load_relaxed(&self->seat));
    ol_store_release(&self->offer, NULL);
    atomic_fetch_add_explicit(&current->finished, 1, memory_order_release);
  }
  return NULL;
}

// Without a thread the offer just lapses, and the caller does the work.
static OL_COLD void rouse(worker *helper) {
  pthread_mutex_lock(&start_lock);
  if (!helper->has_lock) {
    pthread_mutex_init(&helper->lock, NULL);
    pthread_cond_init(&helper->bell, NULL);
    helper->has_lock = true;
  }
  pthread_mutex_unlock(&start_lock);
  pthread_mutex_lock(&helper->lock);
  if (helper->presence != ABSENT || ol_thread_start(serve, helper) == OL_OK)
    helper->presence = AWAKE;
  pthread_mutex_unlock(&helper->lock);
  pthread_cond_signal(&helper->bell);
}

static bool recruit(worker *helper, errand *wanting, int seat) {
  errand *idle = NULL;
  // `taken` holds the place until the seat is written.
  if (!atomic_compare_exchange_strong(&helper->offer, &idle, &taken)) return false;
  ol_store_relaxed(&helper->seat, seat);
  helper->offer = wanting;
  if (helper->presence != AWAKE) rouse(helper);
  return true;
}

void ol_run_as_team(const ol_team *team, ol_team_task *task, void *context) {
  errand own = {.task = task, .context = context, .processors = team->processors};
  fegetenv(&own.float_modes);

  worker *helpers[OL_MAX_THREADS - 1];
  int recruited = 0, joined = 0;

  for (int i = 0; i < team->threads - 1 && recruited < team->width - 1; i++)
    if (recruit(&workers[i], &own, recruited + 1)) helpers[recruited++] = &workers[i];
  task(context, 0);
  for (int i = 0; i < recruited; i++) {
    errand *offer = &own;
    joined += !atomic_compare_exchange_strong(&helpers[i]->offer, &offer, NULL);
  }
  for (int64_t start = 0; ol_load_acquire(&own.finished) < joined;) wait_a_moment(&start);
}

// The child has none of the threads, and none of the callers whose offers stand.
static void forget_workers(void) {
  for (size_t i = 0; i < OL_COUNT_OF(workers); i++) {
    if (!workers[i].has_lock && !workers[i].offer) continue;
    workers[i].offer = NULL;
    workers[i].presence = ABSENT;
    workers[i].has_lock = false;
  }
}

OL_AT_LOAD void reset_workers_at_fork(void) {
  static ol_fork_handler handler = {.mutex = &start_lock, .child = forget_workers};
  ol_fork_register(OL_FORK_PARALLEL, &handler);
}
