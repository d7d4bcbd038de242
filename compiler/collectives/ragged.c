// ragged-all-to-all. An exchange's sizes are fixed when it is compiled, so each rank gets all inputs of its group, and
// the offsets and sizes that are meant for it. Each row of the output then looks for the last run that covers it.
#include "compiler/collectives/team.h"

// What the senders' lists have for this rank, with a copy for each row of the output.
static hlo_value received_list(const td_team *team, size_t operand, td_ints grid) {
  hlo_value list = td_emit_convert(team->r, team->collective->operands[operand], TD_S64);
  return td_emit_broadcast(team->r, td_emit_exchange(team, TD_OP_ALL_TO_ALL, list), grid, TD_INTS(1));
}

static hlo_value is_below(td_rewriter *r, hlo_value x, hlo_value limit) {
  return td_emit_binary(r, TD_OP_AND, td_emit_compare(r, TD_DIR_GE, x, td_emit_bits(r, TD_S64, 0)),
                        td_emit_compare(r, TD_DIR_LT, x, limit));
}

static hlo_value largest_where(td_rewriter *r, hlo_value counts, hlo_value x) {
  hlo_value none = td_emit_number(r, TD_S64, -1);
  return td_emit_reduce(r, TD_OP_MAXIMUM, td_emit_select(r, counts, x, none), none, TD_INTS(1));
}

// For each row of the output, its row among all the inputs, or -1.
static hlo_value find_sources(const td_team *team, int64_t input_rows, int64_t output_rows) {
  td_rewriter *r = team->r;
  int64_t runs = td_count_of(team->collective->operands[2]), runs_per_sender = runs / team->size;
  td_ints grid = TD_INTS(output_rows, runs);
  hlo_value run = td_emit_iota(r, TD_S64, grid, 1);
  hlo_value within = td_emit_binary(r, TD_OP_SUBTRACT, td_emit_iota(r, TD_S64, grid, 0), received_list(team, 4, grid));
  hlo_value source = td_emit_binary(r, TD_OP_ADD, received_list(team, 2, grid), within);
  hlo_value is_sent = is_below(r, within, received_list(team, 3, grid));
  is_sent = td_emit_binary(r, TD_OP_AND, is_sent, is_below(r, source, td_emit_bits(r, TD_S64, (uint64_t)input_rows)));
  hlo_value last = td_emit_broadcast(r, largest_where(r, is_sent, run), grid, TD_INTS(0));
  hlo_value sender = td_emit_with_number(r, TD_OP_DIVIDE, run, (double)runs_per_sender);
  hlo_value row =
      td_emit_binary(r, TD_OP_ADD, td_emit_with_number(r, TD_OP_MULTIPLY, sender, (double)input_rows), source);
  return largest_where(r, td_emit_compare(r, TD_DIR_EQ, run, last), row);
}

static hlo_value pick_rows(td_rewriter *r, hlo_value array, hlo_value rows) {
  size_t rank = array->shape->rank;
  const int64_t *all = td_sequence(r->arena, rank);
  td_ints first = {1, all}, others = {rank - 1, all + 1};
  const td_attributes *attributes = TD_ATTRIBUTES(
      r, .slice_sizes = td_ints_join(r->arena, TD_INTS(1), (td_ints){rank - 1, array->shape->dims + 1}),
      .index_dims = {.window_dims = others, .collapsed_dims = first, .index_map = first, .index_vector_dim = 1});
  return td_emit_plain(r, TD_OP_GATHER, attributes, TD_VALUES(array, rows));
}

hlo_value td_lower_ragged_all_to_all(const td_team *team) {
  td_rewriter *r = team->r;
  hlo_value input = team->collective->operands[0], output = team->collective->operands[1];
  if (!td_count_of(input) || !td_count_of(output) || !td_count_of(team->collective->operands[2])) return output;
  hlo_value sources = find_sources(team, input->shape->dims[0], output->shape->dims[0]);
  hlo_value is_new = td_emit_compare(r, TD_DIR_GE, sources, td_emit_bits(r, TD_S64, 0));
  hlo_value rows = pick_rows(r, td_emit_exchange(team, TD_OP_ALL_GATHER, input), sources);
  return td_emit_select(r, td_emit_broadcast(r, is_new, td_dims_of(output), TD_INTS(0)), rows, output);
}
