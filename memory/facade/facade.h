// The facade's calls that aren't public.
#pragma once

#include <onloan/facade.h>

// Gives an allocator on top of `base` that lives for ever. Runs under the facade's lock.
typedef ol_status ol_place_decorator(ol_allocator *base, bool is_default, ol_allocator **decorated);

// Puts a decorator on whatever serves the place, now or after ol_place_install. NULL removes it.
OL_CHECKED ol_status ol_place_decorate(ol_place place, ol_place_decorator *decorate);
