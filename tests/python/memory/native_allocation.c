// Makes an allocation on a thread that Python doesn't know.
#include <onloan/extension.h>

#include <pthread.h>

static ol_allocation *allocation;

static void *allocate(void *request) {
  return ol_allocation_create(ol_cpu_place(), request, &allocation) == OL_OK ? allocation : NULL;
}

int allocate_in_thread(int size) {
  ol_request request = {.size = (size_t)size, .alignment = OL_DEFAULT_ALIGNMENT};
  pthread_t thread;
  if (ol_import_runtime() < 0 || pthread_create(&thread, NULL, allocate, &request) != 0) return -1;
  return pthread_join(thread, NULL) == 0 && allocation ? 0 : -1;
}

void release(void) { ol_allocation_release(allocation); }

// On the caller's thread. A block of no bytes is freed again.
void allocate_here(int size) {
  void *data = ol_malloc(ol_cpu_place(), (size_t)size);
  if (!size) ol_malloc_free(data);
}
