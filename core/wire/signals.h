// The signals between a private server and its client, and those that are not meant for a process that serves another.
#pragma once

#include <signal.h>

// The only one that ends a private server. The kernel sends it when the client has ended, and the client queues it to
// ask for a drain. Valgrind takes SIGRTMAX.
#define TD_CLIENT_SIGNAL (SIGRTMAX - 1)

// All that systemd, Slurm or a terminal may send to every process of a job. Those of a crash or a child are left out.
static inline sigset_t td_job_signals(void) {
  static const int own[] = {SIGABRT, SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
  sigset_t signals;
  sigfillset(&signals);
  for (unsigned i = 0; i < sizeof own / sizeof *own; i++) sigdelset(&signals, own[i]);
  return signals;
}

// Safe between fork and exec. It lasts across exec. Those that are pending are dropped, and none stays blocked.
static inline void td_ignore_job_signals(void) {
  sigset_t signals = td_job_signals();
  for (int number = 1; number < NSIG; number++) {
    if (sigismember(&signals, number) == 1) (void)signal(number, SIG_IGN);
  }
  sigemptyset(&signals);
  sigprocmask(SIG_SETMASK, &signals, NULL);
}
