#include "memory/conformance/runner/commands.h"

#include <onloan/status.h>
#include <stdio.h>
#include <string.h>

int ol_complain(void) {
  (void)fprintf(stderr, "%s\n", ol_last_error());
  return OL_EXIT_BAD_INPUT;
}

int main(int count, char **words) {
  if (count >= 11 && !strcmp(words[1], "check")) return ol_command_check(count - 2, words + 2);
  if ((count == 4 || count == 6) && !strcmp(words[1], "replay"))
    return ol_command_replay(count - 2, words + 2);
  ol_set_error("run this through `python -m onloan.testing`");
  return ol_complain();
}
