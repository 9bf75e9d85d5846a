// The checks, which choose the steps that a trial runs.
#pragma once

#include "memory/conformance/trial.h"

typedef struct ol_check_entry {
  ol_check check; // OL_CHECK_COUNT for one that needs malloc's interface
  const char *name;
  void (*run)(ol_trial *trial);
} ol_check_entry;

// The most basic first, since their faults may upset the later checks too.
extern const ol_check_entry ol_checks[OL_CHECK_COUNT + 1];

// ol_conformance_check_with for any entry. `malloc_ops` may be NULL.
OL_CHECKED ol_status ol_check_run(const ol_check_entry *entry, const ol_subject *subject,
                                  const ol_malloc_ops *malloc_ops,
                                  const ol_conformance_options *options);

void ol_check_cross_thread(ol_trial *trial);
void ol_check_races(ol_trial *trial);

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

static inline void ol_run_step(ol_trial *trial, ol_step step) { ol_trial_run(trial, &step, 1); }
