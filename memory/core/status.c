#include "memory/core/thread_state.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *ol_last_error(void) {
  // A failure leaves no message only if there was no memory to hold one.
  const ol_thread *thread = ol_this_thread;
  return thread && thread->message[0] ? thread->message : "out of memory";
}

void ol_set_error(const char *format, ...) {
  ol_thread *thread = ol_thread_current();
  if (!thread) return;
  char message[OL_MESSAGE_CAPACITY]; // apart, since an argument may be the previous message
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  memcpy(thread->message, message, strlen(message) + 1);
}
