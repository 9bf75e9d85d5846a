#include "pybind/support/free_list.h"

static ol_py_free_list *first;

void ol_py_register_free_list(ol_py_free_list *free_list, freefunc free_object) {
  free_list->free_object = free_object;
  free_list->next = first;
  first = free_list;
}

void ol_py_clear_free_lists(void) {
  for (ol_py_free_list *list = first; list; list = list->next)
    while (list->count) list->free_object(list->objects[--list->count]);
}
