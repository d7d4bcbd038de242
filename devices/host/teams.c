#include "devices/host/teams.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/arena.h"

static td_team *new_team(td_teams *teams, uint64_t name) {
  td_team *team = teams->spares ? teams->spares : malloc(sizeof *team);
  if (!team) return NULL;
  if (teams->spares) teams->spares = team->next;
  *team = (td_team){name};
  LL_PREPEND(teams->list, team);
  teams->count++;
  return team;
}

void td_teams_hold(td_teams *teams, td_team *team, td_rival *task, bool goes_on) {
  if (goes_on) DL_PREPEND(team->held, task);
  if (!goes_on) DL_APPEND(team->held, task);
  team->used_ns = TD_MAX(team->used_ns, task->used_ns);
  teams->held_count++;
}

td_team *td_teams_add(td_teams *teams, uint64_t name, td_rival *task) {
  td_team *team = NULL;
  LL_SEARCH_SCALAR(teams->list, team, name, name);
  if (!team) team = new_team(teams, name);
  if (team) td_teams_hold(teams, team, task, false);
  return team;
}

void td_teams_end_turn(td_teams *teams, td_team *team, int64_t used_ns) {
  team->used_ns = TD_MAX(team->used_ns, used_ns);
  teams->active--;
  if (--team->active || team->held) return;
  LL_DELETE(teams->list, team);
  LL_PREPEND(teams->spares, team);
  teams->count--;
}

size_t td_teams_fill(td_teams *teams, size_t width, td_fair_queue *queue) {
  size_t added = 0;
  for (td_team *team = teams->list; team; team = team->next) {
    for (; team->held && team->active < width; added++) {
      td_rival *task = team->held;
      DL_DELETE(team->held, task);
      team->active++;
      // So tasks that follow one another pay as one does.
      task->used_ns = team->used_ns;
      td_fair_add(queue, task);
    }
  }
  teams->held_count -= added;
  teams->active += added;
  return added;
}

bool td_teams_are_cramped(const td_teams *teams, size_t width) {
  const td_team *team = teams->list;
  while (team && !team->held && team->active <= width) team = team->next;
  return team != NULL;
}

void td_teams_destroy(td_teams *teams) {
  td_team *team = NULL, *next = NULL;
  LL_FOREACH_SAFE(teams->spares, team, next) free(team);
}
