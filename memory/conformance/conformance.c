// The kit's public calls.
#include "memory/conformance/buffer_heap.h"
#include "memory/conformance/isolation.h"
#include "memory/conformance/os/child.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_SEED = 1, LEAST_CAPACITY = 1024 };

// A heap has more calls and states than an ol_allocator, and no allocator beneath that would show a
// fault at once.
enum { ROUNDS_FOR_ALLOCATOR = 8, ROUNDS_FOR_HEAP = 96 };

static const ol_check_entry *find_entry(ol_check check) {
  for (size_t i = 0; i < OL_COUNT_OF(ol_checks); i++)
    if (ol_checks[i].check == check) return &ol_checks[i];
  return NULL;
}

const char *ol_check_name(ol_check check) {
  const ol_check_entry *entry = find_entry(check);
  return entry ? entry->name : "an unknown check";
}

// Leaves `*value` as it is if the variable is unset, empty or 0.
static ol_status read_variable(const char *name, double *value) {
  const char *text = getenv(name);
  char *end = NULL;
  const double number = text ? strtod(text, &end) : 0;
  if (text && (*end || !(number >= 0 && number < 0x1p53)))
    return ol_fail(OL_ERROR_VALUE, "%s must be a number from 0 to 2^53, not '%s'", name, text);
  if (number > 0) *value = number;
  return OL_OK;
}

static ol_status complete(ol_conformance_options *options) {
  double seed = DEFAULT_SEED, deadline = OL_DEFAULT_DEADLINE, in_process = 0;
  OL_TRY(read_variable("ONLOAN_CONFORMANCE_SEED", &seed));
  OL_TRY(read_variable("ONLOAN_CONFORMANCE_DEADLINE", &deadline));
  OL_TRY(read_variable("ONLOAN_CONFORMANCE_IN_PROCESS", &in_process));
  if (!(options->deadline >= 0))
    return ol_fail(OL_ERROR_VALUE, "a deadline can't be %g s", options->deadline);
  if (!options->seed) options->seed = (uint64_t)seed;
  if (options->deadline == 0) options->deadline = deadline;
  options->in_process |= in_process > 0;
  return OL_OK;
}

void ol_describe(const ol_run *run, ol_text *text) {
  const ol_subject *subject = &run->subject;
  const ol_report *report = &run->report;
  ol_append(text, "%s fails the %s check: %.*s\nThe seed is %" PRIu64 ".",
            subject->name ? subject->name : "the allocator", run->entry.name, OL_FAULT_CAPACITY,
            report->fault, run->options.seed);
  if (report->count)
    ol_append(text, " These steps lead to it:");
  else if (run->entry.check == OL_CHECK_RACES)
    ol_append(text, " Threads were running freely, in an order that can't be repeated.");
  ol_report_print_steps(report, run->adapter, text);
}

static ol_status run_and_describe(ol_run *run) {
  const ol_report *report = &run->report;
  // Each child loads a library anew, and a preloaded one must cope with a fork.
  const bool is_library = run->adapter && run->adapter->is_library;
  const bool is_isolated = !run->options.in_process && run->subject.memory != OL_MEMORY_DEVICE &&
                           (is_library || ol_process_can_fork());
  const unsigned random_rounds = run->adapter ? ROUNDS_FOR_HEAP : ROUNDS_FOR_ALLOCATOR;
  const unsigned rounds = 1 + (run->entry.watches ? random_rounds : 0);
  for (; run->first_round < rounds && !report->format;
       run->first_round = OL_MAX(run->first_round, report->round) + 1) {
    run->end_round = is_isolated && is_library ? run->first_round + 1 : rounds;
    OL_TRY((is_isolated ? ol_run_in_child : ol_run_in_process)(run));
  }
  if (!report->format) return OL_OK;
  if (is_isolated) ol_shorten(run);
  ol_text message = {""};
  ol_describe(run, &message);
  return ol_fail(OL_ERROR_RUNTIME, "%s", message.data);
}

ol_status ol_check_run(const ol_check_entry *entry, const ol_subject *subject,
                       const ol_malloc_adapter *adapter, const ol_conformance_options *options) {
  ol_conformance_options completed = options ? *options : (ol_conformance_options){0};
  OL_TRY(complete(&completed));
  if (subject->capacity && subject->capacity < LEAST_CAPACITY)
    return ol_fail(OL_ERROR_VALUE, "a capacity must be at least %d bytes, not %zu", LEAST_CAPACITY,
                   subject->capacity);
  if (!ol_check_applies(entry->check, subject)) return OL_OK;
  ol_run *run = ol_run_create();
  if (!run) return OL_ERROR_MEMORY;
  run->entry = *entry, run->subject = *subject, run->adapter = adapter, run->options = completed;
  const ol_status status = run_and_describe(run);
  ol_run_destroy(run);
  return status;
}

ol_status ol_conformance_check_with(const ol_subject *subject, ol_check check,
                                    const ol_conformance_options *options) {
  if (!subject || !!subject->allocator + !!subject->create + !!subject->heap.init != 1)
    return ol_fail(OL_ERROR_VALUE, "a subject needs either `allocator`, `create` or `heap.init`");
  const ol_check_entry *entry = find_entry(check);
  if (!entry) return ol_fail(OL_ERROR_VALUE, "there is no check %d", check);
  ol_subject adapted = *subject;
  const ol_malloc_adapter *adapter = NULL;
  if (subject->heap.init) OL_TRY(ol_buffer_heap_adapt(&adapted, &adapter));
  return ol_check_run(entry, &adapted, adapter, options);
}

ol_status ol_conformance_check(const ol_subject *subject, ol_check check) {
  return ol_conformance_check_with(subject, check, NULL);
}

ol_status ol_conformance_run(const ol_subject *subject) {
  for (size_t i = 0; i < OL_COUNT_OF(ol_checks); i++)
    OL_TRY(ol_conformance_check(subject, ol_checks[i].check));
  return OL_OK;
}
