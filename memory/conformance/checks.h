// The checks, which choose the steps that a trial runs.
#pragma once

#include "memory/conformance/generator.h"

enum { OL_DEFAULT_DEADLINE = 30 }; // in seconds

// A check has rounds. The first runs `sweep`, and each of the others explores a random space.
typedef struct ol_check_entry {
  ol_check check;
  const char *name;
  void (*sweep)(ol_trial *trial);
  unsigned features, watches; // for ol_explore, which isn't called if it would watch nothing
} ol_check_entry;

// The most basic first, since their faults may upset the later checks too.
extern const ol_check_entry ol_checks[OL_CHECK_COUNT];

// False if the subject lacks what the check tests.
bool ol_check_applies(ol_check check, const ol_subject *subject);

// ol_conformance_check_with for a subject that may have an adapter.
OL_CHECKED ol_status ol_check_run(const ol_check_entry *entry, const ol_subject *subject,
                                  const ol_malloc_adapter *adapter,
                                  const ol_conformance_options *options);

void ol_check_cross_thread(ol_trial *trial);
void ol_check_races(ol_trial *trial);
