#include "devices/host/gang.h"

#include <stdlib.h>

#include "core/base/limits.h"

enum { BYTES_PER_NS = 8 };

struct td_host_gang {
  size_t references;  // One for each run that is enrolled, and one while it is `forming`.
  size_t local_count, enrolled_count, waiting_count, ended_count;
  size_t abroad_count;  // Of the parts that are in exchanges with other hosts.
  uint64_t name;
  td_host_part *parts[];  // By rank. Each is here from its first exchange until it leaves.
};

static td_host_gang *gang_of(const td_run *run) {
  return run->own;
}

static bool is_local(const td_run *run, uint32_t rank) {
  return run->gang->ranks[rank].host == run->gang->host;
}

// ---- Joining and leaving ----

static void release(td_host_gang *gang) {
  if (gang && !--gang->references) free(gang);
}

static td_host_gang *new_gang(const td_run *run) {
  td_host_gang *gang = calloc(1, sizeof *gang + run->gang->rank_count * sizeof(td_host_part *));
  if (!gang) return NULL;
  *gang = (td_host_gang){.references = 1, .name = run->gang->name};
  for (uint32_t rank = 0; rank < run->gang->rank_count; rank++) gang->local_count += is_local(run, rank);
  return gang;
}

static void set_forming(td_host_gangs *gangs, td_host_gang *gang) {
  release(gangs->forming);
  gangs->forming = gang;
}

void td_host_gangs_enrol(td_host_gangs *gangs, td_run *run) {
  pthread_mutex_lock(&gangs->mutex);
  if (!gangs->forming || gangs->forming->name != run->gang->name) set_forming(gangs, new_gang(run));
  td_host_gang *gang = run->own = gangs->forming;
  if (gang) gang->references++;
  if (gang && ++gang->enrolled_count == gang->local_count) set_forming(gangs, NULL);
  pthread_mutex_unlock(&gangs->mutex);
}

void td_host_gangs_destroy(td_host_gangs *gangs) {
  set_forming(gangs, NULL);
  pthread_mutex_destroy(&gangs->mutex);
}

// ---- Ranks that do not match ----

static const td_exchange_group *group_of(const td_host_part *part) {
  return part->exchange->members[part->run->rank].group;
}

// The first rank on this host that the part still waits for, or -1.
static int64_t find_absent(const td_host_part *part) {
  const td_exchange_group *group = group_of(part);
  for (size_t i = 0; i < group->size; i++) {
    const td_host_part *other = gang_of(part->run)->parts[group->ranks[i]];
    bool is_there = other && other->state == TD_PART_WAITS && other->exchange == part->exchange;
    if (!is_there && is_local(part->run, group->ranks[i])) return group->ranks[i];
  }
  return -1;
}

static td_status check_progress(const td_host_gang *gang) {
  if (!gang->waiting_count || gang->waiting_count + gang->ended_count < gang->local_count) return NULL;
  td_host_part *const *first = gang->parts;
  while (!*first) first++;
  int64_t absent = find_absent(*first);
  const td_host_part *other = gang->parts[absent];
  td_status status = td_error(TD_FAILED_PRECONDITION,
                              "the ranks do not reach the same collectives: rank %u waits at exchange %u for rank %u",
                              (*first)->run->rank, (*first)->exchange->number, (uint32_t)absent);
  if (!other) return td_status_append(status, ", which has ended");
  return td_status_append(status, ", which waits at exchange %u", other->exchange->number);
}

// ---- Meetings ----

static void set_state(td_host_part *part, td_part_state state) {
  gang_of(part->run)->waiting_count += (size_t)(state == TD_PART_WAITS) - (part->state == TD_PART_WAITS);
  part->state = state;
}

static void wake(td_host_part *part) {
  set_state(part, TD_PART_WORKS);
  td_threads_submit(part->gangs->threads, part->task);
}

static td_host_part *member_at(const td_host_part *leader, size_t position) {
  return gang_of(leader->run)->parts[group_of(leader)->ranks[position]];
}

// All members of its group that are on this host have arrived.
static void begin_meeting(td_host_part *leader) {
  for (size_t i = 0; i < group_of(leader)->size; i++) {
    if (member_at(leader, i)) set_state(member_at(leader, i), TD_PART_MEETS);
  }
  leader->leads = true;
}

// If the exchange has not been made, the others wait to be cancelled.
static void end_meeting(td_host_part *leader, bool is_made) {
  leader->leads = false;
  set_state(leader, TD_PART_WORKS);
  for (size_t i = 0; i < group_of(leader)->size; i++) {
    td_host_part *other = member_at(leader, i);
    if (!other || other == leader) continue;
    set_state(other, TD_PART_WAITS);
    if (is_made || other->run->is_cancelled) wake(other);
  }
}

// ---- Meetings with other hosts ----

static size_t count_local(const td_host_part *part) {
  size_t count = 0;
  for (size_t i = 0; i < group_of(part)->size; i++) count += is_local(part->run, group_of(part)->ranks[i]);
  return count;
}

static bool is_stalled(td_job_exchange *abroad) {
  const td_host_part *leader = TD_CONTAINER(abroad, td_host_part, abroad);
  const td_host_gang *gang = gang_of(leader->run);
  pthread_mutex_lock(&leader->gangs->mutex);
  bool is_so = gang->waiting_count + gang->abroad_count + gang->ended_count == gang->local_count;
  pthread_mutex_unlock(&leader->gangs->mutex);
  return is_so;
}

static void on_made_abroad(td_job_exchange *abroad, td_status outcome) {
  td_host_part *leader = TD_CONTAINER(abroad, td_host_part, abroad);
  td_host_gangs *gangs = leader->gangs;
  free((void *)abroad->slices);
  pthread_mutex_lock(&gangs->mutex);
  gang_of(leader->run)->abroad_count -= count_local(leader);
  leader->failure = outcome;
  if (!outcome) end_meeting(leader, true);
  wake(leader);
  pthread_mutex_unlock(&gangs->mutex);
}

static td_status prepare_abroad(td_host_part *leader) {
  const td_gang *gang = leader->run->gang;
  const td_exchange_group *group = group_of(leader);
  if (!gang->job) return td_gang_lacks_launch();
  void *const **lists = (void *const **)malloc(group->size * sizeof *lists);
  if (!lists) return td_out_of_memory();
  for (size_t i = 0; i < group->size; i++) lists[i] = member_at(leader, i) ? member_at(leader, i)->slices : NULL;
  leader->abroad =
      (td_job_exchange){gang->job, gang->launch, leader->exchange, group, lists, is_stalled, on_made_abroad};
  return NULL;
}

// ---- A part's calls ----

td_status td_host_part_arrive(td_host_part *part, const td_run *run, const td_exchange *exchange, void *const *slices,
                              bool *waits) {
  if (!run->gang || run->gang->rank_count != exchange->rank_count) {
    return td_error(TD_INTERNAL, "the run does not have the %zu ranks of its program", exchange->rank_count);
  }
  td_host_gang *gang = gang_of(run);
  if (!gang) return td_out_of_memory();
  pthread_mutex_lock(&part->gangs->mutex);
  gang->parts[run->rank] = part;
  part->run = run;
  part->exchange = exchange;
  part->slices = slices;
  td_status status = NULL;
  if (!run->is_cancelled) {
    set_state(part, TD_PART_WAITS);
    if (find_absent(part) < 0) begin_meeting(part);
    if ((status = check_progress(gang))) set_state(part, TD_PART_WORKS);
  }
  bool goes_abroad = part->leads && count_local(part) < group_of(part)->size && !(status = prepare_abroad(part));
  *waits = goes_abroad || part->state == TD_PART_WAITS;
  // With the mutex, so that the member never finds the gang stalled while this is on its way.
  if (goes_abroad && !(status = td_job_exchange_start(&part->abroad))) gang->abroad_count += count_local(part);
  if (goes_abroad && status) free((void *)part->abroad.slices);
  *waits &= !status;
  pthread_mutex_unlock(&part->gangs->mutex);
  return status;
}

// The one slice is the leader.
static void exchange_tiles(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  const td_host_part *leader = slices[0];
  const td_exchange_group *group = group_of(leader);
  void *const *lists[TD_MAX_RANKS];
  for (size_t i = 0; i < group->size; i++) lists[i] = member_at(leader, i)->slices;
  td_exchange_run_tiles(leader->exchange, group, lists, first_tile, end_tile);
}

td_status td_host_part_lead(td_host_part *part, td_thread *thread) {
  const td_exchange *exchange = part->exchange;
  const td_exchange_group *group = group_of(part);
  TD_TRY(td_status_clone(part->failure));
  bool has_pieces = exchange->kind != TD__EXCHANGE__KIND__ALL_REDUCE && exchange->kind != TD__EXCHANGE__KIND__PERMUTE;
  double whole_ns =
      (double)exchange->all_piece_bytes * (double)(group->size * (has_pieces ? group->size : 1)) / BYTES_PER_NS;
  td_tiles tiles = {exchange_tiles, td_exchange_tile_count(exchange, group)};
  void *slices[] = {part};
  if (whole_ns < TD_LEAST_SHARED_NS) {
    exchange_tiles(slices, 0, tiles.count, NULL);
  } else {
    tiles.tile_ns = (int64_t)(whole_ns / (double)tiles.count) + 1;
    if (!part->progress) TD_TRY(td_tile_progress_create(thread, &part->progress));
    if (!td_thread_run_tiles(thread, &tiles, slices, part->progress, &part->run->is_cancelled)) return NULL;
  }
  pthread_mutex_lock(&part->gangs->mutex);
  end_meeting(part, true);
  pthread_mutex_unlock(&part->gangs->mutex);
  return NULL;
}

void td_host_part_cancel(td_host_part *part, const td_run *run) {
  pthread_mutex_lock(&part->gangs->mutex);
  if (part->run == run && part->state == TD_PART_WAITS) wake(part);
  pthread_mutex_unlock(&part->gangs->mutex);
}

td_status td_host_part_leave(td_host_part *part, const td_run *run, td_status outcome) {
  td_host_gang *gang = gang_of(run);
  if (!gang) return outcome ? outcome : td_out_of_memory();
  pthread_mutex_lock(&part->gangs->mutex);
  if (part->leads) end_meeting(part, false);
  gang->parts[run->rank] = NULL;
  part->run = NULL;
  gang->ended_count += !outcome;
  if (!outcome) outcome = check_progress(gang);
  release(gang);
  pthread_mutex_unlock(&part->gangs->mutex);
  td_status_free(part->failure);
  part->failure = NULL;
  free(part->progress);
  part->progress = NULL;
  return outcome;
}
