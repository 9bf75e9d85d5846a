#include "imperative/engine/parallel.h"

#include "imperative/engine/scratch.h"
#include "imperative/engine/workers.h"
#include "memory/core/hooks.h"
#include "memory/util/arithmetic.h"

#include <stdlib.h>

static _Atomic int chosen_threads; // 0 until the user chooses
static _Atomic bool chosen_in_worker;
static int environment_threads; // 0 if it names none

// OpenMP's syntax has a number for each level of nesting, and the first is the outermost.
OL_AT_LOAD void read_environment(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  const long count = setting ? strtol(setting, NULL, 10) : 0;
  environment_threads = (int)OL_MIN(OL_MAX(count, 0), OL_MAX_THREADS);
}

static int count_threads(ol_processors *processors) {
  // A loader's workers have a processor each, whatever their parent chose for itself.
  if (!chosen_in_worker && ol_hooks.is_loader_worker()) return 1;
  const int chosen = ol_load_relaxed(&chosen_threads),
            wanted = chosen ? chosen : environment_threads;
  if (wanted == 1) return 1;
  const int found = ol_find_processors(processors);
  return wanted ? wanted : OL_MIN(found, OL_MAX_THREADS);
}

int ol_get_num_threads(void) {
  ol_processors processors;
  return count_threads(&processors);
}

ol_status ol_set_num_threads(int count) {
  if (count < 1 || count > OL_MAX_THREADS)
    return ol_fail(OL_ERROR_VALUE, "the number of threads must be from 1 to %d, not %d",
                   OL_MAX_THREADS, count);
  ol_store_relaxed(&chosen_threads, count);
  chosen_in_worker = ol_hooks.is_loader_worker();
  return OL_OK;
}

void ol_reset_num_threads(void) {
  ol_store_relaxed(&chosen_threads, 0);
  chosen_in_worker = false;
}

static void form_team(ol_team *team, int64_t count, int64_t work) {
  const int64_t useful = work / OL_WORK_PER_THREAD < count ? work / OL_WORK_PER_THREAD : count;
  team->threads = useful < 2 ? 1 : count_threads(&team->processors);
  team->width = useful > 1 && useful < team->threads ? (int)useful : team->threads;
}

int ol_parallel_width(int64_t work) {
  ol_team team;
  form_team(&team, INT64_MAX, work);
  return team.width;
}

// Each thread starts on its own share, so that repeated calls find their data in its cache, and
// then steals from the others' shares.
typedef struct share {
  _Alignas(64) _Atomic int64_t next;
  int64_t end;
} share;

// Any further threads have no share of their own, which keeps the job small.
enum { MAX_SHARES = 64 };

typedef struct job {
  ol_parallel_body *body;
  void *context;
  int share_count;
  int64_t least; // items that are worth taking at once
  share shares[MAX_SHARES];
} job;

// Takes a part of what is left each time: few steps in all, and short ones at the end.
static void run_share(const job *whole, share *part) {
  int64_t begin = ol_load_relaxed(&part->next);
  while (begin < part->end) {
    const int64_t left = part->end - begin,
                  wanted = left / 2 > whole->least ? left / 2 : whole->least;
    const int64_t end = wanted < left ? begin + wanted : part->end;
    if (!atomic_compare_exchange_weak(&part->next, &begin, end)) continue;
    whole->body(whole->context, begin, end);
    begin = ol_load_relaxed(&part->next);
  }
}

static void run_thread(void *context, int index) {
  job *whole = context;
  for (int i = 0; i < whole->share_count; i++)
    run_share(whole, &whole->shares[(index + i) % whole->share_count]);
}

static void run_in_parallel(const ol_team *team, int64_t count, int64_t work,
                            ol_parallel_body *body, void *context) {
  OL_SCRATCH(job, whole, 1);
  whole->body = body;
  whole->context = context;
  whole->share_count = team->width < MAX_SHARES ? team->width : MAX_SHARES;
  whole->least = count / (work / (OL_WORK_PER_THREAD / 2)) + 1;
  const int64_t each = count / whole->share_count, extra = count % whole->share_count;
  for (int64_t index = 0, begin = 0; index < whole->share_count; index++) {
    atomic_init(&whole->shares[index].next, begin);
    whole->shares[index].end = begin += each + (index < extra);
  }
  ol_run_as_team(team, run_thread, whole);
}

void ol_parallel_run(int64_t count, int64_t work, ol_parallel_body *body, void *context) {
  if (count <= 0) return;
  ol_team team;
  form_team(&team, count, work);
  void *token = work >= OL_WORK_WITHOUT_GIL ? ol_hooks.enter_wait() : NULL;
  if (team.width > 1)
    run_in_parallel(&team, count, work, body, context);
  else
    body(context, 0, count);
  if (token) ol_hooks.leave_wait(token);
}
