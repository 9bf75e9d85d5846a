#include "memory/os/segfault.h"

#include "memory/util/compiler.h"

#include <errno.h>
#include <signal.h>

static ol_segfault_handler *_Atomic current;
static struct sigaction previous;

static void pass_on(int number, siginfo_t *info, void *context) {
  // The previous handler may have saved this one in turn, and would call it back without end.
  static OL_THREAD_LOCAL bool is_passing;
  if (is_passing || previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    (void)signal(number, SIG_DFL);
    (void)raise(number);
    return;
  }
  is_passing = true;
  if (previous.sa_flags & SA_SIGINFO)
    previous.sa_sigaction(number, info, context);
  else
    previous.sa_handler(number);
  is_passing = false;
}

static void on_signal(int number, siginfo_t *info, void *context) {
  const int saved_errno = errno;
  if (info->si_code != SEGV_ACCERR || !current(info->si_addr)) pass_on(number, info, context);
  errno = saved_errno;
}

void ol_catch_segfaults(ol_segfault_handler *handler) {
  current = handler;
  // SA_ONSTACK keeps a stack overflow reportable by the previous handler.
  const struct sigaction action = {.sa_sigaction = on_signal,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  struct sigaction replaced;
  if (sigaction(SIGSEGV, &action, &replaced) == 0 && replaced.sa_sigaction != on_signal)
    previous = replaced;
}
