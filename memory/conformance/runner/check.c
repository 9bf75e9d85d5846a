// Presents a library to the kit as an allocator, and runs the checks on it.
#include "memory/conformance/checks.h"
#include "memory/conformance/footprint.h"
#include "memory/conformance/runner/commands.h"
#include "memory/conformance/runner/library.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct adapter {
  ol_allocator allocator;
  const char *path, *prefix;
  ol_library library; // in the parent, only tells which functions there are
  bool is_loaded;
  struct rlimit address_space;
  int error_output, sink;
} adapter;

typedef enum function { MALLOC, CALLOC, POSIX_MEMALIGN, ALIGNED_ALLOC, MEMALIGN, NONE } function;

typedef struct call {
  function function;
  size_t first, size; // `first` is a count or an alignment
} call;

// malloc aligns a block for any object that fits it. malloc(0) may give NULL, as C allows.
static call choose_call(const ol_library *library, size_t size, size_t alignment, bool zeroed) {
  const bool is_natural = alignment <= _Alignof(max_align_t);
  if (!is_natural || alignment > OL_MAX(size, 1)) {
    const size_t at_least = OL_MAX(alignment, sizeof(void *));
    if (library->aligned_alloc && size % at_least == 0)
      return (call){ALIGNED_ALLOC, at_least, size};
    if (library->memalign && (size % 2 || !library->posix_memalign))
      return (call){MEMALIGN, at_least, size};
    if (library->posix_memalign) return (call){POSIX_MEMALIGN, at_least, size};
    if (library->aligned_alloc && size < PTRDIFF_MAX)
      return (call){ALIGNED_ALLOC, at_least, ol_round_up(size, at_least)};
    if (!is_natural) return (call){NONE};
    size = alignment;
  }
  if (!zeroed || !library->calloc) return (call){MALLOC, 0, size};
  if (size == SIZE_MAX) return (call){CALLOC, SIZE_MAX / 2 + 9, 2}; // the product wraps to 16
  return size % 4 ? (call){CALLOC, 1, size} : (call){CALLOC, size / 4, 4};
}

static void *make_call(const ol_library *library, call chosen) {
  void *data = NULL;
  switch (chosen.function) {
  case MALLOC:
    return library->malloc(chosen.size);
  case CALLOC:
    return library->calloc(chosen.first, chosen.size);
  case POSIX_MEMALIGN:
    return library->posix_memalign(&data, chosen.first, chosen.size) == 0 ? data : NULL;
  case ALIGNED_ALLOC:
    return library->aligned_alloc(chosen.first, chosen.size);
  case MEMALIGN:
    return library->memalign(chosen.first, chosen.size);
  default:
    return NULL;
  }
}

static void print_request(void *context, const ol_step *step, FILE *text) {
  static const char *const formats[] = {[CALLOC] = "calloc(%zu, %zu)",
                                        [POSIX_MEMALIGN] = "posix_memalign(%zu, %zu)",
                                        [ALIGNED_ALLOC] = "aligned_alloc(%zu, %zu)",
                                        [MEMALIGN] = "memalign(%zu, %zu)",
                                        [NONE] = "NULL"};
  const adapter *self = context;
  const call chosen = choose_call(&self->library, step->size, step->alignment, step->zeroed);
  if (chosen.function == MALLOC)
    (void)fprintf(text, "malloc(%zu)", chosen.size);
  else
    (void)fprintf(text, formats[chosen.function], chosen.first, chosen.size);
}

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  const ol_library *library = &((adapter *)allocator)->library;
  const size_t size = request->size;
  const call chosen = choose_call(library, size, request->alignment, request->zeroed);
  void *data = make_call(library, chosen);
  if (!data && !size)
    data = make_call(library, choose_call(library, 1, request->alignment, request->zeroed));
  if (!data) return ol_fail(OL_ERROR_MEMORY, "it returned NULL");
  if (request->zeroed && chosen.function != CALLOC && size <= PTRDIFF_MAX / 4)
    memset(data, 0, size);
  *block = (ol_block){data, size, NULL};
  return OL_OK;
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  ((adapter *)allocator)->library.free(block->data);
}

static void trim(ol_allocator *allocator) { ((adapter *)allocator)->library.trim(1); }

static void *reallocate(void *context, void *data, size_t size) {
  return ((adapter *)context)->library.realloc(data, size);
}

static size_t usable_size(void *context, void *data) {
  const ol_library *library = &((adapter *)context)->library;
  return library->usable_size ? library->usable_size(data) : SIZE_MAX;
}

// Some libraries print a line for each request that the system refuses.
static void starve(void *context, bool is_starved) {
  const adapter *self = context;
  struct rlimit limit = self->address_space;
  if (is_starved) limit.rlim_cur = (rlim_t)ol_process_bytes("VmSize:");
  setrlimit(RLIMIT_AS, &limit);
  dup2(is_starved ? self->sink : self->error_output, STDERR_FILENO);
}

// Each check's child loads the library for itself, since that may start threads.
static ol_status create(void *context, ol_allocator *beneath, ol_allocator **allocator) {
  (void)beneath;
  static ol_allocator_ops ops = {"library", allocate, free_block};
  adapter *self = context;
  if (!self->is_loaded) OL_TRY(ol_library_load(self->path, self->prefix, &self->library));
  self->is_loaded = true;
  ops.trim = self->library.trim ? trim : NULL;
  self->allocator.ops = &ops;
  *allocator = &self->allocator;
  return OL_OK;
}

// Loads the library in a child, to learn which functions it has.
static bool probe(adapter *self, double deadline) {
  ol_library *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = shared == MAP_FAILED ? -1 : fork();
  if (child == 0) {
    alarm((unsigned)OL_MIN(deadline, 1e6) + 1);
    _exit(ol_library_load(self->path, self->prefix, shared) == OL_OK ? 0 : ol_complain());
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) return perror("can't start a process"), false;
  if (WIFSIGNALED(status))
    (void)fprintf(stderr, "%s %s while it was being loaded\n", self->path,
                  WTERMSIG(status) == SIGALRM ? "hung" : "crashed");
  self->library = *shared;
  return status == 0;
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

static const char *missing_function(const ol_library *library, ol_check check) {
  if (check == OL_CHECK_ZEROING && !library->calloc) return "calloc";
  if (check == OL_CHECK_ACCOUNTING && !library->usable_size) return "malloc_usable_size";
  return check == OL_CHECK_COUNT && !library->realloc ? "realloc" : NULL;
}

int ol_command_check(int count, char **words) {
  adapter self = {.path = words[0], .prefix = words[1]};
  const ol_conformance_options options = {strtoull(words[3], NULL, 10), strtod(words[4], NULL)};
  char **chosen = words + 5;
  if (check_names(count - 5, chosen) != OL_OK) return ol_complain();
  if (!probe(&self, options.deadline)) return OL_EXIT_BAD_INPUT;
  getrlimit(RLIMIT_AS, &self.address_space);
  self.error_output = dup(STDERR_FILENO);
  self.sink = open("/dev/null", O_WRONLY);
  const ol_library *library = &self.library;
  const bool aligns = library->posix_memalign || library->aligned_alloc || library->memalign;
  const ol_malloc_ops ops = {print_request, library->realloc ? reallocate : NULL, usable_size,
                             starve};
  const ol_subject subject = {.name = words[2],
                              .create = create,
                              .context = &self,
                              .largest_alignment = aligns ? 4096 : _Alignof(max_align_t)};
  int failures = 0;
  for (const ol_check_entry *entry = ol_checks; entry < ol_checks + OL_COUNT_OF(ol_checks);
       entry++) {
    if (count > 5 && !is_among(entry->name, count - 5, chosen)) continue;
    printf("%-22s", entry->name);
    const char *missing = missing_function(library, entry->check);
    const ol_status status = missing ? OL_OK : ol_check_run(entry, &subject, &ops, &options);
    if (status == OL_ERROR_VALUE) return puts(""), ol_complain();
    if (missing)
      printf("skipped: there is no %s%s\n", self.prefix, missing);
    else if (status == OL_OK)
      puts("ok");
    else
      printf("FAILED\n\n%s\n\n", ol_last_error());
    failures += status != OL_OK;
  }
  if (failures > 1) puts("\nStart with the first failure, which may be the cause of the others.");
  return failures ? OL_EXIT_FAULT : EXIT_SUCCESS;
}
