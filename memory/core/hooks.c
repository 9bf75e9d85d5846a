#include "memory/core/hooks.h"

#include "memory/core/borrow.h"

static bool always(void) { return true; }
static bool never(void) { return false; }
static void drain_nothing(void) {}
static void *enter_plain_wait(void) { return NULL; }
static void leave_plain_wait(void *token) { (void)token; }
static void observe_nothing(const ol_event *event) { (void)event; }

// `defer_release` stays NULL: without a host, no borrow is hosted.
ol_runtime_hooks ol_hooks = {
    .is_attached = always,
    .end_borrow = ol_borrow_end,
    .drain = drain_nothing,
    .enter_wait = enter_plain_wait,
    .leave_wait = leave_plain_wait,
    .is_interrupted = never,
    .observe = observe_nothing,
};

_Atomic bool ol_observing;
