// stack and concat, for callers that have rules and sources of their own. They count no copy.
#pragma once

#include "imperative/copy/rules.h"
#include "imperative/copy/sources.h"

// Stacks at least one source along `axis`, or concatenates them unless `adds_axis` is set.
OL_CHECKED ol_status ol_join(const ol_sources *sources, bool adds_axis, int64_t axis,
                             ol_rules *rules, ol_place place, ol_tensor **result);

// Likewise into `out`, which has the rules' dtype. A refusal leaves it as it was.
OL_CHECKED ol_status ol_join_into(const ol_sources *sources, bool adds_axis, int64_t axis,
                                  ol_rules *rules, const ol_tensor *out);
