#include "server/state/turn.h"

void td_turn_move(td_turn *turn, td_turn **list) {
  td_lane *lane = td_request_lane(&turn->request);
  td_turn **old = turn->list;
  bool was_ahead = old == &lane->running || lane->waiting == turn;
  if (old) DL_DELETE(*old, turn);
  if (list) DL_APPEND(*list, turn);
  turn->list = list;
  if (list == &lane->running && !lane->running_count) lane->busy_since = uv_hrtime();
  lane->running_count += (list == &lane->running) - (old == &lane->running);
  lane->is_led = lane->running && lane->running->request.is_part;
  if (was_ahead && lane->waiting) td_request_wake(&lane->waiting->request);
}
