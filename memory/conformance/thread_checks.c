// The checks that need several threads.
#include "memory/conformance/checks.h"

#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

enum {
  BATCH = 150,
  MAX_PAUSES = 640,
  FEW_PAUSES = 200,
  LATEST_PAUSE = 3000,
  CALLS_PER_PAUSE = 3,
  FIRST_CALLS = 6,
  THREADS = 3,
  SLOTS_PER_THREAD = 48,
  FREE_RUNNING_ROUNDS = 3,
  FREE_RUNNING_STEPS = 4000,
};

static void run_batch(ol_trial *trial, ol_step step, size_t count, bool on_second_thread) {
  ol_step steps[BATCH];
  step.on_second_thread = on_second_thread;
  for (size_t i = 0; i < count; i++, step.slot++) steps[i] = step;
  ol_trial_run(trial, steps, count);
}

// The threads take turns, so a fault here is in what a thread owns, and not a race.
void ol_check_cross_thread(ol_trial *trial) {
  const ol_step release = {OL_STEP_FREE};
  ol_trial_begin(trial, OL_WATCH_OVERLAP | OL_WATCH_COUNTS | OL_WATCH_LEAKS);
  for (size_t size = 24; size < 2 << 20; size *= 3) {
    const size_t count = size < 8000 ? BATCH : size < 200000 ? 20 : 4;
    const ol_step request = ol_allocation_step(0, size);
    for (int round = 0; round < 2; round++) {
      run_batch(trial, request, count, false);
      run_batch(trial, release, count, true);
    }
    // The second thread ends with blocks live, and with others that it has just freed.
    for (int round = 0; round < 2 && !trial->subject->allocates_on_one_thread; round++) {
      run_batch(trial, request, count, true);
      run_batch(trial, release, count / 2, round);
      if (round) ol_run_step(trial, (ol_step){OL_STEP_END_THREAD});
      run_batch(trial, release, count, false);
    }
  }
  ol_trial_end(trial);
}

// What the calls of one race are drawn from. With few slots, lists and slabs keep becoming empty;
// with many, the threads' caches overflow.
typedef struct workload {
  size_t size, slots;  // fewer than BATCH
  size_t instructions; // of calls other than trims, to single-step
  uint32_t alignment;  // if not 0, that of half the allocations
  bool resizes;        // whether half the frees are reallocs instead
} workload;

// For each kind of call, indexed by ol_step_kind.
typedef struct coverage {
  size_t spent[OL_STEP_REALLOCATE + 1];    // instructions that were single-stepped
  size_t length[OL_STEP_REALLOCATE + 1];   // about as many as the last call had
  size_t shortest[OL_STEP_REALLOCATE + 1]; // the fewest of any call, or 0
} coverage;

static size_t spent_on_blocks(const coverage *done) {
  return done->spent[OL_STEP_ALLOCATE] + done->spent[OL_STEP_FREE] +
         done->spent[OL_STEP_REALLOCATE];
}

// A call for a slot that has a block.
static ol_step draw_release(ol_trial *trial, const workload *load, size_t slot) {
  if (load->resizes && ol_random_below(&trial->random, 2))
    return ol_reallocation_step(slot, 1 + ol_random_below(&trial->random, 2 * load->size));
  return (ol_step){OL_STEP_FREE, .slot = (uint16_t)slot};
}

// `allocations` and `trims` are the chances in 16.
static ol_step draw_call(ol_trial *trial, const workload *load, size_t allocations, size_t trims) {
  const size_t choice = ol_random_below(&trial->random, 16);
  const size_t slot = ol_random_below(&trial->random, load->slots);
  if (choice < trims) return (ol_step){OL_STEP_TRIM};
  if (choice >= trims + allocations) return draw_release(trial, load, slot);
  ol_step step = ol_allocation_step(slot, load->size);
  step.zeroed = choice % 4 == 0 && load->size < 8192;
  if (load->alignment && choice % 2) step.alignment = load->alignment;
  return step;
}

// Leaves the allocator in a random state, with live blocks from both threads and from ended ones.
static void shuffle_state(ol_trial *trial, const workload *load) {
  uint64_t *random = &trial->random;
  const bool is_alone = trial->subject->allocates_on_one_thread;
  ol_step steps[BATCH];
  const size_t count = is_alone ? 0 : ol_random_below(random, load->slots + 2);
  for (size_t i = 0; i < count; i++) {
    steps[i] = draw_call(trial, load, 13, 0);
    steps[i].on_second_thread = true;
  }
  ol_trial_run(trial, steps, count);
  if (!ol_random_below(random, 5)) ol_run_step(trial, (ol_step){OL_STEP_END_THREAD});
  const size_t allocations = is_alone ? 14 : 6 * ol_random_below(random, 3);
  for (size_t left = ol_random_below(random, load->slots + 1); left > 0; left--)
    ol_run_step(trial, draw_call(trial, load, allocations, 0));
  // Only memory with no live block is a trim's to take.
  if (ol_random_below(random, load->slots + 1)) return;
  for (size_t slot = 0; slot < load->slots; slot++)
    ol_run_step(trial, (ol_step){OL_STEP_FREE, .slot = (uint16_t)slot});
}

// A trim, if those have had less than their share, or else whatever a random slot calls for.
static ol_step choose_stepped_call(ol_trial *trial, const workload *load, const coverage *done) {
  ol_step step = draw_call(trial, load, 16, 0);
  if (trial->slots[step.slot].block.data) step = draw_release(trial, load, step.slot);
  if (trial->allocator->ops->trim && 3 * done->spent[OL_STEP_TRIM] < spent_on_blocks(done))
    step = (ol_step){OL_STEP_TRIM, .slot = OL_SLOT_COUNT - 1};
  step.is_single_stepped = true;
  return step;
}

// The second thread's chances, as for draw_call.
typedef struct mix {
  size_t allocations, trims;
} mix;

// One kind alone matters too: a call that waits for a lock holds up those that wouldn't.
static mix choose_mix(ol_trial *trial, const workload *load) {
  static const mix if_nearly_empty[] = {{0, 16}, {0, 16}, {0, 16}, {16, 0}, {7, 2}};
  static const mix otherwise[] = {{0, 0}, {0, 0}, {16, 0}, {0, 16}, {8, 0}, {8, 0}, {7, 2}};
  if (trial->subject->allocates_on_one_thread) return (mix){0, 0};
  if (trial->live_bytes <= load->size && trial->allocator->ops->trim)
    return if_nearly_empty[ol_random_below(&trial->random, OL_COUNT_OF(if_nearly_empty))];
  return otherwise[ol_random_below(&trial->random, OL_COUNT_OF(otherwise))];
}

// Single-steps one call, and has the second thread make calls of its own after each instruction.
// Often it starts late, since its early calls can use up the state that a race needs.
static void race_one_call(ol_trial *trial, const workload *load, coverage *done) {
  uint64_t *random = &trial->random;
  ol_step steps[1 + FIRST_CALLS + MAX_PAUSES * CALLS_PER_PAUSE], *next = steps + 1;
  steps[0] = choose_stepped_call(trial, load, done);
  const ol_step_kind kind = steps[0].kind;
  const size_t spans[] = {0, 0, done->shortest[kind], done->shortest[kind], done->length[kind]};
  const size_t first =
      1 + ol_random_below(random, spans[ol_random_below(random, OL_COUNT_OF(spans))] + 1);
  // A slow path for small blocks is mostly a loop over them.
  const size_t pauses = load->size < 4096 ? FEW_PAUSES : MAX_PAUSES;
  const mix chosen = choose_mix(trial, load);
  for (size_t pause = first; pause < first + pauses; pause++) {
    // A call on a slot in the wrong state does nothing, and the first pause must not be wasted.
    const size_t calls =
        pause == first ? FIRST_CALLS : 1 + ol_random_below(random, CALLS_PER_PAUSE);
    for (size_t left = chosen.trims == 16 ? 1 : calls; left > 0; left--) {
      *next = draw_call(trial, load, chosen.allocations, chosen.trims);
      next->pause = (uint16_t)pause, next->on_second_thread = true;
      next += next->kind == OL_STEP_TRIM || next->slot != steps[0].slot;
    }
  }
  ol_trial_run(trial, steps, (size_t)(next - steps));
  const size_t position = trial->position;
  done->spent[kind] += position ? position : MAX_PAUSES; // 0 where nothing can be single-stepped
  done->length[kind] = OL_MIN(position >= next[-1].pause ? 2 * position : position, LATEST_PAUSE);
  if (!done->shortest[kind] || position < done->shortest[kind]) done->shortest[kind] = position;
}

static void race_in_steps(ol_trial *trial, const workload *load, unsigned watches) {
  coverage done = {0};
  ol_trial_begin(trial, watches);
  ol_run_step(trial, ol_allocation_step(0, load->size));
  while (!ol_trial_has_failed(trial) && spent_on_blocks(&done) < load->instructions) {
    shuffle_state(trial, load);
    race_one_call(trial, load, &done);
  }
  ol_trial_end(trial);
}

typedef struct racer {
  pthread_t thread;
  ol_trial *trial;
  uint64_t random;
  size_t first_slot;
  bool only_frees;
} racer;

static void *run_freely(void *argument) {
  racer *self = argument;
  for (int i = 0; i < FREE_RUNNING_STEPS && !ol_trial_has_failed(self->trial); i++) {
    const size_t slot = self->first_slot + ol_random_below(&self->random, SLOTS_PER_THREAD);
    ol_step step = ol_allocation_step(slot, i % 16 ? 48 : ol_random_size(&self->random, 17));
    step.zeroed = i % 3 == 0;
    if (i % 5 == 4 && self->trial->subject->reallocate) step.kind = OL_STEP_REALLOCATE;
    if (i % 200 == 199) step.kind = OL_STEP_TRIM;
    if (self->only_frees) step.kind = OL_STEP_FREE;
    ol_trial_run_here(self->trial, &step);
  }
  return NULL;
}

// Only cores that really run at once can split an instruction or reorder stores. In each round, a
// thread frees what another allocated in the last.
static void race_freely(ol_trial *trial, unsigned watches) {
  ol_trial_begin(trial, watches);
  if (ol_trial_has_failed(trial) || !ol_trial_create_allocator(trial)) return;
  trial->is_unlisted = true;
  for (size_t round = 0; round < FREE_RUNNING_ROUNDS; round++) {
    racer racers[THREADS];
    size_t started = 1;
    for (size_t i = 0; i < THREADS; i++)
      racers[i] = (racer){.trial = trial,
                          .random = ol_random_below(&trial->random, UINT32_MAX),
                          .first_slot = (i + round) % THREADS * SLOTS_PER_THREAD,
                          .only_frees = i && trial->subject->allocates_on_one_thread};
    while (started < THREADS &&
           !pthread_create(&racers[started].thread, NULL, run_freely, &racers[started]))
      started++;
    if (started < THREADS) ol_report_fault(trial->report, "the kit can't start a thread");
    run_freely(&racers[0]);
    while (--started) pthread_join(racers[started].thread, NULL);
  }
  ol_trial_end(trial);
}

void ol_check_races(ol_trial *trial) {
  static const workload workloads[] = {{48, 3, 10000},   {64, 100, 16000},  {20000, 3, 18000},
                                       {1000, 8, 10000}, {3000, 48, 10000}, {8000, 3, 12000},
                                       {70000, 4, 8000}, {300000, 3, 4000}, {1200000, 3, 2000}};
  const unsigned watches = OL_WATCH_MARKS | OL_WATCH_ZEROS | OL_WATCH_COUNTS | OL_WATCH_BENEATH;
  for (size_t i = 0; i < OL_COUNT_OF(workloads); i++)
    race_in_steps(trial, &workloads[i], watches | OL_WATCH_ADDRESSES);
  // Aligned allocation and realloc often have paths of their own, with locking of their own.
  race_in_steps(trial, &(workload){200, 4, 8000, .alignment = 64}, watches | OL_WATCH_ADDRESSES);
  if (trial->subject->reallocate && !trial->subject->allocates_on_one_thread)
    race_in_steps(trial, &(workload){100, 4, 16000, .resizes = true}, watches | OL_WATCH_ADDRESSES);
  race_freely(trial, watches);
}
