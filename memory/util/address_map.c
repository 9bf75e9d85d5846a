// Linear probing, with a capacity that is a power of two.
#include "memory/util/address_map.h"

#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

enum { SMALLEST_CAPACITY = 16 };

static size_t first_slot(const ol_address_map *map, const void *key) {
  return ol_hash((uintptr_t)key) >> (__builtin_clzll(map->capacity) + 1);
}

// The slot that holds `key`, or the empty one where it belongs.
static ol_address_entry *probe(const ol_address_map *map, const void *key) {
  size_t index = first_slot(map, key);
  while (map->slots[index].key && map->slots[index].key != key)
    index = (index + 1) & (map->capacity - 1);
  return &map->slots[index];
}

static OL_COLD bool resize(ol_address_map *map, size_t capacity) {
  const ol_address_map resized = {map->count, capacity, calloc(capacity, sizeof *map->slots)};
  if (!resized.slots) return false;
  for (size_t i = 0; i < map->capacity; i++)
    if (map->slots[i].key) *probe(&resized, map->slots[i].key) = map->slots[i];
  free(map->slots);
  *map = resized;
  return true;
}

bool ol_address_map_add(ol_address_map *map, const void *key, void *value) {
  if (2 * map->count >= map->capacity && !resize(map, OL_MAX(2 * map->capacity, SMALLEST_CAPACITY)))
    return false;
  *probe(map, key) = (ol_address_entry){key, value};
  map->count++;
  return true;
}

void *ol_address_map_find(const ol_address_map *map, const void *key) {
  return map->count ? probe(map, key)->value : NULL;
}

void *ol_address_map_remove(ol_address_map *map, const void *key) {
  const ol_address_entry *entry = map->count ? probe(map, key) : NULL;
  if (!entry || !entry->key) return NULL;
  void *value = entry->value;
  // Later entries move back into the gap, so that no probe stops short of them.
  const size_t mask = map->capacity - 1;
  size_t gap = (size_t)(entry - map->slots);
  for (size_t i = (gap + 1) & mask; map->slots[i].key; i = (i + 1) & mask) {
    if (((i - first_slot(map, map->slots[i].key)) & mask) < ((i - gap) & mask)) continue;
    map->slots[gap] = map->slots[i];
    gap = i;
  }
  map->slots[gap] = (ol_address_entry){0};
  if (16 * --map->count < map->capacity && map->capacity > SMALLEST_CAPACITY)
    resize(map, map->capacity / 2);
  return value;
}
