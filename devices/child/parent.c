#include "devices/child/parent.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/arena.h"
#include "core/base/spin.h"
#include "core/wire/signals.h"

static td_link_reader reader = {UINT64_MAX - 1, true};
static _Thread_local bool is_receiver;

static struct {
  pthread_mutex_t mutex;
  size_t bytes;
  char held[4 << 10];
} output = {PTHREAD_MUTEX_INITIALIZER};

void td_parent_greet(const char *process_name, bool dies_with_server) {
  prctl(PR_SET_NAME, process_name);
  if (dies_with_server) prctl(PR_SET_PDEATHSIG, SIGKILL);
  // These may be sent to the whole process group, and the server decides how long work goes on after them.
  td_ignore_job_signals();
}

// Needs the mutex. If the server has gone, the receiving thread finds that too.
static void write_all(const void *data, size_t bytes, int file) {
  for (size_t done = 0; done < bytes;) {
    struct iovec rest = {(char *)data + done, bytes - done};
    ssize_t sent = td_link_write(TD_LINK_SOCKET_FD, &rest, 1, done ? -1 : file, 0);
    if (sent < 0 && errno != EINTR) return;
    done += (size_t)TD_MAX(sent, 0);
  }
}

static void write_held(void) {
  write_all(output.held, output.bytes, -1);
  output.bytes = 0;
}

static void hold(const void *data, size_t bytes) {
  if (bytes > sizeof output.held - output.bytes) write_held();
  if (bytes > sizeof output.held) {
    write_all(data, bytes, -1);
  } else if (bytes) {
    memcpy(output.held + output.bytes, data, bytes);
    output.bytes += bytes;
  }
}

void td_parent_send(td_link_message message, const void *body) {
  pthread_mutex_lock(&output.mutex);
  hold(&message, sizeof message);
  if (body) hold(body, message.bytes);
  if (!is_receiver || reader.used == reader.filled) write_held();
  pthread_mutex_unlock(&output.mutex);
}

void td_parent_send_outcome(td_link_message message, td_status outcome) {
  td_parent_send(td_link_with_outcome(message, outcome), td_status_message(outcome));
  td_status_free(outcome);
}

void td_parent_pass(td_link_message message, int file) {
  pthread_mutex_lock(&output.mutex);
  write_held();
  write_all(&message, sizeof message, file);
  pthread_mutex_unlock(&output.mutex);
  close(file);
}

void td_parent_flush(void) {
  pthread_mutex_lock(&output.mutex);
  write_held();
  pthread_mutex_unlock(&output.mutex);
}

bool td_parent_receive(td_link_message *message, char **body) {
  is_receiver = true;
  while (td_link_next(&reader, message, body) != TD_LINK_READY) {
    td_parent_flush();
    td_spin_and_poll(&(struct pollfd){TD_LINK_SOCKET_FD, POLLIN});
    if (td_link_fill(&reader, TD_LINK_SOCKET_FD) == TD_LINK_CLOSED) return false;
    // The message may answer what another thread has sent. The lock orders it after all that this had done.
    td_parent_flush();
  }
  return true;
}

int td_parent_take_file(void) {
  return td_link_take_file(&reader);
}
