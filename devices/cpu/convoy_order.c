// Which runs of a convoy go next. Those behind go first, so that they catch up; but none is held for long.
#include "devices/cpu/convoy_steps.h"

// A client that has its result mostly asks for the same again. So a run near its end is behind one that has just begun.
static uint64_t lead(const td_convoy_member *ahead, const td_convoy_member *behind, td_convoy_pace pace) {
  uint64_t a = ahead->run->done_ns, b = behind->run->done_ns;
  return pace.run_ns ? (a % pace.run_ns + pace.run_ns - b % pace.run_ns) % pace.run_ns : a - b;
}

// The one with the shortest way to pass all others.
static td_convoy_member *find_hindmost(const td_convoy_members *members, td_convoy_pace pace) {
  td_convoy_member *hindmost = NULL;
  uint64_t least = UINT64_MAX;
  for (size_t i = 0; i < members->count && least; i++) {
    uint64_t way = 0;
    for (size_t k = 0; k < members->count; k++) way = TD_MAX(way, lead(members->items[k], members->items[i], pace));
    if (hindmost && way >= least) continue;
    hindmost = members->items[i];
    least = way;
  }
  return hindmost;
}

// In a loop, runs at one step may be some turns apart. If the one ahead cannot be held for so long, they may as
// well go together.
static bool goes_with(const td_convoy_member *a, const td_convoy_member *b, td_convoy_pace pace) {
  if (a->run->cursor->step != b->run->cursor->step) return false;
  uint64_t distance = TD_MIN(lead(a, b, pace), lead(b, a, pace));
  return !distance || distance + (uint64_t)TD_MAX(a->held_ns, b->held_ns) > (uint64_t)pace.most_held_ns;
}

td_convoy_members td_convoy_choose(const td_convoy_members *members, td_convoy_pace pace) {
  td_convoy_members going = {0}, group = {0};
  td_convoy_member *first = NULL;
  for (size_t i = 0; i < members->count; i++) {
    td_convoy_member *member = members->items[i];
    if (member->has_arrived) continue;
    going.items[going.count++] = member;
    if (member->held_ns > (first ? first->held_ns : pace.most_held_ns)) first = member;
  }
  if (!first) first = find_hindmost(&going, pace);
  group.items[group.count++] = first;
  for (size_t i = 0; i < going.count; i++) {
    if (going.items[i] != first && goes_with(first, going.items[i], pace)) group.items[group.count++] = going.items[i];
  }
  return group;
}

// A quarter of all time is forgiven, so that runs which are far apart still meet in the end. Each keeps at least three
// quarters of an equal share.
void td_convoy_note_move(const td_convoy_members *members, const td_convoy_members *group, int64_t ns) {
  for (size_t i = 0; i < group->count; i++) {
    if (group->items[i]) group->items[i]->held_ns -= ns;
  }
  int64_t least = 0;
  for (size_t i = 0; i < members->count; i++) least = TD_MIN(least, members->items[i]->held_ns);
  for (size_t i = 0; i < members->count; i++)
    members->items[i]->held_ns = TD_MAX(members->items[i]->held_ns - least - ns / 4, 0);
}
