// What each step does, and what counts as a fault in it.
#include "memory/conformance/trial.h"

#include "memory/conformance/single_step.h"
#include "memory/util/arithmetic.h"

#include <string.h>

enum {
  LARGEST_GRANTED = 16 << 20, // a subject may refuse more
  SLOTS_GRANTED = 384,        // and likewise more blocks
  LARGEST_UNCHECKED_MAPPING = 1 << 30,
  QUARANTINE_BOUND = 1 << 30, // a subject may hold back so many freed bytes before it reuses any
  REMEMBERED_ADDRESSES = 1024,

};

static void list_step(ol_trial *trial, const ol_step *step) {
  ol_report *report = trial->report;
  if (!trial->is_unlisted && !ol_trial_has_failed(trial) && report->count < OL_MAX_STEPS)
    report->steps[report->count++] = *step;
}

static bool may_touch(const ol_trial *trial, unsigned watch) {
  return trial->subject->memory != OL_MEMORY_DEVICE && ol_trial_watches(trial, watch);
}

// Never 0, so that reused memory doesn't pass for zeroed.
static unsigned char mark_of(const ol_step *step) { return (unsigned char)(step->slot % 251 + 1); }

static void enter_subject(ol_trial *trial, const ol_step *step, const char *activity) {
  list_step(trial, step);
  ol_trial_note(trial, activity);
  if (step->pause) trial->second.may_spin++;
  if (step->is_single_stepped) ol_single_step_set(true);
}

static void leave_subject(ol_trial *trial, const ol_step *step) {
  if (step->pause) trial->second.may_spin--;
  if (!step->is_single_stepped) return;
  ol_single_step_set(false);
  ol_second_thread_finish_job(&trial->second);
}

void ol_trial_judge_failure(ol_trial *trial, ol_status status, const char *call) {
  uint64_t injected = trial->malloc_ops != NULL;
  if (!injected && ol_faults_injected(trial->faults, &injected) != OL_OK) return;
  if (!trial->is_starved || !injected)
    ol_report_fault(trial->report, "%s failed: %s", call, ol_last_error());
  else if (status != OL_ERROR_MEMORY)
    ol_report_fault(trial->report, "out of memory, %s gave status %d, not OL_ERROR_MEMORY: %s",
                    call, status, ol_last_error());
}

static bool request_block(ol_trial *trial, const ol_step *step, ol_block *block) {
  static const char silence[] = "no message";
  const bool zeroed = step->zeroed && trial->subject->memory != OL_MEMORY_DEVICE;
  const ol_request request = {.size = step->size, .alignment = step->alignment, .zeroed = zeroed};
  ol_set_error("%s", silence);
  enter_subject(trial, step, "an allocation");
  const ol_status status = ol_allocate(trial->allocator, &request, block);
  leave_subject(trial, step);
  if (status == OL_OK) return true;
  char call[64];
  (void)snprintf(call, sizeof call, "a request for %zu bytes", step->size);
  const size_t promised = trial->subject->largest_alignment;
  if (strcmp(ol_last_error(), silence) == 0)
    ol_report_fault(trial->report, "%s failed with no message", call);
  else if (promised && step->alignment > promised && status != OL_ERROR_RUNTIME)
    return false;
  else if (step->size <= LARGEST_GRANTED && step->slot < SLOTS_GRANTED)
    ol_trial_judge_failure(trial, status, call);
  else if (status != OL_ERROR_MEMORY)
    ol_report_fault(trial->report, "%s gave status %d, not OL_ERROR_MEMORY: %s", call, status,
                    ol_last_error());
  return false;
}

static void judge_description(ol_trial *trial, const ol_step *step, const ol_block *block) {
  ol_report *report = trial->report;
  const size_t size = step->size;
  if (!block->data)
    ol_report_fault(report, "a block of %zu bytes is at NULL", size);
  else if (size > PTRDIFF_MAX / 4)
    ol_report_fault(report, "it granted %zu bytes, beyond the address space", size);
  else if (ol_trial_watches(trial, OL_WATCH_COUNTS) && block->size != size)
    ol_report_fault(report, "a block of %zu bytes says it has %zu", size, block->size);
  else if (ol_trial_watches(trial, OL_WATCH_ALIGNMENT) && (uintptr_t)block->data % step->alignment)
    ol_report_fault(report, "a block of %zu bytes at %p is not aligned to %u", size, block->data,
                    (unsigned)step->alignment);
  else if (may_touch(trial, OL_WATCH_MARKS) && size > LARGEST_UNCHECKED_MAPPING &&
           !ol_held_block_is_mapped((ol_held_block){block->data, size}))
    ol_report_fault(report, "a block of %zu bytes at %p is only partly mapped", size, block->data);
}

static void judge_memory(ol_trial *trial, const ol_step *step, ol_held_block held) {
  ol_report *report = trial->report;
  const size_t size = held.size;
  if (ol_trial_watches(trial, OL_WATCH_ADDRESSES)) {
    const ol_held_block *other = ol_held_blocks_add(&trial->live, held);
    if (other)
      ol_report_fault(report, "%zu bytes at %p overlap %zu live bytes at %p", size,
                      (void *)held.data, other->size, (void *)other->data);
  }
  if (ol_trial_watches(trial, OL_WATCH_COUNTS) && trial->malloc_ops) {
    const size_t usable = trial->malloc_ops->usable_size(trial->subject->context, held.data);
    if (usable < size)
      ol_report_fault(report, "a block of %zu bytes has a usable size of %zu", size, usable);
  }
  if (may_touch(trial, OL_WATCH_ZEROS) && step->zeroed) {
    const size_t offset = ol_held_block_find_other_than(held, 0);
    if (offset < size)
      ol_report_fault(report, "a zeroed block of %zu bytes is not all zeros: see byte %zu", size,
                      offset);
  }
}

// A wrong block is never freed: an allocator that gave it may well crash on it.
static void keep_block(ol_trial *trial, const ol_step *step, const ol_block *block) {
  ol_trial_note(trial, "the first use of a block");
  judge_description(trial, step, block);
  if (!ol_trial_has_failed(trial))
    judge_memory(trial, step, (ol_held_block){block->data, step->size});
  if (ol_trial_has_failed(trial)) return;
  if (may_touch(trial, OL_WATCH_MARKS))
    ol_held_block_mark((ol_held_block){block->data, step->size}, mark_of(step));
  else if (may_touch(trial, OL_WATCH_ZEROS))
    memset(block->data, mark_of(step), step->size);
  trial->slots[step->slot] = (ol_slot){*block, step->size};
  atomic_fetch_add_explicit(&trial->live_bytes, step->size, memory_order_relaxed);
}

// Empties the slot, and returns whether its block is intact.
static bool vacate(ol_trial *trial, const ol_step *step) {
  ol_slot *slot = &trial->slots[step->slot];
  const ol_held_block held = {slot->block.data, slot->size};
  slot->block.data = NULL;
  atomic_fetch_sub_explicit(&trial->live_bytes, slot->size, memory_order_relaxed);
  if (ol_trial_watches(trial, OL_WATCH_ADDRESSES)) ol_held_blocks_remove(&trial->live, held);
  if (!may_touch(trial, OL_WATCH_MARKS)) return true;
  ol_trial_note(trial, "the reading of a live block");
  const size_t offset = ol_held_block_find_damage(held, mark_of(step));
  if (offset == held.size) return true;
  list_step(trial, step);
  ol_report_fault(trial->report, "byte %zu of a live block of %zu bytes was overwritten", offset,
                  held.size);
  return false;
}

static void free_slot(ol_trial *trial, const ol_step *step) {
  const ol_block block = trial->slots[step->slot].block;
  if (!block.data || !vacate(trial, step)) return;
  enter_subject(trial, step, "a free");
  ol_free(trial->allocator, &block);
  leave_subject(trial, step);
}

static void fill_slot(ol_trial *trial, const ol_step *step) {
  // In a race each step is one call.
  if (trial->slots[step->slot].block.data && (step->pause || step->is_single_stepped)) return;
  free_slot(trial, &(ol_step){OL_STEP_FREE, .slot = step->slot,
                              .on_second_thread = step->on_second_thread});
  ol_block block = {0};
  if (!ol_trial_has_failed(trial) && request_block(trial, step, &block))
    keep_block(trial, step, &block);
}

static unsigned char pattern_at(size_t offset) { return (unsigned char)(offset % 251 + 1); }

static void reallocate(ol_trial *trial, const ol_step *step) {
  const ol_slot old = trial->slots[step->slot];
  if (!old.block.data || !vacate(trial, step)) return;
  unsigned char *bytes = old.block.data;
  for (size_t i = 0; i < old.size; i++) bytes[i] = pattern_at(i);
  enter_subject(trial, step, "a realloc");
  void *moved = trial->malloc_ops->reallocate(trial->subject->context, bytes, step->size);
  if (!moved && step->size <= LARGEST_GRANTED && !trial->is_starved)
    ol_report_fault(trial->report, "realloc from %zu to %zu bytes failed", old.size, step->size);
  ol_step result = *step; // a failed call leaves the old block
  result.size = moved ? step->size : old.size;
  bytes = moved ? moved : bytes;
  ol_trial_note(trial, "the reading of a block after realloc");
  const size_t kept = result.size > PTRDIFF_MAX / 4 ? 0 : OL_MIN(old.size, result.size);
  for (size_t i = 0; i < kept && !ol_trial_has_failed(trial); i++)
    if (bytes[i] != pattern_at(i))
      ol_report_fault(trial->report, "realloc from %zu to %zu bytes lost byte %zu", old.size,
                      step->size, i);
  if (!moved) result.alignment = 1;
  keep_block(trial, &result, &(ol_block){bytes, result.size});
}

static void pass_null(ol_trial *trial, const ol_step *step) {
  ol_block block = {0};
  enter_subject(trial, step, "a call with NULL");
  if (step->size)
    block.data = trial->malloc_ops->reallocate(trial->subject->context, NULL, step->size);
  if (step->size && !block.data) ol_report_fault(trial->report, "realloc of NULL failed");
  ol_free(trial->allocator, &block);
}

// Needs no view of the memory beneath: an allocator that never frees never reuses an address.
static void await_reuse(ol_trial *trial, const ol_step *step) {
  const size_t size = step->size, rounds = QUARANTINE_BOUND / OL_MAX(size, 1024) + 1;
  const size_t remembered = OL_MIN(size / 1024 + 8, REMEMBERED_ADDRESSES);
  uintptr_t seen[REMEMBERED_ADDRESSES];
  const bool was_unlisted = trial->is_unlisted;
  bool is_reused = false;
  ol_held_block first = {NULL, 1};
  for (size_t round = 0; round < rounds && !is_reused; round++) {
    ol_block block;
    if (!request_block(trial, step, &block)) break;
    trial->is_unlisted = true;
    const uintptr_t address = (uintptr_t)block.data;
    // A system need not offer an address again, so it counts too if the first block is unmapped.
    if (round == 0 && ol_held_block_is_mapped((ol_held_block){block.data, 1}))
      first.data = block.data;
    ol_trial_note(trial, "a free");
    ol_free(trial->allocator, &block);
    is_reused = first.data && !(round & (round - 1)) && !ol_held_block_is_mapped(first);
    for (size_t i = 0; i < OL_MIN(round, remembered); i++)
      is_reused |= address < seen[i] + size && seen[i] < address + size;
    // Later addresses replace the first ones ever more slowly, which finds a cycle of any length.
    if (round < remembered || !(round & (round - 1)))
      seen[round < remembered ? round : (size_t)__builtin_ctzll(round) % remembered] = address;
  }
  trial->is_unlisted = was_unlisted;
  if (!is_reused)
    ol_report_fault(trial->report, "it leaked: %zu blocks of %zu bytes were freed and none reused",
                    rounds, size);
}

static void starve(ol_trial *trial, const ol_step *step) {
  if (!step->size && !trial->is_starved) return;
  list_step(trial, step);
  trial->is_starved = step->size != 0;
  const uint64_t count = !step->size ? 0 : step->once ? 1 : UINT64_MAX;
  if (trial->malloc_ops)
    trial->malloc_ops->starve(trial->subject->context, trial->is_starved);
  else if (ol_faults_injected(trial->faults, &trial->injected) != OL_OK ||
           ol_faults_arm(trial->faults, step->size, count) != OL_OK)
    ol_report_fault(trial->report, "the kit can't inject failures: %s", ol_last_error());
}

void ol_trial_run_here(ol_trial *trial, const ol_step *step) {
  switch (step->kind) {
  case OL_STEP_ALLOCATE:
    if (trial->allocator) fill_slot(trial, step);
    break;
  case OL_STEP_FREE:
    free_slot(trial, step);
    break;
  case OL_STEP_TRIM:
    if (!trial->allocator || !trial->allocator->ops->trim) break;
    enter_subject(trial, step, "a trim");
    ol_allocator_trim(trial->allocator);
    leave_subject(trial, step);
    break;
  case OL_STEP_REALLOCATE:
    reallocate(trial, step);
    break;
  case OL_STEP_PASS_NULL:
    if (ol_trial_create_allocator(trial)) pass_null(trial, step);
    break;
  case OL_STEP_STARVE:
    starve(trial, step);
    break;
  case OL_STEP_REUSE:
    await_reuse(trial, step);
    break;
  case OL_STEP_END_THREAD:
    if (!trial->second.exists) break;
    enter_subject(trial, step, "the end of a thread");
    ol_second_thread_destroy(&trial->second);
  }
}
