// Learns what a library has, and runs the checks on it.
#include "memory/conformance/checks.h"
#include "memory/conformance/os/footprint.h"
#include "memory/conformance/os/library.h"
#include "memory/conformance/runner/commands.h"
#include "memory/conformance/runner/functions.h"
#include "memory/os/pages.h"
#include "memory/os/wait.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SMALLEST_HEAP = 1024, UNBOUNDED = 1 << 30 };

// In the order of the command's words.
enum {
  PATH,
  PREFIX,
  NAME,
  SEED,
  DEADLINE,
  CAPACITY,
  MIN_ALIGNMENT,
  SINGLE_THREADED,
  PRELOADED,
  CHECKS
};

static struct {
  char **words;
  ol_malloc_adapter adapter; // in the parent, its functions only tell which ones there are
  bool is_loaded, never_fills;
  int error_output, sink;
} library;

// Some libraries print a line for each request that the system refuses.
static void starve(bool is_starved) {
  ol_starve_process(is_starved);
  dup2(is_starved ? library.sink : library.error_output, STDERR_FILENO);
}

static ol_status load(ol_malloc_functions *functions) {
  const char *path = library.words[PATH];
  const bool is_missing = library.adapter.is_preloaded && !ol_library_if_loaded(path);
  OL_TRY(ol_load_functions(path, library.words[PREFIX], functions));
  return is_missing ? ol_fail(OL_ERROR_VALUE, "the loader did not preload %s", path) : OL_OK;
}

// Each child loads the library for itself, since that may start threads.
static ol_status create(void *context, ol_allocator *beneath, ol_allocator **allocator) {
  (void)context, (void)beneath;
  if (!library.is_loaded) OL_TRY(load(&library.adapter.functions));
  library.is_loaded = true;
  ol_adapter_complete(&library.adapter, &(ol_subject){0}); // only a fork inherits that
  *allocator = &library.adapter.allocator;
  return OL_OK;
}

typedef struct findings {
  ol_malloc_functions functions;
  bool is_loaded, hooks_threads, ignores_limits; // the last is said of the system
  size_t largest_block; // to within a sixteenth; UNBOUNDED at most, and if the search crashed
} findings;

// From the top down, so that nothing is granted before the answer, which a heap might never merge.
static size_t find_largest_block(const ol_malloc_functions *functions) {
  size_t size = UNBOUNDED;
  while (size >= SMALLEST_HEAP && !functions->malloc(size)) size -= size / 16;
  return size;
}

static bool ignores_limits(void) {
  enum { SIZE = 64 << 20 };
  ol_starve_process(true);
  void *pages = ol_pages_map(SIZE, 1);
  ol_starve_process(false);
  if (pages) ol_pages_unmap(pages, SIZE);
  return pages;
}

static void examine(void *shared) {
  findings *found = shared;
  found->ignores_limits = ignores_limits();
  if (load(&found->functions) != OL_OK) {
    ol_complain();
    return;
  }
  found->hooks_threads = ol_library_hooks_threads(library.words[PATH]);
  found->is_loaded = true;
  dup2(library.sink, STDERR_FILENO);
  if (!strtoull(library.words[CAPACITY], NULL, 10))
    found->largest_block = find_largest_block(&found->functions);
}

// Examines the library in a child. Prints the cause and returns NULL if it can't be loaded.
static const findings *probe(double deadline) {
  findings *found = ol_shared_pages_map(sizeof *found);
  if (!found) return ol_set_error("out of memory"), ol_complain(), NULL;
  found->largest_block = UNBOUNDED;
  ol_child child;
  if (ol_child_start(&child, examine, found) != OL_OK) return ol_complain(), NULL;
  const double end =
      (double)ol_nanoseconds() + ((deadline ? deadline : OL_DEFAULT_DEADLINE) + 1) * 1e9;
  bool has_hung = false;
  while (!has_hung && !ol_child_await(&child, 100)) has_hung = (double)ol_nanoseconds() > end;
  const bool has_crashed = ol_child_finish(&child, has_hung).crash;
  if ((has_hung || has_crashed) && !found->is_loaded)
    (void)fprintf(stderr, "%s %s while it was being loaded\n", library.words[PATH],
                  has_hung ? "hung" : "crashed");
  return found->is_loaded ? found : NULL;
}

static bool is_among(const char *name, int count, char **names) {
  while (count > 0 && strcmp(names[count - 1], name) != 0) count--;
  return count;
}

static ol_status check_names(int count, char **names) {
  for (int i = 0; i < count; i++) {
    size_t index = 0;
    while (index < OL_COUNT_OF(ol_checks) && !is_among(ol_checks[index].name, 1, names + i))
      index++;
    if (index < OL_COUNT_OF(ol_checks)) continue;
    ol_set_error("there is no check '%s'; the checks are: %s", names[i], ol_checks[0].name);
    for (index = 1; index < OL_COUNT_OF(ol_checks); index++)
      ol_set_error("%s, %s", ol_last_error(), ol_checks[index].name);
    return OL_ERROR_VALUE;
  }
  return OL_OK;
}

static const char *missing_function(const ol_malloc_functions *has, ol_check check) {
  if (check == OL_CHECK_ZEROING && !has->calloc) return "calloc";
  if (check == OL_CHECK_ACCOUNTING && !has->usable_size) return "malloc_usable_size";
  return check == OL_CHECK_REALLOC && !has->realloc ? "realloc" : NULL;
}

// Prints the check's line, and its report if it fails.
static ol_status run_check(const ol_check_entry *entry, const ol_subject *subject,
                           const ol_conformance_options *options) {
  printf("%-22s", entry->name);
  if (entry->check == OL_CHECK_FAILURE_PATHS && library.never_fills)
    return puts("skipped: this system can't be made to refuse memory"), OL_OK;
  const char *missing = missing_function(&library.adapter.functions, entry->check);
  const ol_status status =
      missing ? OL_OK : ol_check_run(entry, subject, &library.adapter, options);
  if (missing)
    printf("skipped: there is no %s%s\n", library.words[PREFIX], missing);
  else if (status == OL_OK)
    puts(ol_check_applies(entry->check, subject) ? "ok" : "skipped: it is single-threaded");
  else if (status != OL_ERROR_VALUE)
    printf("FAILED\n\n%s\n\n", ol_last_error());
  return status;
}

int ol_command_check(int count, char **words) {
  const ol_conformance_options options = {strtoull(words[SEED], NULL, 10),
                                          strtod(words[DEADLINE], NULL)};
  if (check_names(count - CHECKS, words + CHECKS) != OL_OK) return ol_complain();
  library.words = words;
  library.adapter = (ol_malloc_adapter){.least_alignment = strtoull(words[MIN_ALIGNMENT], NULL, 10),
                                        .is_library = true,
                                        .is_preloaded = *words[PRELOADED] != '0',
                                        .starve = starve};
  library.error_output = dup(STDERR_FILENO);
  library.sink = ol_open_sink();
  ol_child_enter();
  const findings *found = probe(options.deadline);
  if (!found) return OL_EXIT_BAD_INPUT;
  ol_subject subject = {.name = words[NAME],
                        .create = create,
                        .is_single_threaded = *words[SINGLE_THREADED] != '0',
                        .capacity = strtoull(words[CAPACITY], NULL, 10)};
  // One that grants next to nothing is held to the usual rules, and fails them.
  if (found->largest_block >= SMALLEST_HEAP && found->largest_block < UNBOUNDED) {
    subject.capacity = found->largest_block;
    printf("Its largest block has about %zu bytes, so the checks are scaled to that.\n\n",
           subject.capacity);
  }
  library.adapter.functions = found->functions;
  ol_adapter_complete(&library.adapter, &subject);
  library.never_fills = found->ignores_limits && !subject.capacity;
  int failures = 0;
  unsigned tried = 0, left_out = library.never_fills ? OL_TRY_FULL : 0;
  for (size_t i = 0; i < OL_COUNT_OF(ol_checks); i++) {
    // What a failed check was the first to try is left out after it, so as not to hide other
    // faults.
    ol_check_entry entry = ol_checks[i];
    const unsigned new_features = entry.features & ~tried;
    tried |= entry.features;
    entry.features &= ~left_out;
    if (count > CHECKS && !is_among(entry.name, count - CHECKS, words + CHECKS)) continue;
    const ol_status status = run_check(&entry, &subject, &options);
    if (status != OL_OK) left_out |= new_features;
    if (status == OL_ERROR_VALUE) return puts(""), ol_complain();
    failures += status != OL_OK;
  }
  if (failures > 1) puts("\nStart with the first failure, which may be the cause of the others.");
  if (failures && found->hooks_threads && !library.adapter.is_preloaded)
    puts("\nThe library has its own pthread_create, which is called only with --preload.");
  return failures ? OL_EXIT_FAULT : EXIT_SUCCESS;
}
