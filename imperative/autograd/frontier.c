// A treap: a search tree by order that is also a heap by a hash of it, and so stays shallow.
#include "imperative/autograd/frontier.h"

static uint64_t priority(int64_t order) {
  const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15), once = (uint64_t)order * golden;
  return (once ^ once >> 32) * golden;
}

static ol_reached **branch(ol_reached *from, int64_t order) {
  return order < from->order ? &from->earlier : &from->later;
}

static void insert(ol_frontier *frontier, ol_reached *added) {
  ol_reached **link = &frontier->top;
  while (*link && priority((*link)->order) > priority(added->order))
    link = branch(*link, added->order);
  ol_reached *rest = *link, **earlier = &added->earlier, **later = &added->later;
  *link = added;
  while (rest) {
    ol_reached ***side = rest->order < added->order ? &earlier : &later;
    **side = rest;
    *side = branch(rest, added->order);
    rest = **side;
  }
  *earlier = *later = NULL;
}

ol_reached *ol_frontier_reach(ol_frontier *frontier, ol_node *node) {
  ol_reached *found = frontier->top;
  while (found && found->order != node->order) found = *branch(found, node->order);
  if (found) return found;
  ol_reached *added = ol_object_allocate(sizeof *added);
  if (!added) return NULL;
  *added = (ol_reached){ol_node_retain(node), NULL, node->order};
  insert(frontier, added);
  return added;
}

ol_reached *ol_frontier_take_latest(ol_frontier *frontier) {
  ol_reached **link = &frontier->top;
  if (!*link) return NULL;
  while ((*link)->later) link = &(*link)->later;
  ol_reached *latest = *link;
  *link = latest->earlier;
  return latest;
}

void ol_reached_release(ol_reached *reached) {
  ol_tensor_release(reached->gradient);
  ol_node_release(reached->node);
  ol_object_free(reached, sizeof *reached);
}
