// Tasks that have one share of a pool between them. A team has only as many in the pool's queue and on its threads as
// that share allows, and holds the others back. The pool's mutex is over all of this.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "devices/fair/queue.h"

typedef struct td_team {
  uint64_t name;
  size_t active;
  td_rival *held;   // The one that has waited longest first.
  int64_t used_ns;  // The most that any of them has.
  struct td_team *next;
} td_team;

// Zero-initialize to start.
typedef struct td_teams {
  td_team *list, *spares;
  size_t count, active, held_count;  // The last two are sums.
} td_teams;

// Holds the task back in its team, which it returns. NULL if there is no memory.
td_team *td_teams_add(td_teams *teams, uint64_t name, td_rival *task);
// An active task has had its turn, and has used so much. The team goes with its last task.
void td_teams_end_turn(td_teams *teams, td_team *team, int64_t used_ns);
// Holds a task that has had its turn, and wants another, behind the others or before them.
void td_teams_hold(td_teams *teams, td_team *team, td_rival *task, bool goes_on);
// Makes tasks active until each team has `width`, by adding them to the queue. Returns how many.
size_t td_teams_fill(td_teams *teams, size_t width, td_fair_queue *queue);
// Whether any has tasks that are held, or more active ones than `width`.
bool td_teams_are_cramped(const td_teams *teams, size_t width);
void td_teams_destroy(td_teams *teams);
