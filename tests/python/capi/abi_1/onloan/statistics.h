// What each place holds. All calls work from any thread.
#ifndef ONLOAN_STATISTICS_H
#define ONLOAN_STATISTICS_H

#include <onloan/place.h>

OL_EXTERN_C_BEGIN

// Exact when no other thread is changing them.
typedef struct ol_stats {
  int64_t allocated; // bytes requested and not yet freed
  int64_t peak_allocated;
  int64_t reserved; // bytes held from the system or the device, caches included
  int64_t peak_reserved;
  int64_t borrowed;         // bytes spanned by borrows that are not yet given back
  int64_t copied;           // bytes that copies have written since the process began
  int64_t live_borrows;     // borrows that are not yet given back
  int64_t pending_releases; // those of them that only wait for the GIL
} ol_stats;

OL_CHECKED ol_status ol_stats_read(ol_place place, ol_stats *stats);

// Lowers both peaks to the present values.
OL_CHECKED ol_status ol_stats_reset_peaks(ol_place place);

OL_EXTERN_C_END
#endif
