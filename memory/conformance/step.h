// One thing that a check does. Any subset of a check's steps is a valid sequence too.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A subject may refuse the blocks for the slots from the second number on.
enum { OL_SLOT_COUNT = 4200, OL_SLOTS_GRANTED = 384 };

// A step that the subject has no function for does nothing.
typedef enum ol_step_kind {
  OL_STEP_ALLOCATE, // frees the slot's block first, if it has one
  OL_STEP_FREE,     // does nothing if the slot is empty
  OL_STEP_TRIM,
  OL_STEP_REALLOCATE,
  OL_STEP_PASS_NULL, // to a library's realloc for an empty slot, or with a size of 0 to its free
  OL_STEP_MISALIGN,  // passes an invalid alignment to posix_memalign
  OL_STEP_STARVE,    // fails the requests beneath, from number `size` on; 0 ends that
  OL_STEP_REUSE,     // allocates and frees until an address repeats
  OL_STEP_END_THREAD,
} ol_step_kind;

typedef struct ol_step {
  ol_step_kind kind;
  uint32_t alignment;
  size_t size;
  uint16_t slot; // names a block
  // If not 0, this runs while the last single-stepped call is paused after so many instructions.
  uint16_t pause;
  bool zeroed, on_second_thread, is_single_stepped;
  bool once; // with OL_STEP_STARVE, fails only one request
} ol_step;

// Whether a block that one such request gave can serve another of the same size.
static inline bool ol_step_is_plain(const ol_step *step) {
  return step->kind == OL_STEP_ALLOCATE && !step->on_second_thread &&
         step->alignment == (step->size < 8 ? 1 : 8);
}
