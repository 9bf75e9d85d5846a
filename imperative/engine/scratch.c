#include "imperative/engine/scratch.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

OL_THREAD_LOCAL ol_scratch_stack *ol_this_scratch;

static pthread_key_t key;
static bool has_key;

static void destroy(void *stack) {
  ol_this_scratch = NULL;
  free(stack);
}

OL_AT_LOAD void create_key(void) { has_key = pthread_key_create(&key, destroy) == 0; }

ol_scratch_stack *ol_scratch_create(void) {
  ol_scratch_stack *stack =
      has_key ? aligned_alloc(_Alignof(ol_scratch_stack), sizeof *stack) : NULL;
  if (!stack || pthread_setspecific(key, stack) != 0) {
    free(stack);
    return NULL;
  }
  stack->top = stack->bytes;
  return ol_this_scratch = stack;
}
