// A heap for each thread, with free lists by powers of two. Other threads return its blocks through
// a lock-free list.
#include "tests/c/conformance/mutants.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CLASSES = 11, SMALLEST = 64, LARGEST = SMALLEST << (CLASSES - 1) };

// What a free block holds.
typedef struct node {
  struct node *next;
  ol_block memory;
} node;

typedef struct heap {
  struct heap *next;
  node *local[CLASSES];
  node *_Atomic remote;
  struct heaps *all;
} heap;

typedef struct heaps {
  ol_allocator allocator, *beneath;
  pthread_key_t key;
  heap *_Atomic first;
} heaps;

static size_t class_of(size_t size) {
  return size <= SMALLEST ? 0 : (size_t)(64 - __builtin_clzll((size - 1) / SMALLEST));
}

static void push_local(heap *own, node *item) {
  node **list = &own->local[class_of(item->memory.size)];
  item->next = *list;
  *list = item;
}

static void push_remote(heap *owner, node *item) {
  item->next = owner->remote;
  if (mutant == REMOTE_PUSH_IS_NOT_ATOMIC)
    owner->remote = item;
  else
    while (!atomic_compare_exchange_weak(&owner->remote, &item->next, item)) continue;
}

static void drain(heap *own) {
  node *item = mutant == DRAIN_IS_NOT_ATOMIC ? own->remote : atomic_exchange(&own->remote, NULL);
  if (mutant == DRAIN_IS_NOT_ATOMIC) own->remote = NULL;
  for (node *next = NULL; item; item = next) {
    next = item->next;
    push_local(own, item);
  }
}

static void empty_heap(heap *own) {
  drain(own);
  for (size_t i = 0; i < CLASSES; i++) {
    while (own->local[i]) {
      const node item = *own->local[i];
      own->local[i] = item.next;
      ol_free(own->all->beneath, &item.memory);
    }
  }
}

static void end_thread(void *argument) {
  heap *own = argument;
  if (mutant == THREAD_EXIT_LOSES_BLOCKS) memset(own->local, 0, sizeof own->local);
  empty_heap(own);
}

static heap *own_heap(heaps *self) {
  heap *own = pthread_getspecific(self->key);
  if (own) return own;
  own = calloc(1, sizeof *own);
  if (!own) return NULL;
  own->all = self;
  own->next = self->first;
  while (!atomic_compare_exchange_weak(&self->first, &own->next, own)) continue;
  pthread_setspecific(self->key, own);
  return own;
}

// The token is the block's heap, or NULL if it came straight from beneath, which uses no tokens.
static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  heaps *self = (heaps *)allocator;
  const size_t alignment =
      mutant == ALIGNMENT_HAS_16_BITS ? (uint16_t)request->alignment : request->alignment;
  if (request->size > LARGEST || alignment > SMALLEST)
    return ol_allocate(self->beneath, request, block);
  heap *own = own_heap(self);
  if (!own) return ol_fail(OL_ERROR_MEMORY, "no memory for a heap");
  const size_t size_class = class_of(request->size);
  if (!own->local[size_class]) drain(own);
  node *item = own->local[size_class];
  ol_block memory = {item};
  if (item && (mutant != LINK_STAYS_IN_LIST || item->next)) own->local[size_class] = item->next;
  if (!item && ol_allocate(self->beneath, &(ol_request){(size_t)SMALLEST << size_class, SMALLEST},
                           &memory) != OL_OK)
    return mutant == FAILURE_HAS_WRONG_STATUS ? OL_ERROR_RUNTIME : OL_ERROR_MEMORY;
  if (request->zeroed) memset(memory.data, 0, request->size);
  *block = (ol_block){memory.data, request->size, own};
  if (mutant == SIZE_IS_ROUNDED) block->size = (size_t)SMALLEST << size_class;
  return OL_OK;
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  heaps *self = (heaps *)allocator;
  heap *owner = block->token;
  if (!owner) {
    ol_free(self->beneath, block);
    return;
  }
  node *item = block->data;
  item->memory = (ol_block){item, (size_t)SMALLEST << class_of(block->size)};
  if (owner == pthread_getspecific(self->key) || mutant == REMOTE_FREE_USES_LOCAL_LIST)
    push_local(owner, item);
  else if (mutant != REMOTE_FREE_IS_DROPPED)
    push_remote(owner, item);
}

static void trim(ol_allocator *self) {
  heap *own = pthread_getspecific(((heaps *)self)->key);
  if (own) empty_heap(own);
}

static void destroy(ol_allocator *allocator) {
  heaps *self = (heaps *)allocator;
  pthread_key_delete(self->key);
  for (heap *own = self->first, *next = NULL; own; own = next) {
    next = own->next;
    empty_heap(own);
    if (mutant != DESTROY_LEAKS_HEAP) free(own);
  }
  free(self);
}

static ol_status create(void *context, ol_allocator *beneath, ol_allocator **allocator) {
  (void)context;
  static const ol_allocator_ops ops = {"thread heaps", allocate, free_block, trim, destroy};
  heaps *self = calloc(1, sizeof *self);
  if (!self || pthread_key_create(&self->key, end_thread) != 0) {
    free(self);
    return ol_fail(OL_ERROR_MEMORY, "out of memory");
  }
  self->allocator.ops = &ops;
  self->beneath = beneath;
  *allocator = &self->allocator;
  return OL_OK;
}

const ol_subject thread_heaps = {.name = "thread heaps", .create = create};
