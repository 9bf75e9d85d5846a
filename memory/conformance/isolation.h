// Runs a trial so that a crash or a hang becomes a fault in its report.
#pragma once

#include "memory/conformance/checks.h"

typedef struct ol_run {
  const ol_check_entry *entry;
  const ol_subject *subject;
  const ol_malloc_adapter *adapter;
  ol_conformance_options options;
  unsigned first_round, end_round;
  // If not NULL, these are run instead of the check, with the subject's own output discarded.
  const ol_step *steps;
  size_t count;
  unsigned watches;
} ol_run;

// In shared memory. NULL, with a message, if there is none.
ol_report *ol_report_create(void);
void ol_report_destroy(ol_report *report);

// A fork copies one thread alone, and the subject may need the others. CUDA refuses a child too.
bool ol_process_can_fork(void);

// Fails only if it can't start the child.
OL_CHECKED ol_status ol_run_in_child(const ol_run *run, ol_report *report);

// A crash or a hang prints its report and ends the process.
OL_CHECKED ol_status ol_run_in_process(const ol_run *run, ol_report *report);

// Leaves out steps of a failed child's report for as long as the same fault remains.
void ol_shorten(const ol_run *run, ol_report *report);

// Writes the message for a report with a fault.
void ol_describe(const ol_run *run, const ol_report *report, FILE *text);
