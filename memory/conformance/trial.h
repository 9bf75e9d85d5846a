// Runs steps on a subject, and judges what it does. After the first fault, steps do nothing.
//   trial.c     the steps
//   verdicts.c  what counts as a fault in their results
//   schedule.c  their threads
//   audit.c     the allocator's creation and end, and what it leaves behind
#pragma once

#include "memory/conformance/blocks.h"
#include "memory/conformance/second_thread.h"

// What is judged. Each check looks only for its own kind of fault, so that it blames no other.
enum {
  OL_WATCH_ALIGNMENT = 1 << 0,
  OL_WATCH_ADDRESSES = 1 << 1, // needs the calls to end one at a time
  OL_WATCH_MARKS = 1 << 2,
  OL_WATCH_ZEROS = 1 << 3,
  OL_WATCH_COUNTS = 1 << 4,
  OL_WATCH_BENEATH = 1 << 5,     // after `destroy`
  OL_WATCH_FOOTPRINT = 1 << 6,   // likewise; may run the steps several times
  OL_WATCH_TRIMMED = 1 << 7,     // both of those after a trim too
  OL_WATCH_EVERY_COUNT = 1 << 8, // the subject's own after each step, and not only at the end
  OL_WATCH_USABLE = 1 << 9,      // a block then reaches as far as its usable size
  OL_WATCH_HUGE = 1 << 10,       // the zeros and the usable size of huge blocks alone
  OL_WATCH_REFUSALS = 1 << 11,   // how posix_memalign refuses, and that a full heap recovers
  OL_WATCH_OVERLAP = OL_WATCH_ADDRESSES | OL_WATCH_MARKS,
  OL_WATCH_LEAKS = OL_WATCH_BENEATH | OL_WATCH_FOOTPRINT,
};

typedef struct ol_slot {
  ol_block block; // `data` is NULL if it is empty
  size_t size;    // as requested; stays when the slot is emptied
  bool is_plain;  // from this thread, with no special alignment, and never resized
} ol_slot;

typedef struct ol_trial {
  ol_allocator beneath; // what `create` gets; then statistics -> faults -> debug -> system
  ol_allocator *statistics, *faults, *debug;
  const ol_subject *subject;
  const ol_malloc_adapter *adapter; // may be NULL
  ol_report *report;
  uint64_t random;
  ol_allocator *allocator;           // NULL until a step needs it
  size_t first_count, first_beneath; // just after `create`
  int64_t first_footprint[2];        // just before it
  bool is_starved, is_unlisted;      // the latter keeps steps out of the report
  bool is_in_child, is_closing;
  uint64_t injected; // by the last starving
  ol_second_thread second;
  const ol_step *job, *job_end; // the second thread's
  const ol_step *pending, *end; // the steps that wait for their pause
  unsigned position;            // in the call that is being single-stepped
  _Atomic size_t live_bytes;
  _Atomic size_t used_up; // the most that a bounded heap may have spent on its blocks so far
  _Atomic bool may_be_full;
  size_t last_freed; // with OL_WATCH_REFUSALS, that block's size if it was plain, or 0
  ol_slot slots[OL_SLOT_COUNT];
  ol_held_blocks live;
} ol_trial;

// Takes a zeroed trial with its subject and report set. Close it even after a fault.
void ol_trial_open(ol_trial *trial);
void ol_trial_close(ol_trial *trial);

// Each life of the allocator goes between these two. Ending frees the blocks that are left.
void ol_trial_begin(ol_trial *trial, unsigned watches);
void ol_trial_end(ol_trial *trial);

// A single-stepped call must come together with the steps for its pauses.
void ol_trial_run(ol_trial *trial, const ol_step *steps, size_t count);

// Runs a step on the calling thread, whichever that is. Threads that do so at once need slots of
// their own, `is_unlisted`, and no OL_WATCH_ADDRESSES.
void ol_trial_run_here(ol_trial *trial, const ol_step *step);

// Makes the allocator if there is none yet, and returns whether there is one.
bool ol_trial_create_allocator(ol_trial *trial);

// The subject's own count, less what it was after `create`. It must keep one.
static inline long long ol_trial_count(const ol_trial *trial) {
  const ol_subject *subject = trial->subject;
  return (long long)(subject->in_use(subject->context, trial->allocator) - trial->first_count);
}

// Reports a failed call, unless memory beneath was refused on purpose and it says so.
void ol_trial_judge_failure(ol_trial *trial, ol_status status, const char *call);

// Reports a step that got no block, unless the subject may refuse it and did so properly.
void ol_trial_judge_refusal(ol_trial *trial, const ol_step *step, ol_status status);

// What a call must replace as the thread's last error if it fails.
#define OL_NO_MESSAGE "no message"

// These judge what a step got: first all that needs no access to the block, and then its memory.
// The second gives the bytes that the trial now holds.
void ol_trial_judge_description(ol_trial *trial, const ol_step *step, const ol_block *block);
ol_held_block ol_trial_judge_memory(ol_trial *trial, const ol_step *step, const ol_block *block);

static inline bool ol_trial_has_library(const ol_trial *trial) {
  return trial->adapter && trial->adapter->is_library;
}

static inline bool ol_trial_has_failed(const ol_trial *trial) { return trial->report->format; }

static inline bool ol_trial_watches(const ol_trial *trial, unsigned watch) {
  return trial->report->watches & watch;
}

static inline bool ol_trial_may_touch(const ol_trial *trial, unsigned watch) {
  return trial->subject->memory != OL_MEMORY_DEVICE && ol_trial_watches(trial, watch);
}

// Call just before calling the subject.
static inline void ol_trial_note(const ol_trial *trial, const char *activity) {
  atomic_store_explicit(&trial->report->activity, activity, memory_order_relaxed);
  atomic_fetch_add_explicit(&trial->report->progress, 1, memory_order_relaxed);
}
