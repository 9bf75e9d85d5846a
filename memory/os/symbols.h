// The names of native functions.
#pragma once

#include <stddef.h>

// Writes "function (library.so+0x1234)" for an address of code, with "???" for a function that has
// no symbol. Uses no malloc, so the handler of a fault outside the loader may call it.
void ol_describe_code(const void *address, char *text, size_t capacity);
