#include "devices/exchange.h"

#include "core/base/limits.h"

static bool is_summed(Td__Exchange__Kind kind) {
  return kind == TD__EXCHANGE__KIND__ALL_REDUCE || kind == TD__EXCHANGE__KIND__REDUCE_SCATTER;
}

// Whether the operand, or the result, has a piece for each member.
static bool is_cut(Td__Exchange__Kind kind, bool is_result) {
  return kind == TD__EXCHANGE__KIND__ALL_TO_ALL ||
         kind == (is_result ? TD__EXCHANGE__KIND__ALL_GATHER : TD__EXCHANGE__KIND__REDUCE_SCATTER);
}

size_t td_exchange_slice_bytes(const td_exchange *exchange, size_t slice) {
  return exchange->piece_bytes[slice / 2] * (is_cut(exchange->kind, slice % 2) ? exchange->largest_group : 1);
}

static bool decode_groups(td_arena *arena, const Td__Exchange *source, td_exchange *exchange,
                          td_exchange_member *members) {
  td_exchange_group *groups = TD_NEW(arena, td_exchange_group, source->n_groups);
  bool needs_one_size = is_cut(source->kind, false);
  size_t listed = 0;
  for (size_t i = 0; i < source->n_groups; i++) {
    const Td__Exchange__Group *group = source->groups[i];
    groups[i] = (td_exchange_group){group->n_ranks, TD_COPY(arena, uint32_t, group->ranks, group->n_ranks)};
    if (!groups[i].size || (needs_one_size && groups[i].size != groups[0].size)) return false;
    exchange->largest_group = TD_MAX(exchange->largest_group, groups[i].size);
    for (size_t position = 0; position < groups[i].size; position++, listed++) {
      uint32_t rank = group->ranks[position];
      if (rank >= exchange->rank_count || members[rank].group) return false;
      members[rank] = (td_exchange_member){&groups[i], position, -1};
    }
  }
  exchange->group_count = source->n_groups;
  exchange->groups = groups;
  return listed && listed == exchange->rank_count;
}

static bool decode_sources(const Td__Exchange *source, size_t rank_count, td_exchange_member *members) {
  if (source->n_sources != (source->kind == TD__EXCHANGE__KIND__PERMUTE ? rank_count : 0)) return false;
  for (size_t rank = 0; rank < source->n_sources; rank++) {
    int32_t sender = source->sources[rank];
    if (sender < 0) continue;
    if ((size_t)sender >= rank_count || members[sender].group != members[rank].group) return false;
    members[rank].source = (int64_t)members[sender].position;
  }
  return true;
}

static bool decode_pieces(td_arena *arena, const Td__Exchange *source, td_exchange *exchange) {
  const td_type_info *type = td_type_of(exchange->type);
  bool can_be_summed = td_type_is(exchange->type, TD_CLASS_REAL_NUMBER) &&
                       (type->bits >= 32 || exchange->type == TD_F16 || exchange->type == TD_BF16);
  if (is_summed(source->kind) && !can_be_summed) return false;
  for (size_t i = 0; i < source->n_piece_bytes; i++) {
    uint64_t bytes = source->piece_bytes[i];
    if (bytes > TD_MAX_ARRAY_BYTES || exchange->all_piece_bytes > TD_MAX_ARRAY_BYTES) return false;
    if (is_summed(source->kind) && bytes % (uint64_t)type->bytes) return false;
    exchange->all_piece_bytes += bytes;
  }
  exchange->array_count = source->n_piece_bytes;
  exchange->piece_bytes = TD_COPY(arena, uint64_t, source->piece_bytes, source->n_piece_bytes);
  return true;
}

td_status td_exchange_decode(td_arena *arena, const Td__Exchange *source, uint32_t number, size_t rank_count,
                             td_exchange *exchange) {
  if (rank_count > TD_MAX_RANKS) return td_error(TD_INTERNAL, "the plan has %zu ranks", rank_count);
  td_exchange_member *members = TD_NEW(arena, td_exchange_member, rank_count);
  *exchange = (td_exchange){number, source->kind, (td_type)source->type, rank_count, .members = members};
  bool is_sound = (unsigned)source->kind <= TD__EXCHANGE__KIND__PERMUTE &&
                  decode_groups(arena, source, exchange, members) && decode_sources(source, rank_count, members) &&
                  decode_pieces(arena, source, exchange);
  return is_sound ? NULL : td_error(TD_INTERNAL, "exchange %u of the plan is malformed", number);
}
