// Doubly linked lists whose links live inside their members. All zeros is an empty list.
#pragma once

#include <stddef.h>

typedef struct ol_link {
  struct ol_link *previous, *next;
} ol_link;

typedef struct ol_list {
  ol_link *first, *last;
} ol_list;

static inline void ol_list_push(ol_list *list, ol_link *link) {
  *link = (ol_link){.next = list->first};
  *(list->first ? &list->first->previous : &list->last) = link;
  list->first = link;
}

static inline void ol_list_remove(ol_list *list, const ol_link *link) {
  *(link->previous ? &link->previous->next : &list->first) = link->next;
  *(link->next ? &link->next->previous : &list->last) = link->previous;
}
