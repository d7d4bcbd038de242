// Starting and stopping a server of this process's own.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/session/socket.h"
#include "client/session/strings.h"
#include "core/base/arena.h"
#include "core/wire/signals.h"

static const double start_seconds = 30, stop_seconds = 10, retry_seconds = 1e-3;
enum { LOG_TAIL_BYTES = 4000, EXIT_CANNOT_RUN = 127 };
#define UNIX_SCHEME "unix:"

// The kernel signals the server when the thread that forked it ends. So it is forked by a keeper, which lives until
// either process ends.
struct td_private_server {
  char address[64], program[PATH_MAX];
  const char **command;
  FILE *log;
  pthread_t keeper;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  pid_t owner;
  pid_t pid;  // 0 until it is forked.
  bool ended;
  int fork_error;
  siginfo_t exit;
};

// Looks near the file that holds this code: in its folder, and where an installation or a build puts the server.
static void find_program(char program[PATH_MAX]) {
  static const char *const places[] = {".", "../bin", "../../bin", "../server"};
  Dl_info info;
  struct link_map *map = NULL;
  bool in_library = dladdr1(places, &info, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name;
  char folder[PATH_MAX];
  if (realpath(in_library ? map->l_name : "/proc/self/exe", folder)) {
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < TD_COUNT(places); i++) {
      bool fits = snprintf(program, PATH_MAX, "%s/%s/tensord", folder, places[i]) < PATH_MAX;
      if (fits && access(program, X_OK) == 0) return;
    }
  }
  (void)snprintf(program, PATH_MAX, "tensord");
}

// What a service manager tells the one process that it has started.
static bool is_for_client(const char *variable) {
  static const char *const starts[] = {"NOTIFY_SOCKET=",         "WATCHDOG_PID=",
                                       "WATCHDOG_USEC=",         "LISTEN_FDS=",
                                       "LISTEN_FDNAMES=",        "LISTEN_PID=",
                                       "LISTEN_PIDFDID=",        "FDSTORE=",
                                       "SYSTEMD_EXEC_PID=",      "MEMORY_PRESSURE_WATCH=",
                                       "MEMORY_PRESSURE_WRITE=", "JOURNAL_STREAM="};
  for (size_t i = 0; i < TD_COUNT(starts); i++) {
    if (strncmp(variable, starts[i], strlen(starts[i])) == 0) return true;
  }
  return false;
}

// unsetenv takes a lock, which another thread may have held at the fork.
static void drop_clients_variables(void) {
  char **kept = environ;
  if (!kept) return;
  for (char **variable = environ; *variable; variable++) {
    if (!is_for_client(*variable)) *kept++ = *variable;
  }
  *kept = NULL;
}

// The keeper has all signals blocked, so none arrives before it is ignored.
static _Noreturn void become_server(const td_private_server *server, pid_t parent) {
  setsid();  // The terminal is the client's.
  td_ignore_job_signals();
  signal(SIGCHLD, SIG_DFL);
  signal(TD_CLIENT_SIGNAL, SIG_DFL);
  if (prctl(PR_SET_PDEATHSIG, TD_CLIENT_SIGNAL) || getppid() != parent) _exit(EXIT_CANNOT_RUN);
  drop_clients_variables();
  dup2(fileno(server->log), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  execvp(server->command[0], (char *const *)server->command);
  _exit(EXIT_CANNOT_RUN);
}

static void *keep_server(void *context) {
  td_private_server *server = context;
  pid_t parent = getpid(), pid = fork();
  if (pid == 0) become_server(server, parent);
  int fork_error = pid < 0 ? errno : 0;
  pthread_mutex_lock(&server->lock);
  server->pid = pid;
  pthread_cond_broadcast(&server->changed);
  pthread_mutex_unlock(&server->lock);
  // It is reaped only under the lock, so that its id is never signalled after that.
  siginfo_t exit = {0};
  if (pid > 0) waitid(P_PID, (id_t)pid, &exit, WEXITED | WNOWAIT);
  pthread_mutex_lock(&server->lock);
  if (pid > 0) waitpid(pid, NULL, WNOHANG);
  server->exit = exit;
  server->fork_error = fork_error;
  server->ended = true;
  pthread_cond_broadcast(&server->changed);
  pthread_mutex_unlock(&server->lock);
  return NULL;
}

// Needs the lock.
static bool wait_for_end(td_private_server *server, double seconds) {
  double deadline = td_monotonic_seconds() + seconds;
  while (!server->ended && td_monotonic_seconds() < deadline) td_wait_on(&server->changed, &server->lock, deadline);
  return server->ended;
}

static td_status explain_end(const td_private_server *server) {
  if (server->fork_error) return td_error(TD_RESOURCE_EXHAUSTED, "cannot fork: %s", strerror(server->fork_error));
  bool signalled = server->exit.si_code == CLD_KILLED || server->exit.si_code == CLD_DUMPED;
  if (!signalled && server->exit.si_status == 0) return NULL;
  char tail[LOG_TAIL_BYTES];
  off_t size = lseek(fileno(server->log), 0, SEEK_END);
  ssize_t bytes = pread(fileno(server->log), tail, sizeof tail, TD_MAX(size - LOG_TAIL_BYTES, 0));
  if (!signalled && server->exit.si_status == EXIT_CANNOT_RUN && bytes <= 0) {
    return td_error(TD_NOT_FOUND, "cannot run %s", server->command[0]);
  }
  while (bytes > 0 && tail[bytes - 1] == '\n') bytes--;
  return td_error(TD_UNAVAILABLE, "%s ended with %s %d: %.*s", server->command[0], signalled ? "signal" : "status",
                  server->exit.si_status, (int)TD_MAX(bytes, 0), tail);
}

static void free_server(td_private_server *server) {
  if (server->log) (void)fclose(server->log);
  free(server->command);
  free(server);
}

td_status td_private_server_stop(td_private_server *server) {
  if (!server) return NULL;
  if (server->owner != getpid()) {
    free_server(server);
    return NULL;
  }
  pthread_mutex_lock(&server->lock);
  while (!server->pid) td_wait_on(&server->changed, &server->lock, INFINITY);
  if (server->pid > 0 && !server->ended) sigqueue(server->pid, TD_CLIENT_SIGNAL, (union sigval){0});
  if (!wait_for_end(server, stop_seconds) && server->pid > 0) kill(server->pid, SIGKILL);
  pthread_mutex_unlock(&server->lock);
  pthread_join(server->keeper, NULL);
  unlink(server->address + strlen(UNIX_SCHEME));
  td_status status = explain_end(server);
  free_server(server);
  return status;
}

static td_status launch(td_private_server *server, td_private_server_options options) {
  // The server removes its socket when it ends, which it could not do for a folder around it. $TMPDIR may be too long.
  uint64_t name[2];
  if (getentropy(name, sizeof name)) return td_error(TD_UNAVAILABLE, "no random bytes: %s", strerror(errno));
  (void)snprintf(server->address, sizeof server->address, UNIX_SCHEME P_tmpdir "/tensord-%016" PRIx64 "%016" PRIx64,
                 name[0], name[1]);
  if (options.program) {
    (void)snprintf(server->program, sizeof server->program, "%s", options.program);
  } else {
    find_program(server->program);
  }
  const char *start[] = {server->program, "--listen", server->address};
  size_t count = td_count_strings(options.arguments);
  if (!(server->command = calloc(TD_COUNT(start) + count + 1, sizeof *server->command))) return td_out_of_memory();
  memcpy(server->command, start, sizeof start);
  for (size_t i = 0; i < count; i++) server->command[TD_COUNT(start) + i] = options.arguments[i];
  if (!(server->log = tmpfile())) return td_error(TD_UNAVAILABLE, "no file for its log: %s", strerror(errno));
  int error = td_start_thread(&server->keeper, keep_server, server);
  return error ? td_error(TD_RESOURCE_EXHAUSTED, "no thread: %s", strerror(error)) : NULL;
}

static td_status wait_until_listening(td_private_server *server) {
  for (double deadline = td_monotonic_seconds() + start_seconds;;) {
    int socket = -1;
    td_status status = td_dial(server->address, TD_OWN_SOCKET, start_seconds, &socket);
    if (!status) {
      close(socket);
      return NULL;
    }
    pthread_mutex_lock(&server->lock);
    bool ended = wait_for_end(server, retry_seconds);
    pthread_mutex_unlock(&server->lock);
    if (ended || td_monotonic_seconds() > deadline) return status;
    td_status_free(status);
  }
}

td_status td_private_server_start(const td_private_server_options *options, td_private_server **server) {
  td_private_server *started = malloc(sizeof *started);
  *server = NULL;
  if (!started) return td_out_of_memory();
  *started =
      (td_private_server){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .owner = getpid()};
  td_status status = launch(started, options ? *options : (td_private_server_options){0});
  if (status) {
    free_server(started);
  } else if ((status = wait_until_listening(started))) {
    td_status end = td_private_server_stop(started);
    td_status_free(end ? status : NULL);
    status = end ? end : status;
  } else {
    *server = started;
  }
  return td_status_prefix(status, "cannot start a private server");
}

const char *td_private_server_address(const td_private_server *server) {
  return server->address;
}
