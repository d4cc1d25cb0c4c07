/* guest [PART_OF_A_NAME]: vkferry inside a process that is not made for it. */
#include "guest.h"

enum { MAX_CASES = 64, SKIPPED = 77, HANG_SECONDS = 60 };

static struct {
  const char *name;
  void (*run)(void);
} cases[MAX_CASES];
static int case_count;

void add_case(const char *name, void (*run)(void)) {
  ENSURE(case_count < MAX_CASES);
  cases[case_count].name = name;
  cases[case_count++].run = run;
}

void fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: not so: %s (last error: %s)\n", file, line, condition, vkf_last_error());
  _exit(1);
}

void skip(const char *reason) {
  dprintf(STDOUT_FILENO, "skipped: %s\n", reason);
  _exit(SKIPPED);
}

int in_child(void (*body)(void)) {
  fflush(NULL);
  pid_t child = fork();
  ENSURE(child >= 0);
  if (child == 0) {
    /* A timer of its own, since cases block signals and use alarm's. */
    timer_t timer;
    ENSURE(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGKILL}, &timer));
    ENSURE(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = HANG_SECONDS}, NULL));
    body();
    exit(0);
  }
  int status;
  ENSURE(waitpid(child, &status, 0) == child);
  return status;
}

int main(int argc, char **argv) {
  int passed = 0, failed = 0, skipped = 0;
  setrlimit(RLIMIT_CORE, &(struct rlimit){0});
  for (int i = 0; i < case_count; i++) {
    if (argc > 1 && !strstr(cases[i].name, argv[1])) continue;
    printf("%s: ", cases[i].name);
    int status = in_child(cases[i].run);
    if (status == 0) {
      passed++;
      puts("ok");
    } else if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED) {
      skipped++;
    } else {
      failed++;
      printf("FAILED (%s)\n", !WIFSIGNALED(status) ? "status" : WTERMSIG(status) == SIGKILL ? "hung" : strsignal(WTERMSIG(status)));
    }
  }
  printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed > 0 || passed == 0;
}
