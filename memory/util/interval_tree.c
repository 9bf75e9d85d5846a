// A treap, ordered by start and then by sequence number.
#include "memory/util/interval_tree.h"

#include "memory/util/arithmetic.h"

#include <stdbool.h>

static bool precedes(const ol_interval *a, const ol_interval *b) {
  if (a->start != b->start) return a->start < b->start;
  return a->sequence != b->sequence ? a->sequence < b->sequence : (uintptr_t)a < (uintptr_t)b;
}

// A hash, which keeps the tree balanced in whatever order the members come.
static uint64_t priority(const ol_interval *node) {
  return ol_hash((uintptr_t)node + node->sequence);
}

static void absorb(ol_interval *node, const ol_interval *child) {
  if (!child) return;
  if (child->last_end > node->last_end) node->last_end = child->last_end;
  if (child->first_sequence < node->first_sequence) node->first_sequence = child->first_sequence;
}

static ol_interval *summarise(ol_interval *node) {
  node->last_end = node->end;
  node->first_sequence = node->sequence;
  absorb(node, node->left);
  absorb(node, node->right);
  return node;
}

static void split(ol_interval *tree, const ol_interval *key, ol_interval **before,
                  ol_interval **after) {
  if (!tree) {
    *before = *after = NULL;
  } else if (precedes(tree, key)) {
    split(tree->right, key, &tree->right, after);
    *before = summarise(tree);
  } else {
    split(tree->left, key, before, &tree->left);
    *after = summarise(tree);
  }
}

static ol_interval *join(ol_interval *before, ol_interval *after) {
  if (!before || !after) return before ? before : after;
  if (priority(before) > priority(after)) {
    before->right = join(before->right, after);
    return summarise(before);
  }
  after->left = join(before, after->left);
  return summarise(after);
}

void ol_intervals_add(ol_interval **set, ol_interval *interval) {
  ol_interval *root = *set;
  if (root && priority(root) > priority(interval)) {
    ol_intervals_add(precedes(interval, root) ? &root->left : &root->right, interval);
    summarise(root);
  } else {
    split(root, interval, &interval->left, &interval->right);
    *set = summarise(interval);
  }
}

void ol_intervals_remove(ol_interval **set, const ol_interval *interval) {
  ol_interval *root = *set;
  if (root == interval) {
    *set = join(root->left, root->right);
  } else if (root) {
    ol_intervals_remove(precedes(interval, root) ? &root->left : &root->right, interval);
    summarise(root);
  }
}

ol_interval *ol_intervals_find(ol_interval *set, const ol_interval *wanted) {
  for (; set && set->last_end > wanted->start && set->first_sequence < wanted->sequence;
       set = set->left) {
    if (set->start >= wanted->end) continue;
    ol_interval *later = ol_intervals_find(set->right, wanted);
    if (later) return later;
    if (set->end > wanted->start && set->sequence < wanted->sequence) return set;
  }
  return NULL;
}
