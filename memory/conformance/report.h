// What a check did and what it found. It lives in shared memory, so it outlasts a crash.
#pragma once

#include <onloan/conformance.h>
#include <stdatomic.h>
#include <stdio.h>

enum { OL_SLOT_COUNT = 4200, OL_MAX_STEPS = 1 << 18, OL_FAULT_CAPACITY = 320 };

typedef enum ol_step_kind {
  OL_STEP_ALLOCATE, // frees the slot's block first, if it has one
  OL_STEP_FREE,     // does nothing if the slot is empty
  OL_STEP_TRIM,
  OL_STEP_REALLOCATE,
  OL_STEP_PASS_NULL, // to a library's realloc, or with a size of 0 to its free
  OL_STEP_STARVE,    // fails the requests beneath, from number `size` on; 0 ends that
  OL_STEP_REUSE,     // allocates and frees until an address repeats
  OL_STEP_END_THREAD,
} ol_step_kind;

// One thing that a check does. Any subset of a check's steps is a valid sequence too.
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

typedef struct ol_report {
  _Atomic uint64_t progress;    // grows with every call to the subject
  const char *_Atomic activity; // the kind of call that began last, as in "during ..."
  const char *_Atomic format;   // of the first fault, which it identifies; NULL if there is none
  char fault[OL_FAULT_CAPACITY];
  bool is_finished;
  unsigned watches; // of the steps
  size_t count;
  ol_step steps[OL_MAX_STEPS]; // since the allocator was last created
} ol_report;

// Prints the call that an OL_STEP_ALLOCATE stands for.
typedef void ol_request_printer(void *context, const ol_step *step, FILE *text);

// Keeps the first fault. Any thread.
void ol_report_fault(ol_report *report, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Prints the last few steps, each on a new line. `print_request` may be NULL.
void ol_report_print_steps(const ol_report *report, ol_request_printer *print_request,
                           void *context, FILE *text);
