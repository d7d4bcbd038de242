// Running a sharded program on all its ranks. Pieces are cut and joined as a client would, from the lists of tiles.
#include <stdlib.h>
#include <string.h>

#include "compiler/partition/partition.h"
#include "core/base/literal.h"
#include "core/base/message.h"
#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "core/hlo/collectives.h"
#include "core/verify/verify.h"
#include "tests/fuzz/differential/fuzzer.h"

// One leaf on one partition.
typedef struct piece {
  td_shape shape;
  int64_t *starts;
  size_t copy, term;  // Among the partitions with this tile: which replica it is, and which term of the sum.
  size_t copy_count, term_count;
  bool is_held;
} piece;

typedef struct gang {
  trial *t;
  td_device_counts counts;
  td_partitioning tiles;
  const td_sharding **stated[2];  // By leaf of the parameters and of the result. Tiles do not say how terms combine.
  void ***arguments, ***results;  // By rank.
} gang;

static piece piece_of(const gang *g, const Td__OpSharding *tiles, const td_shape *whole, size_t partition) {
  int64_t *dims = TD_COPY(g->t->arena, int64_t, whole->dims, whole->rank);
  size_t count = g->counts.partitions;
  piece p = {{whole->type, whole->rank, dims}, TD_NEW(g->t->arena, int64_t, whole->rank), partition, 0, count, 1, true};
  if (tiles->type == TD__OP_SHARDING__TYPE__MAXIMAL)
    p.is_held = tiles->tile_assignment_devices[0] == (int64_t)partition;
  if (tiles->type == TD__OP_SHARDING__TYPE__UNREDUCED) return (piece){p.shape, p.starts, 0, partition, 1, count, true};
  if (tiles->type != TD__OP_SHARDING__TYPE__OTHER) return p;
  size_t rest = (size_t)td_ints_find((td_ints){count, tiles->tile_assignment_devices}, (int64_t)partition);
  p.copy = 0;
  p.copy_count = 1;
  for (size_t d = tiles->n_tile_assignment_dimensions; d--;) {
    size_t size = (size_t)tiles->tile_assignment_dimensions[d], at = rest % size;
    rest /= size;
    if (d < whole->rank) {
      dims[d] = (dims[d] + (int64_t)size - 1) / (int64_t)size;
      p.starts[d] = (int64_t)at * dims[d];
    } else if (tiles->n_last_tile_dims && tiles->last_tile_dims[d - whole->rank]) {
      p.term = at;
      p.term_count = size;
    } else {
      p.copy = at;
      p.copy_count = size;
    }
  }
  return p;
}

// -1 in the padding.
static int64_t place_in_whole(const piece *p, const td_shape *whole, int64_t index) {
  int64_t place = 0, stride = 1;
  for (size_t d = whole->rank; d--; stride *= whole->dims[d]) {
    int64_t at = p->starts[d] + index % p->shape.dims[d];
    if (at >= whole->dims[d]) return -1;
    index /= p->shape.dims[d];
    place += at * stride;
  }
  return place;
}

static void *cut(gang *g, size_t leaf, size_t partition) {
  const datum *whole = g->t->arguments.items[leaf];
  piece p = piece_of(g, g->tiles.parameters.items[leaf], whole->shape, partition);
  char *data = random_datum(g->t->arena, &g->t->choices, &p.shape, STYLE_BITS)->data;
  td_type type = p.shape.type;
  for (int64_t i = 0; p.is_held && i < td_shape_element_count(&p.shape); i++) {
    int64_t place = place_in_whole(&p, whole->shape, i);
    if (place < 0) continue;
    memcpy(data + (size_t)i * td_type_size(type), (char *)whole->data + (size_t)place * td_type_size(type),
           td_type_size(type));
    if (p.term_count == 1 || g->stated[0][leaf]->pending != TD_PENDING_SUM) continue;
    uint64_t noise = roll(&(dice){(uint64_t)place});
    td_store_bits(type, data, i,
                  (p.term ? noise : td_load_bits(type, data, i) - (p.term_count - 1) * noise) &
                      td_low_bits(td_type_of(type)->bits));
  }
  return data;
}

static void add_term(datum *whole, int64_t place, const datum *term, int64_t index, td_pending_op pending) {
  td_type type = whole->shape->type;
  uint64_t old = td_load_bits(type, whole->data, place), bits = td_load_bits(type, term->data, index);
  if (pending == TD_PENDING_SUM) {
    td_store_bits(type, whole->data, place, (old + bits) & td_low_bits(td_type_of(type)->bits));
  } else if (creall(number_at(term, index)) > creall(number_at(whole, place))) {
    td_store_bits(type, whole->data, place, bits);
  }
}

// NULL if no partition holds this copy.
static void *join(gang *g, size_t leaf, size_t first_rank, size_t copy) {
  datum *whole = blank_datum(g->t->arena, g->t->results.items[leaf]->shape);
  size_t bytes = td_type_size(whole->shape->type);
  bool is_held = false;
  for (size_t turn = 0; turn < 2 * g->counts.partitions; turn++) {
    size_t partition = turn % g->counts.partitions;
    piece p = piece_of(g, g->tiles.results.items[leaf], whole->shape, partition);
    if (p.copy != copy || !p.is_held || (p.term > 0) != (turn != partition)) continue;
    datum own = {&p.shape, g->results[first_rank + partition][leaf]};
    is_held = true;
    for (int64_t i = 0; i < count_of(&own); i++) {
      int64_t place = place_in_whole(&p, whole->shape, i);
      if (place >= 0 && p.term) add_term(whole, place, &own, i, g->stated[1][leaf]->pending);
      if (place >= 0 && !p.term)
        memcpy((char *)whole->data + (size_t)place * bytes, (char *)own.data + (size_t)i * bytes, bytes);
    }
  }
  return is_held ? whole->data : NULL;
}

static void deal_out(gang *g) {
  td_arena *arena = g->t->arena;
  size_t ranks = td_rank_count(g->counts);
  g->arguments = TD_NEW(arena, void **, ranks);
  g->results = TD_NEW(arena, void **, ranks);
  for (size_t rank = 0; rank < ranks; rank++) {
    g->arguments[rank] = TD_NEW(arena, void *, g->t->arguments.count);
    g->results[rank] = TD_NEW(arena, void *, g->t->results.count);
    for (size_t i = 0; i < g->t->arguments.count; i++) g->arguments[rank][i] = cut(g, i, rank % g->counts.partitions);
    for (size_t i = 0; i < g->t->results.count; i++) {
      piece p = piece_of(g, g->tiles.results.items[i], g->t->results.items[i]->shape, 0);
      g->results[rank][i] = blank_datum(arena, &p.shape)->data;
    }
  }
}

static const char *check_all_copies(gang *g) {
  for (size_t rank = 0; rank < td_rank_count(g->counts); rank++) {
    size_t copy = rank % g->counts.partitions;
    for (size_t i = 0; i < g->t->results.count; i++) {
      const void *got = join(g, i, rank - copy, copy);
      const char *fault = got ? difference(g->t->arena, g->t->results.items[i], got) : NULL;
      if (fault) return td_arena_printf(g->t->arena, "result %zu, copy %zu: %s", i, copy, fault);
    }
  }
  return g->t->transfers_done == g->t->transfers.count ? NULL : "a transfer is missing";
}

// ---- On the evaluator ----

static td_status serve(void *context, size_t rank, const td_instruction *feed, void *const *leaves) {
  gang *g = context;
  bool to_device = feed->opcode == TD_OP_INFEED || feed->opcode == TD_OP_RECV;
  const char *fault = serve_feed(g->t, td_feed_shape(feed), to_device, leaves);
  return fault ? td_error(TD_INTERNAL, "rank %zu: %s", rank, fault) : NULL;
}

static td_status evaluate_ranks(gang *g, td_module *module, const td_compile_options *options) {
  TD_TRY(td_partition(module, options->chosen_parameters, options->chosen_results, &g->tiles));
  TD_TRY(td_status_prefix(td_verify(module), "after partitioning"));
  deal_out(g);
  return td_evaluate_ranks(module, (const void *const *const *)g->arguments, (void *const *const *)g->results, 1,
                           &(td_feeder){serve, g});
}

// ---- On a server's CPU devices ----

static td_status read_tiles(td_arena *arena, size_t count, const td_leaf_sharding *given, td_tile_lists *lists) {
  *lists = (td_tile_lists){count, TD_NEW(arena, Td__OpSharding *, count)};
  for (size_t i = 0; i < count; i++) {
    ProtobufCMessage *message = NULL;
    TD_TRY(td_message_unpack(arena, &td__op_sharding__descriptor, (td_bytes){given[i].proto, given[i].proto_bytes},
                             &message));
    lists->items[i] = (Td__OpSharding *)message;
  }
  return NULL;
}

static td_shape row_major(td_arena *arena, const td_shape *shape) {
  if (shape->type != TD_TUPLE) return td_without_layout(shape);
  td_shape *elements = TD_NEW(arena, td_shape, shape->tuple_size);
  for (size_t i = 0; i < shape->tuple_size; i++) elements[i] = row_major(arena, &shape->elements[i]);
  return (td_shape){TD_TUPLE, .tuple_size = shape->tuple_size, .elements = elements};
}

static td_literal literal_of(td_arena *arena, const td_shape *shape, void *const *leaves) {
  return (td_literal){row_major(arena, shape), leaves};
}

static td_status run_gang(gang *g, td_session *session, const char *kind, td_handle executable,
                          const td_program_info *info) {
  td_arena *arena = g->t->arena;
  size_t ranks = td_rank_count(g->counts), count = info->parameter_count;
  TD_TRY(read_tiles(arena, info->parameter_sharding_count, info->parameter_shardings, &g->tiles.parameters));
  TD_TRY(read_tiles(arena, info->result_sharding_count, info->result_shardings, &g->tiles.results));
  deal_out(g);
  int64_t *devices = TD_NEW(arena, int64_t, ranks);
  td_handle *arguments = TD_NEW(arena, td_handle, ranks * (count + 1)), *results = arguments + ranks * count;
  for (size_t rank = 0; rank < ranks; rank++) {
    uint32_t device = 0;
    TD_TRY(td_find_device(session, td_arena_printf(arena, "%s:%zu", kind, rank), &device));
    devices[rank] = device;
    for (size_t i = 0, leaf = 0; i < count; leaf += td_shape_leaf_count(&info->parameters[i++]))
      TD_TRY(td_upload(session, device, literal_of(arena, &info->parameters[i], g->arguments[rank] + leaf),
                       &arguments[rank * count + i], NULL));
  }
  TD_TRY(td_execute_gang(session, executable, (td_handles){ranks * count, arguments},
                         &(td_gang_options){{ranks, devices}}, &(td_execute_options){.donate = true}, results, NULL));
  for (size_t rank = 0; rank < ranks; rank++) {
    TD_TRY(td_download_into(session, results[rank], literal_of(arena, &info->result, g->results[rank]), NULL));
    td_release(session, results[rank]);
  }
  return NULL;
}

static td_status run_on_server(gang *g, const td_module *module, const td_compile_options *options) {
  enum { MOST_RANKS = 12 };
  static td_session *session;
  if (!session) TD_TRY(td_connect(NULL, &session));
  TD_TRY(td_want_cpu_devices(session, MOST_RANKS));
  const char **disabled = TD_NEW(g->t->arena, const char *, options->disabled_pass_count + 1);
  for (size_t i = 0; i < options->disabled_pass_count; i++) disabled[i] = options->disabled_passes[i];
  td_program_options plain = {.bypass_cache = true, .disabled_passes = disabled, .weights = options->weights};
  const char *kind = options->target.kind == TD_TARGET_CUDA ? "cuda" : "cpu";
  TD_TRY(td_find_device(session, kind, &plain.device));
  td_bytes code = td_serialize_module(g->t->arena, module, false);
  td_handle executable = 0;
  td_program_info *info = NULL;
  TD_TRY(
      td_compile_gang_program(session, NULL, code.data, code.size, &plain,
                              &(td_gang_program_options){(uint32_t)g->counts.replicas, (uint32_t)g->counts.partitions,
                                                         options->chosen_parameters, options->chosen_results},
                              &executable, &info, NULL));
  td_status status = run_gang(g, session, kind, executable, info);
  td_release(session, executable);
  td_free(info);
  return status;
}

static const td_sharding **list_stated(td_arena *arena, size_t count, td_instruction *const *instructions) {
  TD_VECTOR(const td_sharding *) all = {0};
  for (size_t i = 0; i < count; i++) {
    const td_instruction *x = instructions[i];
    for (size_t k = 0; k < td_shape_leaf_count(x->shape); k++)
      TD_PUSH(arena, &all, x->shardings ? &x->shardings[k] : NULL);
  }
  return all.items;
}

verdict run_sharded(trial *t, td_module *module, const td_compile_options *options, const char **fault) {
  const td_computation *entry = module->entry;
  gang g = {t, module->counts,
            .stated = {list_stated(t->arena, entry->parameters.count, entry->parameters.items),
                       list_stated(t->arena, 1, &entry->root)}};
  bool evaluates = options->target.kind == TD_TARGET_INTERPRETER;
  if (!evaluates && t->transfers.count) return VERDICT_TURNED_DOWN;
  td_status status = td_status_prefix(td_verify(module), "the generator's fault");
  if (!status) status = evaluates ? evaluate_ranks(&g, module, options) : run_on_server(&g, module, options);
  *fault = status ? td_arena_printf(t->arena, "%s: %s", td_code_name(td_status_code(status)), td_status_message(status))
                  : check_all_copies(&g);
  verdict outcome = status ? VERDICT_NOT_COMPILED : *fault ? VERDICT_WRONG : VERDICT_AGREED;
  td_status_free(status);
  return outcome;
}
