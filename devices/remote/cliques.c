#include "devices/remote/cliques.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

// Of one executor. It may have more than it keeps while they are in use, or a job's.
enum { KEPT_CLIQUES = 8, MOST_CLIQUES = 32 };
// What an executor says that a clique takes is believed only up to this.
#define MOST_CLIQUE_BYTES (UINT64_C(4) << 30)

// Those that have not been aborted, the least recently used first.
static remote_clique *cliques;

static ptrdiff_t place_of(const remote_lineup *lineup, const remote_life *life) {
  for (size_t i = 0; i < lineup->count; i++) {
    if (lineup->members[i].life == life) return (ptrdiff_t)i;
  }
  return -1;
}

static bool includes(const remote_clique *self, const remote_life *life) {
  return place_of(&self->lineup, life) >= 0;
}

static void set_bytes(remote_clique *self, size_t place, uint64_t bytes) {
  if (bytes == self->bytes[place]) return;
  remote_device *device = self->lineup.members[place].life->device;
  const td_device_options *options = &device->options.device;
  int64_t added = (int64_t)bytes - (int64_t)self->bytes[place];
  device->options.gpu_counts->communicator_bytes += (uint64_t)added;
  self->bytes[place] = bytes;
  if (options->on_communicators) options->on_communicators(options->context, &device->base, added);
}

// ---- Ending ----

static void free_if_done(remote_clique *self) {
  if (self->users || !self->failure) return;
  for (size_t i = 0; i < self->lineup.count; i++) {
    self->lineup.members[i].life->member_count -= self->lineup.gang->job != 0;
    remote_life_release(self->lineup.members[i].life);
  }
  td_status_free(self->failure);
  free(self);
}

static void condemn(remote_clique *self, td_status cause) {
  if (!self->failure) self->failure = td_status_clone(cause);
}

static bool has_condemned(const remote_life *life) {
  for (const remote_clique *each = cliques; each; each = each->next) {
    if (each->failure && includes(each, life)) return true;
  }
  return false;
}

// An executor is told of all at once, as it cannot abort one while the kernel of another is stuck.
static void abort_condemned(void) {
  remote_clique *each = NULL, *after = NULL;
  DL_FOREACH_SAFE(cliques, each, after) {
    if (!each->failure) continue;
    DL_DELETE(cliques, each);
    for (size_t i = 0; i < each->lineup.count; i++) {
      const remote_life *life = each->lineup.members[i].life;
      set_bytes(each, i, 0);
      remote_tell_outcome(life, (td_link_message){TD_REMOTE_ABORT, 0, each->name, has_condemned(life)}, each->failure);
    }
    free_if_done(each);
  }
}

void remote_clique_abort(remote_clique *clique, td_status cause) {
  if (clique->failure) return;
  uint64_t job = clique->lineup.gang->job;
  for (remote_clique *each = cliques; each; each = each->next) {
    if (each == clique || (job && each->lineup.gang->job == job)) condemn(each, cause);
  }
  abort_condemned();
}

void remote_abort_cliques_of(const remote_life *life, td_status cause) {
  for (remote_clique *each = cliques; each; each = each->next) {
    if (includes(each, life)) condemn(each, cause);
  }
  abort_condemned();
}

void remote_abort_job_of(uint64_t stream, td_status cause) {
  for (remote_clique *each = cliques; each; each = each->next) {
    for (size_t i = 0; each->lineup.gang->job && i < each->lineup.count; i++) {
      if (each->lineup.members[i].stream == stream) condemn(each, cause);
    }
  }
  abort_condemned();
}

static void wear_out(remote_clique *self) {
  self->is_worn = true;
  if (self->users || self->failure) return;
  self->failure = td_error(TD_ABORTED, "the communicators are no longer needed");
  abort_condemned();
}

void remote_clique_release(remote_clique *clique) {
  if (!clique) return;
  clique->users--;
  if (clique->failure) {
    free_if_done(clique);
  } else if (clique->is_worn) {
    wear_out(clique);
  }
}

// ---- Finding ----

static bool is_for(const remote_clique *self, const remote_lineup *lineup) {
  const td_gang *own = self->lineup.gang, *other = lineup->gang;
  if (self->is_worn || own->job != other->job || own->rank_count != other->rank_count) return false;
  if (own->job && memcmp(own->ranks, other->ranks, own->rank_count * sizeof *own->ranks) != 0) return false;
  for (size_t i = 0; i < lineup->count; i++) {
    if (self->lineup.members[i].life != lineup->members[i].life) return false;
  }
  return true;
}

static remote_clique *look_up(const remote_lineup *lineup) {
  remote_clique *found = cliques;
  while (found && !is_for(found, lineup)) found = found->next;
  return found;
}

bool remote_has_roomy_clique(const remote_lineup *lineup) {
  const remote_clique *found = look_up(lineup);
  return found && !found->is_full;
}

remote_clique *remote_clique_find(const remote_lineup *lineup) {
  remote_clique *found = look_up(lineup);
  if (!found) return NULL;
  DL_DELETE(cliques, found);
  DL_APPEND(cliques, found);
  found->users++;
  return found;
}

// A job's clique stays, since its other hosts count on it.
static td_status make_room(const remote_life *life) {
  size_t count = 0;
  remote_clique *oldest = NULL;
  for (remote_clique *each = cliques; each; each = each->next) {
    count += includes(each, life);
    if (!oldest && includes(each, life) && !each->is_worn && !each->lineup.gang->job) oldest = each;
  }
  if (count >= MOST_CLIQUES && (!oldest || oldest->users)) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a user's runs and jobs can use %s in at most %d lists of GPUs at a time",
                    life->device->options.name, MOST_CLIQUES);
  }
  if (count >= KEPT_CLIQUES && oldest) wear_out(oldest);
  return NULL;
}

td_status remote_clique_create(const remote_lineup *lineup, const td_clique_id *id, remote_clique **clique) {
  remote_clique *old = remote_clique_find(lineup);
  if (old) old->is_worn = true;
  remote_clique_release(old);
  for (size_t i = 0; i < lineup->count; i++) TD_TRY(make_room(lineup->members[i].life));
  size_t gang_bytes = td_gang_bytes(lineup->gang->rank_count);
  remote_clique *self = *clique = malloc(sizeof *self + gang_bytes);
  if (!self) return td_out_of_memory();
  *self = (remote_clique){remote_new_name(), .has_id = id != NULL, .lineup = *lineup, .users = 1};
  self->lineup.gang = memcpy(self + 1, lineup->gang, gang_bytes);
  for (size_t i = 0; i < lineup->count; i++) {
    remote_life_retain(lineup->members[i].life);
    lineup->members[i].life->member_count += lineup->gang->job != 0;  // So it is not ended for being idle.
  }
  DL_APPEND(cliques, self);
  if (id) self->id = *id;
  if (!id) remote_tell(lineup->members[0].life, (td_link_message){TD_REMOTE_MAKE_ID, .subject = self->name});
  return NULL;
}

bool remote_lineups_compete(const remote_lineup *one, const remote_lineup *other) {
  for (size_t i = 0; i < one->count; i++) {
    ptrdiff_t place = place_of(other, one->members[i].life);
    if (place >= 0 && other->members[place].stream != one->members[i].stream) return true;
  }
  return false;
}

bool remote_has_other_job(const remote_lineup *lineup) {
  for (const remote_clique *each = cliques; each; each = each->next) {
    if (each->lineup.gang->job && remote_lineups_compete(lineup, &each->lineup)) return true;
  }
  return false;
}

// ---- News ----

// It can reach only the one interface, or as a datagram socket nothing at all. -1 on failure.
static int make_socket(uint32_t type, const char *network) {
  int file = type == SOCK_STREAM ? socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)
                                 : socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (file < 0) return -1;
  int result = type == SOCK_STREAM ? setsockopt(file, SOL_SOCKET, SO_BINDTODEVICE, network, strlen(network))
                                   : shutdown(file, SHUT_WR);
  if (result != 0) close(file);
  return result == 0 ? file : -1;
}

// It asks for one at a time, so that it cannot make the server hold many.
static td_status lend_socket(remote_device *self, uint32_t type) {
  remote_life *life = self->life;
  if (!td_child_has_sent(life->child, life->last_socket_number)) return remote_breach();
  const remote_clique *any = cliques;
  while (any && !includes(any, life)) any = any->next;
  int file = any ? make_socket(type, self->options.device.network) : -1;
  td_link_message answer = {TD_REMOTE_SOCKET};
  if (file < 0 || !td_child_pass(life->child, answer, file)) td_child_append(life->child, answer);
  life->last_socket_number = td_child_last_number(life->child);
  td_child_flush(life->child);
  if (file >= 0) close(file);
  return NULL;
}

td_status remote_on_clique_news(remote_device *self, td_link_message message, const char *body) {
  if (message.kind == TD_REMOTE_NEEDS_SOCKET) return lend_socket(self, message.number);
  remote_clique *clique = NULL;
  DL_SEARCH_SCALAR(cliques, clique, name, message.subject);
  if (!clique) return NULL;  // It has been aborted meanwhile.
  ptrdiff_t place = place_of(&clique->lineup, self->life);
  if (place < 0) return remote_breach();
  if (message.kind == TD_REMOTE_ID_MADE) {
    if (place || clique->has_id || message.bytes != sizeof clique->id) return remote_breach();
    memcpy(&clique->id, body, sizeof clique->id);
    clique->has_id = true;
  } else if (message.kind == TD_REMOTE_CLIQUE_SIZE) {
    set_bytes(clique, (size_t)place, TD_MIN(message.detail, MOST_CLIQUE_BYTES));
    clique->is_full = message.number > TD_MOST_COMMUNICATORS / 2;
    if (clique->is_full && !clique->lineup.gang->job) wear_out(clique);
  } else {
    td_status cause = td_status_prefix(td_link_outcome(message, body), "%s", self->options.name);
    if (!cause) return remote_breach();
    remote_clique_abort(clique, cause);
    td_status_free(cause);
  }
  return NULL;
}
