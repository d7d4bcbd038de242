#include "server/calls/pinning.h"

#include "server/calls/admission.h"
#include "server/calls/forecast.h"
#include "server/state/turn.h"

td_status td_request_find_room(td_request *request, const td_memory *account, td_survey need, const char *what,
                               const td_lane *own_lane, bool *has_room) {
  if ((*has_room = td_memory_make_room_for(account, need.bytes, need.others_bytes))) return NULL;
  td_freed_bytes freed = td_forecast_freed(request->client->service, account, own_lane);
  TD_TRY(td_memory_check_prospects(account, need.bytes, need.others_bytes, freed, what));
  td_request_await_memory(request);
  return NULL;
}

static td_status take_pins(td_request *request, const td_value *value, td_purpose purpose, td_pins *pins) {
  const td_place *place = td_request_place(request);
  td_blocks blocks = td_value_blocks(td_request_scratch(request), value);
  td_survey survey;
  TD_TRY(td_survey_blocks(place, blocks, purpose, &survey));
  if (survey.must_wait) {
    td_request_await_move(request);
    return NULL;
  }
  bool has_room = !survey.bytes && !survey.others_bytes;
  const td_lane *own_lane = purpose == TD_TO_RUN ? td_request_lane(request) : NULL;
  if (!has_room)
    TD_TRY(td_request_find_room(request, place->memory, survey, "bringing the value back", own_lane, &has_room));
  return has_room ? td_pins_take(pins, place, blocks, purpose) : NULL;
}

td_status td_request_pin(td_request *request, const td_value *value, td_purpose purpose, td_pins *pins,
                         bool *are_there) {
  *are_there = false;
  if (!pins->copies) TD_TRY(take_pins(request, value, purpose, pins));
  if (!pins->copies) return NULL;
  TD_TRY(td_pins_check(pins, are_there));
  if (!*are_there) td_request_await_move(request);
  return NULL;
}
