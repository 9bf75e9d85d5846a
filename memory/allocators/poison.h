// Tells AddressSanitizer and Valgrind which bytes may be used.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Whether either tool is looking. The other calls are pointless if not.
bool ol_poison_is_watched(void);

void ol_poison(const void *data, size_t size);
void ol_unpoison(const void *data, size_t size, bool is_initialised);
