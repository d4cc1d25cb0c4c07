/* older_linux 5.14|4.18 COMMAND...: runs a command with the interfaces refused that such a kernel lacks. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PROCMAP_QUERY 0xc0686611u
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

/* Makes a system call fail when an argument has this value in its low half. */
static int refuse(unsigned call, unsigned argument, unsigned value, unsigned error) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * argument),
      BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps});
}

int main(int argc, char **argv) {
  if (argc < 3 || (strcmp(argv[1], "5.14") && strcmp(argv[1], "4.18"))) {
    fputs("usage: older_linux 5.14|4.18 COMMAND...\n", stderr);
    return 2;
  }
  int failed = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || refuse(SYS_ioctl, 1, PROCMAP_QUERY, ENOTTY);
  if (!failed && !strcmp(argv[1], "4.18"))
    failed = refuse(SYS_madvise, 2, POPULATE_READ, EINVAL) || refuse(SYS_madvise, 2, POPULATE_WRITE, EINVAL);
  if (!failed) execvp(argv[2], argv + 2);
  perror("older_linux");
  return 1;
}
