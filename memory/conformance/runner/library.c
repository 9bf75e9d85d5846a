#include "memory/conformance/runner/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

// A library's calloc that calls malloc must get its own, as it would if it were preloaded.
// The sanitizers refuse that flag.
#if defined(RTLD_DEEPBIND) && !defined(OL_SANITIZED)
enum { OWN_SYMBOLS_FIRST = RTLD_DEEPBIND };
#else
enum { OWN_SYMBOLS_FIRST = 0 };
#endif

// dlsym also searches the library's dependencies, and would find the C library's malloc.
static void *find(void *handle, const char *prefix, const char *name) {
  char symbol[256];
  (void)snprintf(symbol, sizeof symbol, "%s%s", prefix, name);
  void *function = dlsym(handle, symbol);
  struct link_map *own = NULL;
  Dl_info found;
  if (!function || dlinfo(handle, RTLD_DI_LINKMAP, (void *)&own) != 0 || !dladdr(function, &found))
    return NULL;
  return found.dli_fname == own->l_name ? function : NULL;
}

ol_status ol_library_load(const char *path, const char *prefix, ol_malloc_functions *library) {
  *library = (ol_malloc_functions){0};
  void *handle = dlopen(path, RTLD_NOW | OWN_SYMBOLS_FIRST);
  if (!handle) {
    const char *cause = dlerror();
    const bool needs_preload = strstr(cause, "cannot be dlopen") || strstr(cause, "static TLS");
    return ol_fail(OL_ERROR_VALUE, "can't load %s%s", cause,
                   needs_preload ? "; try --preload" : "");
  }
  // Of a function's names, the first that is found counts.
  const struct {
    void *function;
    const char *name, *prefix;
  } wanted[] = {{&library->malloc, "malloc"},
                {&library->free, "free"},
                {&library->calloc, "calloc"},
                {&library->realloc, "realloc"},
                {&library->posix_memalign, "posix_memalign"},
                {&library->aligned_alloc, "aligned_alloc"},
                {&library->memalign, "memalign"},
                {&library->usable_size, "malloc_usable_size"},
                {&library->usable_size, "malloc_size"},
                {&library->usable_size, "msize"},
                {&library->usable_size, "usable_size"},
                {&library->trim, "malloc_trim"},
                {&library->trim, "collect"},
                {&library->trim, "ReleaseFreeMemory", "MallocExtension_"}};
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    void **function = (void **)wanted[i].function;
    if (!*function)
      *function = find(handle, wanted[i].prefix ? wanted[i].prefix : prefix, wanted[i].name);
  }
  if (library->malloc && library->free) return OL_OK;
  return ol_fail(OL_ERROR_VALUE,
                 "%s exports no %s%s of its own; `nm -D --defined-only` lists its names, and "
                 "--prefix gives what they start with",
                 path, prefix, library->malloc ? "free" : "malloc");
}

bool ol_library_is_loaded(const char *path) { return dlopen(path, RTLD_LAZY | RTLD_NOLOAD); }

bool ol_library_hooks_threads(const char *path) {
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  return handle && find(handle, "", "pthread_create") && !find(handle, "", "printf");
}
