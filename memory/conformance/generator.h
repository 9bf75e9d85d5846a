// Draws random steps: any call, on a block of any origin and size, as any thread's first call, on a
// heap that is fresh, dirty or nearly full. Each check names the part of that space that it covers.
#pragma once

#include "memory/conformance/trial.h"

// Every space has allocations of any alignment, frees and trims. These add to it.
enum {
  OL_TRY_ZEROED = 1 << 0,
  OL_TRY_EMPTY = 1 << 1,      // sizes of 0, and a library's free(NULL)
  OL_TRY_MISALIGNED = 1 << 2, // alignments that posix_memalign must refuse
  OL_TRY_LARGE = 1 << 3,      // sizes up to 64 MiB, where others end at 4 MiB
  OL_TRY_HUGE = 1 << 4,       // sizes near the powers of two up to 2^32, and impossible ones
  OL_TRY_REALLOC = 1 << 5,
  OL_TRY_FULL = 1 << 6, // a heap that is nearly full, or can get no more memory
  OL_TRY_THREADS = 1 << 7,
};

typedef struct ol_space {
  unsigned features;
  unsigned bits; // ordinary sizes go up to 2^bits
  size_t slots;
} ol_space;

// Runs `count` random steps.
void ol_generate(ol_trial *trial, ol_space space, size_t count);

// One short life of the allocator, in a space with a random choice of the features.
void ol_explore(ol_trial *trial, unsigned features, unsigned watches);

// Runs a step that may be for gigabytes. That is quick unless the subject writes to all of them.
// If it starts to, the parent process ends the round, and the check leaves out such steps after it.
void ol_run_unless_slow(ol_trial *trial, ol_step step);

// From 0 to just under `bound`.
static inline size_t ol_random_below(uint64_t *state, size_t bound) {
  *state = *state * UINT64_C(6364136223846793005) + 1442695040888963407;
  return (*state >> 33) % bound;
}

// Log-uniform, from 1 to just under 2^`bits`.
static inline size_t ol_random_size(uint64_t *state, unsigned bits) {
  const size_t power = (size_t)1 << ol_random_below(state, bits);
  return power + ol_random_below(state, power);
}

// A request with the least alignment that malloc would give it.
static inline ol_step ol_allocation_step(size_t slot, size_t size) {
  return (ol_step){OL_STEP_ALLOCATE, size < 8 ? 1 : 8, size, (uint16_t)slot};
}

static inline ol_step ol_reallocation_step(size_t slot, size_t size) {
  ol_step step = ol_allocation_step(slot, size);
  step.kind = OL_STEP_REALLOCATE;
  return step;
}

static inline void ol_run_step(ol_trial *trial, ol_step step) { ol_trial_run(trial, &step, 1); }

static inline void ol_free_slots(ol_trial *trial, size_t first, size_t end, size_t stride) {
  for (size_t slot = first; slot < end; slot += stride)
    ol_run_step(trial, (ol_step){OL_STEP_FREE, .slot = (uint16_t)slot});
}
