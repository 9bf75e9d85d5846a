// A hash table from addresses to pointers. All zeros is an empty map. It takes no lock.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct ol_address_entry {
  const void *key; // NULL in an empty slot
  void *value;
} ol_address_entry;

typedef struct ol_address_map {
  size_t count, capacity; // at most half full
  ol_address_entry *slots;
} ol_address_map;

// `key` isn't NULL, and isn't in the map. Returns false if memory is exhausted.
bool ol_address_map_add(ol_address_map *map, const void *key, void *value);

// Both return the key's value, or NULL if it has none.
void *ol_address_map_find(const ol_address_map *map, const void *key);
void *ol_address_map_remove(ol_address_map *map, const void *key);

static inline void ol_address_map_destroy(ol_address_map *map) { free(map->slots); }
