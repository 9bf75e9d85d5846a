// Preloaded into CPython under qemu-user, so that it can start other Arm programs. The kernel
// would refuse them without a binfmt handler, and registering one changes the whole machine.
#include <alloca.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// This machine's own programs, such as the compiler, couldn't load it.
__attribute__((constructor)) static void hide_from_children(void) { unsetenv("LD_PRELOAD"); }

int execve(const char *path, char *const words[], char *const variables[]) {
  syscall(SYS_execve, path, words, variables);
  const char *emulator = getenv("ONLOAN_QEMU");
  if (errno != ENOEXEC || !emulator) return -1;
  size_t count = 1;
  while (words[count]) count++;
  const char *start[] = {emulator, "-0", words[0], path};
  const char **command = alloca(sizeof start + count * sizeof *words);
  memcpy(command, start, sizeof start);
  memcpy(command + sizeof start / sizeof *start, words + 1, count * sizeof *words);
  return (int)syscall(SYS_execve, command[0], command, variables);
}

// glibc's own doesn't go through the execve above.
int execv(const char *path, char *const words[]) { return execve(path, words, environ); }
