#include "server/arrays/arrays.h"

const char *td_move_kind_name(td_move_kind kind) {
  static const char *const names[] = {"parked", "dropped", "fetched", "loaded"};
  return names[kind];
}

void td_arrays_note_move(td_arrays *arrays, td_move_kind kind, const td_memory *account, uint64_t bytes,
                         uint64_t start_time) {
  // Each entry of a queue that two users share is fetched.
  enum { SMALL_BYTES = 1 << 20 };
  td_level level = bytes < SMALL_BYTES ? TD_DEBUG : TD_INFO;
  arrays->moved_bytes[kind] += bytes;
  if (!bytes || !td_log_shows(level) || !td_log_spend(&arrays->log_budget)) return;
  td_log_suppressed(&arrays->log_budget, NULL, "moves");
  TD_LOG(level, "move", TD_LOG_TEXT("kind", td_move_kind_name(kind)), TD_LOG_TEXT("memory", account->name),
         TD_LOG_TEXT("owner", account->user), TD_LOG_COUNT("bytes", bytes),
         TD_LOG_NS("ms", start_time ? uv_hrtime() - start_time : 0));
}
