#include "memory/conformance/isolation.h"

#include "memory/conformance/footprint.h"
#include "memory/util/arithmetic.h"
#include "memory/util/compiler.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

enum { TICK_MILLISECONDS = 20, DEADLINES_PER_CHECK = 20 };

static void *map(size_t size, int sharing) {
  void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  return data != MAP_FAILED ? data : ol_fail(NULL, "out of memory for the conformance kit");
}

ol_report *ol_report_create(void) { return map(sizeof(ol_report), MAP_SHARED); }

void ol_report_destroy(ol_report *report) { munmap(report, sizeof *report); }

bool ol_process_can_fork(void) {
  void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (cuda) dlclose(cuda);
  struct stat tasks; // has two links, and one for each thread
  return !cuda && (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink <= 3);
}

static void run_rounds(const ol_run *run, ol_trial *trial) {
  const ol_check_entry *entry = run->entry;
  for (unsigned round = run->first_round; round < run->end_round; round++) {
    trial->report->round = round;
    trial->random = ol_hash(ol_hash(run->options.seed) + round * OL_CHECK_COUNT + entry->check);
    if (round == 0)
      entry->sweep(trial);
    else
      ol_explore(trial, entry->features, entry->watches);
  }
}

static void run_trial(const ol_run *run, ol_report *report, bool is_in_child) {
  ol_trial *trial = map(sizeof *trial, MAP_PRIVATE);
  if (!trial) {
    ol_report_fault(report, "%s", ol_last_error());
    return;
  }
  trial->subject = run->subject;
  trial->adapter = run->adapter;
  trial->report = report;
  trial->is_in_child = is_in_child;
  ol_trial_open(trial);
  if (run->steps) {
    ol_trial_begin(trial, run->watches);
    ol_trial_run(trial, run->steps, run->count);
    ol_trial_end(trial);
  } else {
    run_rounds(run, trial);
  }
  report->is_finished = true;
  if (is_in_child) return;
  ol_trial_close(trial);
  munmap(trial, sizeof *trial);
}

// Waits until `file` is closed, or reports that the deadline has passed and returns false. It
// counts ticks, so that time in which the process was suspended is left out. It also gives up on
// a `child` that passes its limit of resident memory.
static bool await_close(int file, ol_report *report, double deadline, pid_t child) {
  const double ticks_allowed = deadline * 1000 / TICK_MILLISECONDS;
  uint64_t progress = 0;
  for (uint64_t ticks = 0, stalled = 0; (double)stalled < ticks_allowed;) {
    const int ready = poll(&(struct pollfd){file, POLLIN}, 1, TICK_MILLISECONDS);
    if (ready > 0) return true;
    if (ready < 0) continue;
    const int64_t limit = report->resident_limit;
    if (child && limit && ol_resident_bytes(child) > limit) return false;
    stalled = report->progress == progress ? stalled + 1 : 0;
    progress = report->progress;
    if ((double)++ticks < ticks_allowed * DEADLINES_PER_CHECK) continue;
    ol_report_fault(report, "it is too slow: the check took %d times the deadline of %g s",
                    DEADLINES_PER_CHECK, deadline);
    return false;
  }
  ol_report_fault(report, "it hung during %s", report->activity);
  return false;
}

static void report_signal(ol_report *report, int number) {
  ol_report_fault(report, "it crashed (%s) during %s", strsignal(number), report->activity);
}

static _Noreturn void become_child(const ol_run *run, ol_report *report) {
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  if (run->steps) {
    const int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (sink >= 0) dup2(sink, STDOUT_FILENO), dup2(sink, STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
  }
  run_trial(run, report, true);
  (void)fflush(NULL);
  _exit(EXIT_SUCCESS);
}

static ol_status open_pipe(ol_report *report, int ends[2]) {
  memset(report, 0, offsetof(ol_report, steps));
  report->activity = "the start of the check";
  if (pipe(ends) != 0)
    return ol_fail(OL_ERROR_RUNTIME, "the kit can't make a pipe: %s", strerror(errno));
  for (int end = 0; end < 2; end++) fcntl(ends[end], F_SETFD, FD_CLOEXEC);
  return OL_OK;
}

ol_status ol_run_in_child(const ol_run *run, ol_report *report) {
  int ends[2];
  OL_TRY(open_pipe(report, ends));
  (void)fflush(NULL); // or both processes would write what is buffered
  const pid_t child = fork();
  if (child == 0) become_child(run, report);
  const ol_status forked =
      child > 0 ? OL_OK : ol_fail(OL_ERROR_RUNTIME, "the kit can't fork: %s", strerror(errno));
  close(ends[1]);
  const bool is_ended = child > 0 && !await_close(ends[0], report, run->options.deadline, child);
  if (is_ended) kill(child, SIGKILL);
  close(ends[0]);
  OL_TRY(forked);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (is_ended) return OL_OK;
  if (WIFSIGNALED(status))
    report_signal(report, WTERMSIG(status));
  else if (!report->is_finished || WEXITSTATUS(status))
    ol_report_fault(report, "it ended the process with status %d during %s", WEXITSTATUS(status),
                    report->activity);
  return OL_OK;
}

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

static struct {
  const ol_run *run;
  ol_report *report;
  int pipe[2];
  struct sigaction old_actions[OL_COUNT_OF(fatal_signals)];
} watched;

static void restore_handlers(void) {
  for (size_t i = 0; i < OL_COUNT_OF(fatal_signals); i++)
    sigaction(fatal_signals[i], &watched.old_actions[i], NULL);
}

// stdio isn't safe in a handler, but the process is lost anyway. A fault happens again on return.
static void on_fatal_signal(int number) {
  restore_handlers();
  report_signal(watched.report, number);
  ol_describe(watched.run, watched.report, stderr);
  (void)fputc('\n', stderr);
  if (number == SIGABRT) (void)raise(number);
}

static void *watch(void *unused) {
  if (!await_close(watched.pipe[0], watched.report, watched.run->options.deadline, 0)) abort();
  return unused;
}

ol_status ol_run_in_process(const ol_run *run, ol_report *report) {
  watched.run = run, watched.report = report;
  OL_TRY(open_pipe(report, watched.pipe));
  const struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_ONSTACK};
  for (size_t i = 0; i < OL_COUNT_OF(fatal_signals); i++)
    sigaction(fatal_signals[i], &action, &watched.old_actions[i]);
  pthread_t watchdog;
  const bool is_watched = pthread_create(&watchdog, NULL, watch, NULL) == 0;
  if (is_watched) run_trial(run, report, false);
  close(watched.pipe[1]);
  if (is_watched) pthread_join(watchdog, NULL);
  close(watched.pipe[0]);
  restore_handlers();
  return is_watched ? OL_OK : ol_fail(OL_ERROR_RUNTIME, "the kit can't start a thread");
}
