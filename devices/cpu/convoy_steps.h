// What the driver of a convoy does: it chooses some runs, and takes them a step further together.
#pragma once

#include "devices/cpu/streaming.h"

enum { TD_CONVOY_ROOM = 16 };

typedef struct td_convoy_member {
  td_cpu_run *run;
  int64_t held_ns;  // How much further than it any other has got, of late.
  // Once it is at its end or at a feed. The convoy then does not touch its run again.
  atomic_bool has_arrived;
  td_plan_state state;
  const td_feed *feed;
} td_convoy_member;

typedef struct td_convoy_members {
  size_t count;
  td_convoy_member *items[TD_CONVOY_ROOM];
} td_convoy_members;

static inline const td_cpu_run *td_convoy_any_run(const td_convoy_members *group) {
  td_convoy_member *const *member = group->items;
  while (!*member) member++;
  return (*member)->run;
}

typedef enum td_convoy_move {
  TD_NO_MOVE,
  TD_SHARED_STEP,  // A kernel that reads weights. Each tile is done for all runs in a row, or at once.
  TD_SMALL_STEPS,  // All up to the next large one. Each run is a tile.
  TD_OWN_STEP,     // Any other large step, of one run.
} td_convoy_move;

// Only its driver may touch this, or else whoever keeps drivers out.
typedef struct td_convoy_work {
  const td_plan *plan;
  const td_cpu_kernel *kernels;
  td_convoy_members members;
  bool *is_shared;  // For each of the plan's bases, whether all members have the same.
  td_tile_progress *progress;

  // What has begun and not ended.
  td_convoy_move move;
  const td_plan_step *step;
  td_convoy_members group;  // NULL stands for one that has left since.
  bool is_at_once;          // By the kernel's shared function.
} td_convoy_work;

// ---- convoy_steps.c ----

void td_convoy_add(td_convoy_work *work, td_convoy_member *member);
void td_convoy_remove(td_convoy_work *work, const td_convoy_member *member);
// Chooses the move for the `group`, and may drop some from that.
void td_convoy_begin_move(td_convoy_work *work);
// False if it stopped early, as the thread's turn is over.
bool td_convoy_finish_move(td_convoy_work *work, td_thread *thread);

// ---- convoy_order.c ----

// In estimated nanoseconds.
typedef struct td_convoy_pace {
  uint64_t run_ns;  // Of the last whole run, or 0.
  int64_t most_held_ns;
} td_convoy_pace;

// Those that go next, which are all at one step. At least one member must not have arrived.
td_convoy_members td_convoy_choose(const td_convoy_members *members, td_convoy_pace pace);
// Notes that the group has got so much further, and the other members have not.
void td_convoy_note_move(const td_convoy_members *members, const td_convoy_members *group, int64_t ns);
