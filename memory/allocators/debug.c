// The debug allocator: surrounds each block with red zones, and holds freed blocks in quarantine.
//
//   [ padding | red zone | block | red zone | guard page ]
//
// A block with a guard page ends as close to it as its alignment allows.
#include "memory/allocators/decorator.h"
#include "memory/allocators/poison.h"
#include "memory/allocators/shards.h"
#include "memory/os/pages.h"
#include "memory/util/address_map.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  RED_ZONE = 64,
  RED_BYTE = 0xFD,
  FRESH_BYTE = 0xFF, // NaN in every IEEE float type, and -1 in integers
  FREED_BYTE = 0xDD,
  LARGEST_FILL = 256 << 10, // filling more would touch pages that the program never does
  DEFAULT_QUARANTINE = 64 << 20,
  MAX_PROTECTED_BLOCKS = 8192, // each takes two of the 65,530 mappings that Linux allows by default
  MESSAGE_CAPACITY = 256,
};

typedef struct block_entry {
  ol_link link; // in the quarantine
  char *data;
  size_t size;
  ol_block outer;
  char *guard_page; // NULL if it has none
  bool is_freed;
  bool is_protected; // all of `outer` is inaccessible
} block_entry;

typedef struct debug_allocator {
  ol_decorator decorator;
  ol_guard_options options;
  _Atomic size_t protected_blocks;
  ol_shards lock;
  ol_address_map entries; // by `data`, so that a stray free is found safely
  ol_list quarantine;
  size_t quarantined;
} debug_allocator;

static void report(const debug_allocator *self, const char *fault, const void *data, size_t size) {
  char message[MESSAGE_CAPACITY];
  (void)snprintf(message, sizeof message, "%s the block of %zu bytes at %p", fault, size, data);
  if (self->options.report) {
    self->options.report(self->options.context, message);
    return;
  }
  (void)fprintf(stderr, "onloan debug allocator: %s\n", message);
  abort(); // the memory is already corrupt, and `free` has no status to return
}

static bool is_host_memory(const debug_allocator *self) {
  return self->options.memory != OL_MEMORY_DEVICE;
}

static size_t rear_zone_size(const block_entry *entry) {
  return entry->guard_page ? (size_t)(entry->guard_page - entry->data) - entry->size : RED_ZONE;
}

static void fill(char *data, size_t size, int byte) {
  memset(data, byte, size);
  ol_poison(data, size);
}

static bool is_filled_with(const char *data, size_t size, int byte) {
  ol_unpoison(data, size, true);
  return !size || ((unsigned char)data[0] == byte && memcmp(data, data + 1, size - 1) == 0);
}

// Takes the outer block from beneath, and places the inner one in it.
static ol_status place_block(debug_allocator *self, const ol_request *request, block_entry *entry) {
  const size_t page = ol_page_size(), front = OL_MAX(RED_ZONE, request->alignment);
  const bool wants_page = self->options.memory == OL_MEMORY_PAGEABLE && request->size >= page &&
                          self->protected_blocks < MAX_PROTECTED_BLOCKS;
  ol_request outer = *request;
  outer.size = wants_page ? ol_round_up(front + request->size, page) + page
                          : front + request->size + RED_ZONE;
  if (wants_page) outer.alignment = OL_MAX(request->alignment, page);
  OL_TRY(ol_allocate(self->decorator.beneath, &outer, &entry->outer));
  char *start = entry->outer.data;
  entry->data = start + front;
  entry->size = request->size;
  if (!wants_page || !ol_pages_protect(start + outer.size - page, page, false)) return OL_OK;
  self->protected_blocks++;
  entry->guard_page = start + outer.size - page;
  entry->data = start + ((outer.size - page - request->size) & ~(request->alignment - 1));
  return OL_OK;
}

static void free_beneath(debug_allocator *self, block_entry *entry) {
  // Pages that stay protected must never be handed to anyone else.
  const bool is_usable =
      !entry->guard_page || ol_pages_protect(entry->outer.data, entry->outer.size, true);
  if (entry->guard_page) self->protected_blocks--;
  if (is_host_memory(self)) ol_unpoison(entry->outer.data, entry->outer.size, false);
  if (is_usable) ol_free(self->decorator.beneath, &entry->outer);
  free(entry);
}

static ol_status allocate(ol_allocator *allocator, const ol_request *request, ol_block *block) {
  debug_allocator *self = (debug_allocator *)allocator;
  OL_TRY(ol_request_check(request));
  block_entry *entry = calloc(1, sizeof *entry);
  if (!entry) return ol_fail(OL_ERROR_MEMORY, "out of memory for the debug allocator's entries");
  const ol_status status = place_block(self, request, entry);
  if (status != OL_OK) {
    free(entry);
    return status;
  }
  if (is_host_memory(self)) {
    fill(entry->data - RED_ZONE, RED_ZONE, RED_BYTE);
    fill(entry->data + entry->size, rear_zone_size(entry), RED_BYTE);
    if (!request->zeroed) memset(entry->data, FRESH_BYTE, OL_MIN(entry->size, LARGEST_FILL));
    ol_unpoison(entry->data, entry->size, request->zeroed);
  }
  *block = (ol_block){entry->data, entry->size, NULL};
  ol_shards_lock(&self->lock);
  const bool is_added = ol_address_map_add(&self->entries, entry->data, entry);
  ol_shards_unlock(&self->lock);
  if (is_added) return OL_OK;
  free_beneath(self, entry);
  return ol_fail(OL_ERROR_MEMORY, "out of memory for the debug allocator's entries");
}

// Returns the oldest blocks until the quarantine holds no more than `size` bytes.
static void shrink_quarantine(debug_allocator *self, size_t size) {
  for (;;) {
    ol_shards_lock(&self->lock);
    block_entry *entry = self->quarantined > size ? (block_entry *)self->quarantine.last : NULL;
    if (entry) {
      ol_list_remove(&self->quarantine, &entry->link);
      self->quarantined -= entry->outer.size;
      ol_address_map_remove(&self->entries, entry->data);
    }
    ol_shards_unlock(&self->lock);
    if (!entry) return;
    if (is_host_memory(self) && !entry->is_protected &&
        !is_filled_with(entry->data, OL_MIN(entry->size, LARGEST_FILL), FREED_BYTE))
      report(self, "write after free to", entry->data, entry->size);
    free_beneath(self, entry);
  }
}

// Marks the block's entry as freed and returns it, or reports why it can't.
static block_entry *mark_freed(debug_allocator *self, const ol_block *block) {
  ol_shards_lock(&self->lock);
  block_entry *entry = ol_address_map_find(&self->entries, block->data);
  const char *fault = !entry                       ? "stray or double free of"
                      : entry->is_freed            ? "double free of"
                      : entry->size != block->size ? "wrong size in the free of"
                                                   : NULL;
  if (!fault) entry->is_freed = true;
  ol_shards_unlock(&self->lock);
  if (!fault) return entry;
  report(self, fault, block->data, block->size);
  return NULL;
}

static void check_and_poison(const debug_allocator *self, block_entry *entry) {
  if (!is_filled_with(entry->data - RED_ZONE, RED_ZONE, RED_BYTE))
    report(self, "write before the start of", entry->data, entry->size);
  if (!is_filled_with(entry->data + entry->size, rear_zone_size(entry), RED_BYTE))
    report(self, "write past the end of", entry->data, entry->size);
  entry->is_protected =
      entry->guard_page && ol_pages_protect(entry->outer.data, entry->outer.size, false);
  if (entry->is_protected) return;
  fill(entry->data, OL_MIN(entry->size, LARGEST_FILL), FREED_BYTE);
}

static void free_block(ol_allocator *allocator, const ol_block *block) {
  debug_allocator *self = (debug_allocator *)allocator;
  block_entry *entry = mark_freed(self, block);
  if (!entry) return;
  if (is_host_memory(self)) check_and_poison(self, entry);
  ol_shards_lock(&self->lock);
  ol_list_push(&self->quarantine, &entry->link);
  self->quarantined += entry->outer.size;
  ol_shards_unlock(&self->lock);
  shrink_quarantine(self, self->options.quarantine_size);
}

static void trim(ol_allocator *self) {
  shrink_quarantine((debug_allocator *)self, 0);
  ol_decorator_trim(self);
}

static void destroy(ol_allocator *allocator) {
  debug_allocator *self = (debug_allocator *)allocator;
  shrink_quarantine(self, 0);
  for (size_t i = 0; i < self->entries.capacity; i++) {
    block_entry *entry = self->entries.slots[i].value;
    if (!entry) continue;
    report(self, "leak of", entry->data, entry->size);
    free_beneath(self, entry);
  }
  ol_address_map_destroy(&self->entries);
  ol_shards_destroy(&self->lock);
  free(self);
}

static const ol_allocator_ops ops = {.name = "debug",
                                     .allocate = allocate,
                                     .free = free_block,
                                     .trim = trim,
                                     .destroy = destroy,
                                     .zero = ol_decorator_zero};

ol_status ol_guard_create(ol_allocator *beneath, const ol_guard_options *options,
                          ol_allocator **created) {
  OL_TRY(ol_decorator_create(&ops, beneath, sizeof(debug_allocator), created));
  debug_allocator *self = (debug_allocator *)*created;
  if (options) self->options = *options;
  if (!self->options.quarantine_size) self->options.quarantine_size = DEFAULT_QUARANTINE;
  ol_shards_init(&self->lock, NULL);
  return OL_OK;
}
