// Makes a thread's first call to a library's calloc when the process can map no more memory.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

static void *(*allocate)(size_t count, size_t size);

static void *first_call(void *unused) {
  void *volatile for_the_loader = malloc(1);
  free(for_the_loader);
  (void)unused;
  setrlimit(RLIMIT_AS, &(struct rlimit){0, RLIM_INFINITY});
  return allocate(64, 4);
}

int main(int count, char **words) {
  void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (!library) return EXIT_FAILURE;
  *(void **)&allocate = dlsym(library, "calloc");
  if (!allocate(1, 1)) return EXIT_FAILURE; // takes the first arena
  pthread_t thread;
  return pthread_create(&thread, NULL, first_call, NULL) || pthread_join(thread, NULL);
}
