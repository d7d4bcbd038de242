#include "benchmarks/rig.h"

#include <arpa/inet.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "client/session/socket.h"

static td_private_server *server;
static char token_file[] = P_tmpdir "/tensord-token-XXXXXX", tcp_address[32];
static pid_t pid;

void must(td_status status) {
  if (!status) return;
  fprintf(stderr, "%s: %s\n", td_code_name(td_status_code(status)), td_status_message(status));
  exit(EXIT_FAILURE);
}

void must_hold(bool is_true, const char *what) {
  if (is_true) return;
  perror(what);
  exit(EXIT_FAILURE);
}

int listen_on_loopback(int *port) {
  struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  must_hold(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0,
            "listen");
  *port = ntohs(address.sin_port);
  return listener;
}

void start_server(const char *const *flags) {
  int file = mkstemp(token_file), port = 0, peer = -1;
  must_hold(
      file >= 0 && dprintf(file, "%08x%08x%08x%08x\n", arc4random(), arc4random(), arc4random(), arc4random()) > 0,
      "token");
  close(file);
  close(listen_on_loopback(&port));
  snprintf(tcp_address, sizeof tcp_address, "127.0.0.1:%d", port);
  const char *all[32] = {"--listen",       tcp_address,   "--token-file",  token_file,
                         "--no-cache-dir", "--state-dir", "/dev/null/none"};
  for (size_t i = 0; flags[i]; i++) all[7 + i] = flags[i];
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  must(td_private_server_start(&(td_private_server_options){TENSORD, all}, &server));
  must(td_dial(server_address(), TD_OWN_SOCKET, 10, &peer));
  struct ucred process;
  must_hold(getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &process, &(socklen_t){sizeof process}) == 0, "getsockopt");
  close(peer);
  pid = process.pid;
  td_disconnect(connect_locally());  // Once this is answered, it listens on TCP too.
}

void stop_server(void) {
  unlink(token_file);
  must(td_private_server_stop(server));
}

const char *server_address(void) {
  return td_private_server_address(server);
}

pid_t server_pid(void) {
  return pid;
}

double server_resident_mib(void) {
  char path[64], line[128];
  snprintf(path, sizeof path, "/proc/%d/statm", pid);
  FILE *file = fopen(path, "re");
  must_hold(file && fgets(line, sizeof line, file) && fclose(file) == 0, path);
  return strtod(strchr(line, ' '), NULL) * getpagesize() / (1 << 20);
}

td_session *connect_locally(void) {
  td_session *session = NULL;
  must(td_connect(&(td_connect_options){server_address()}, &session));
  return session;
}

td_session *connect_as_guest(void) {
  enum { NOBODY = 65534 };
  if (getuid() != 0 || seteuid(NOBODY) != 0) return NULL;
  setfsuid(0);
  td_session *session = connect_locally();
  must_hold(seteuid(0) == 0, "seteuid");
  return session;
}

td_session *connect_by_tcp(void) {
  td_session *session = NULL;
  must(td_connect(&(td_connect_options){tcp_address, .token_file = token_file}, &session));
  return session;
}

td_handle compile_text(td_session *session, const char *text) {
  td_handle program = 0;
  must(td_compile_program(session, text, strlen(text), NULL, &program, NULL, NULL));
  must(td_wait(session, program, NULL));
  return program;
}

const char *scale_text(int size, int factor) {
  static _Thread_local char text[256];
  snprintf(text, sizeof text,
           "HloModule scale\nENTRY main {\n x = s32[%d] parameter(0)\n k = s32[] constant(%d)\n"
           " ks = s32[%d] broadcast(k), dimensions={}\n ROOT y = s32[%d] multiply(x, ks)\n}\n",
           size, factor, size, size);
  return text;
}

const char endless_text[] =
    "HloModule endless\n"
    "more {\n x = u32[] parameter(0)\n zero = u32[] constant(0)\n ROOT go = pred[] compare(x, zero), direction=NE\n}\n"
    "step {\n x = u32[] parameter(0)\n ROOT next = u32[] multiply(x, x)\n}\n"
    "ENTRY main {\n x = u32[] parameter(0)\n ROOT last = u32[] while(x), condition=more, body=step\n}\n";

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double percentile(double *samples, size_t count, double part) {
  qsort(samples, count, sizeof *samples, compare);
  return samples[lround(part * (double)(count - 1))];
}

bool show(const char *what, double figure, const char *unit, double least, double most) {
  bool is_met = figure >= least && figure <= most;
  printf("%-62s %10.2f %-6s", what, figure, unit);
  if (least > 0) printf("  at least %g", least);
  if (isfinite(most)) printf("  at most %g", most);
  puts(is_met ? "" : "  MISSED");
  fflush(stdout);
  return is_met;
}
