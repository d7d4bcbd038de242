// Users are decided before their operands, so each instruction knows every way in which it is read. It is then either
// stored once and loaded for each reading, or computed for each. The cheaper wins. A stage takes in one reduction.
#include "compiler/lower/fusion.h"

#include <math.h>

#include "compiler/kernel/matvec.h"
#include "compiler/library/calls.h"
#include "compiler/lower/chains.h"
#include "compiler/lower/stages.h"
#include "compiler/rewrite/compared.h"
#include "compiler/rewrite/emit.h"
#include "compiler/rewrite/match.h"
#include "compiler/target/cost.h"

enum {
  MAX_GROUP_WEIGHT = 400,  // LLVM's time grows faster than the size of a loop's body.
  MAX_CHAIN_WEIGHT = 200,  // Lowering recurses along a chain.
  MAX_FREE_WEIGHT = 12,    // What is made from no memory in so few ops is always repeated.
};

// What will be one stage.
typedef struct group {
  int weight;
  bool has_reduction;
  bool is_piece;  // Of a concatenate, which runs only once its other pieces can.
} group;

enum {
  NEEDS_MEMORY = 1,
  PARTIAL = 2,      // Elements and the stage's points are not one to one.
  PROLOGUE = 4,     // A product would compute it while it packs a factor.
  LEFT_FACTOR = 8,  // Such a factor needs no packing if it is in memory.
  NEARBY = 16,      // Some reader can share a kernel with the store, and then finds the array in cache.
  DISTANT = 32,     // Some reader cannot.
  WIDENED = 64,     // It is a part of narrow weights, which a CPU widens as it multiplies them by a few vectors.
  FEW_LANES = 128,  // A CPU would compute it for a few elements at a time, as a scatter takes them.
  APART = 256,      // Its readings are not just shifted against each other within one stage, as those of a stencil are.
};

typedef struct reading {
  group *group;  // NULL until it is read.
  size_t path;   // Equal for readings of one group at the same index.
  unsigned flags;
  int chain_weight;
  double copies;             // Of its code, if it is fused.
  double evaluations;        // Of each element, if it is fused.
  double other_evaluations;  // Those of them that are not WIDENED.
  int pieces;                // How many of those readings take it whole, as a piece of a concatenate.
} reading;

// An instruction with the pointwise ops that only it uses, which would be fused with it. For one element.
typedef struct cone {
  double cost, loaded_bytes;
  double weight;
  bool has_reduction;   // Whose result is stored if the instruction's is not.
  double padded_bytes;  // Of the pads among its operands, which are stored if it is computed more than once.
} cone;

typedef struct fuser {
  td_arena *arena;
  const td_target *target;
  // By id.
  reading *readings;
  cone *cones;
  int *free_weights;
  double *source_bytes;  // Of the largest array that it is made from element by element.
  const bool *is_compared;
  td_placement *placements;
  const td_instruction **only_users;
  size_t path_count;
  bool is_entry;
} fuser;

// Whether the op is computed by stages, as opposed to naming memory or steering the plan.
static bool is_computed(const td_instruction *instruction) {
  switch (instruction->opcode) {
  case TD_OP_AFTER_ALL:
  case TD_OP_CALL:
  case TD_OP_CONDITIONAL:
  case TD_OP_CONSTANT:
  case TD_OP_CUSTOM_CALL:
  case TD_OP_GET_TUPLE_ELEMENT:
  case TD_OP_OPT_BARRIER:
  case TD_OP_PARAMETER:
  case TD_OP_TUPLE:
  case TD_OP_WHILE: return false;
  default: return !td_op_is(instruction->opcode, TD_IS_EFFECT);
  }
}

static bool is_reduction(td_opcode opcode) {
  return opcode == TD_OP_REDUCE || opcode == TD_OP_REDUCE_WINDOW || opcode == TD_OP_DOT || opcode == TD_OP_CONVOLUTION;
}

static bool writes_in_pieces(td_opcode opcode) {
  return opcode == TD_OP_CONCATENATE || opcode == TD_OP_DYNAMIC_UPDATE_SLICE || opcode == TD_OP_SCATTER ||
         opcode == TD_OP_SORT;
}

static bool is_scalar_constant(const td_instruction *instruction) {
  return instruction->opcode == TD_OP_CONSTANT && td_shape_element_count(instruction->shape) == 1;
}

// The length of an op's code, with a polynomial as half of its instructions.
static int weight_of(const td_instruction *x) {
  int weight = td_op_is(x->opcode, TD_IS_TRANSCENDENTAL) ? 8 : 1;
  td_type type = x->shape->type;
  return td_type_is(type, TD_CLASS_INEXACT) && type != TD_F32 && type != TD_F64 ? 4 * weight : weight;
}

double td_element_cost(const td_target *target, const td_instruction *x) {
  if (td_op_is(x->opcode, TD_IS_VIEW)) return 0;
  td_type type = x->shape->type, working = td_working_type(type);
  td_type from = x->operand_count ? x->operands[x->operand_count - 1]->shape->type : type;
  int conversions = (td_working_type(from) == from ? 0 : td_conversion_instructions(from, TD_F32)) +
                    (working == type ? 0 : td_conversion_instructions(working, type));
  if (target->has_half_arithmetic && td_type_size(type) > 1 && td_type_size(from) > 1)
    conversions = TD_MIN(conversions, 1);
  return td_op_cost(target, x->opcode, working) + conversions * td_instruction_cost(target);
}

static int free_weight(const fuser *f, const td_instruction *instruction) {
  if (is_scalar_constant(instruction)) return 0;
  bool is_view = td_op_is(instruction->opcode, TD_IS_VIEW);
  if (!is_view && !td_op_is(instruction->opcode, TD_IS_ELEMENTWISE) && instruction->opcode != TD_OP_IOTA)
    return MAX_FREE_WEIGHT + 1;
  int weight = is_view ? 0 : weight_of(instruction);
  for (size_t i = 0; i < instruction->operand_count; i++) weight += f->free_weights[instruction->operands[i]->id];
  return TD_MIN(weight, MAX_FREE_WEIGHT + 1);
}

// As into the codebook of quantized weights.
static bool is_lookup(const td_instruction *x) {
  enum { MOST_ENTRIES = 256 };
  return x->opcode == TD_OP_GATHER && td_count_of(x->operands[0]) <= MOST_ENTRIES &&
         td_count_of(x->operands[1]) == td_count_of(x);
}

static double source_bytes(const fuser *f, const td_instruction *x) {
  if (!td_shape_is_array(x->shape) || x->opcode == TD_OP_IOTA) return 0;
  if (!td_is_pointwise(x) && !td_op_is(x->opcode, TD_IS_VIEW) && !is_lookup(x)) return (double)td_shape_bytes(x->shape);
  double bytes = 0;
  for (size_t i = 0; i < x->operand_count; i++) bytes = TD_MAX(bytes, f->source_bytes[x->operands[i]->id]);
  return x->opcode == TD_OP_SLICE ? bytes * (double)td_count_of(x) / TD_MAX((double)td_count_of(x->operands[0]), 1)
                                  : bytes;
}

static cone find_cone(const fuser *f, const td_instruction *x) {
  if (!td_shape_is_array(x->shape) || x->opcode == TD_OP_BROADCAST || x->opcode == TD_OP_IOTA) return (cone){0};
  bool is_view = td_op_is(x->opcode, TD_IS_VIEW);
  double size = (double)td_type_size(x->shape->type);
  if (!is_view && !td_is_pointwise(x))
    return (cone){0, size, 0, is_reduction(x->opcode) && !f->placements[x->id], x->opcode == TD_OP_PAD ? size : 0};
  cone c = {td_element_cost(f->target, x), 0, is_view ? 0 : weight_of(x)};
  for (size_t i = 0; i < x->operand_count; i++) {
    const td_instruction *operand = x->operands[i];
    if (i && operand == x->operands[i - 1]) continue;
    cone part = f->cones[operand->id];
    if ((f->only_users[operand->id] != x || f->placements[operand->id] == TD_IN_MEMORY) && part.loaded_bytes > 0)
      part = (cone){0, (double)td_type_size(operand->shape->type)};
    c = (cone){c.cost + part.cost, c.loaded_bytes + part.loaded_bytes, c.weight + part.weight,
               c.has_reduction || part.has_reduction, c.padded_bytes + part.padded_bytes};
  }
  return c;
}

static void find_cones(fuser *f, const td_computation *computation) {
  for (size_t id = 0; id < computation->instructions.count; id++)
    f->cones[id] = find_cone(f, computation->instructions.items[id]);
}

// Both costs leave out what they share: computing each element once.
static bool is_cheaper_fused(const fuser *f, const td_instruction *x) {
  const reading *r = &f->readings[x->id];
  const cone *c = &f->cones[x->id];
  bool is_prologue = r->flags & PROLOGUE;
  if (r->copies == 1 && r->evaluations <= 1 && !(r->flags & (PROLOGUE | FEW_LANES))) return true;
  // What moves data in other ways than a view has costs of its own.
  if (isinf(r->evaluations) ||
      (!td_is_pointwise(x) && x->opcode != TD_OP_DYNAMIC_SLICE && r->copies * r->evaluations > 1))
    return false;
  double count = (double)td_count_of(x), size = (double)td_type_size(x->shape->type), distance = 2 * count * size;
  // A GPU has no cache between a block's own memory and what all share. One distant reader sends the array there.
  bool is_gpu = f->target->kind == TD_TARGET_CUDA, is_near = is_gpu ? !(r->flags & DISTANT) : r->flags & NEARBY;
  double byte = td_traffic_cost(f->target, is_near ? TD_MIN(distance, (double)f->target->local_bytes) : distance);
  double byte_again =
      is_gpu || r->flags & APART ? byte : TD_MIN(byte, td_traffic_cost(f->target, (double)td_cached_bytes(f->target)));
  double stored = ((r->evaluations - 1) * byte_again + (c->has_reduction ? 0 : 2) * byte) * size;
  // A GPU computes while it waits for memory.
  double loads = c->loaded_bytes * byte_again,
         fused = (r->evaluations - 1) * (is_gpu ? TD_MAX(c->cost, loads) : c->cost + loads);
  // Packing takes one vector at a time and prefetches one array. Threads may also cut a product into more tiles than
  // its size suggests.
  if (is_prologue) fused += 2 * r->evaluations * (c->cost + TD_MAX(c->loaded_bytes - size, 0) * byte);
  if (r->copies * r->evaluations > 1) fused += 2 * c->padded_bytes * byte;
  if (r->flags & FEW_LANES) fused += c->cost * f->target->vector_bytes / 8;
  if (r->flags & LEFT_FACTOR) fused += r->evaluations * td_packing_cost(f->target);
  double code = (r->copies - 1 + is_prologue) * TD_MAX(c->weight, 1) * td_code_cost(f->target);
  return count * fused + code < count * stored;
}

// Whether running it early frees much memory.
static bool shrinks_much(const fuser *f, const td_instruction *reduction) {
  enum { LEAST_BYTES = 256 << 10, SMALLER_SHARE = 4 };
  size_t bytes = 0;
  for (size_t i = 0; i < reduction->operand_count; i++) {
    const td_instruction *operand = reduction->operands[i];
    if (operand->opcode != TD_OP_PARAMETER && f->placements[operand->id] != TD_FUSED)
      bytes += td_shape_bytes(operand->shape);
  }
  return bytes >= LEAST_BYTES && bytes >= SMALLER_SHARE * td_shape_bytes(reduction->shape);
}

// An update that would first have to fill or copy a whole array can instead choose between the old and the new at each
// point, as the gradient of a cross-entropy and a cache that was not donated then do.
static bool is_cheaper_selected(const fuser *f, const td_instruction *update) {
  enum { MOST_EVALUATIONS = 4 };
  const reading *r = &f->readings[update->id];
  if (!td_update_is_a_select(update) || r->evaluations > MOST_EVALUATIONS) return false;
  if (td_splat_constant(update->operands[0])) return update->opcode == TD_OP_SCATTER;
  const td_instruction *array = update->operands[0];
  while (array->opcode == TD_OP_GET_TUPLE_ELEMENT) array = array->operands[0];
  return f->is_entry && array->opcode == TD_OP_PARAMETER && r->copies == 1 && f->target->kind == TD_TARGET_CUDA;
}

// Whether the operand is the indices of a gather of single elements, which reads each of them once.
static bool is_index_of_elements(const td_instruction *user, size_t number) {
  if (user->opcode != TD_OP_GATHER || number != 1) return false;
  td_ints window = user->attributes->index_dims.window_dims;
  for (size_t i = 0; i < window.count; i++) {
    if (user->shape->dims[window.items[i]] != 1) return false;
  }
  return true;
}

// Whether it is such indices too, with a piece for each of their components.
static bool joins_components(const td_instruction *x, const td_instruction *user) {
  return td_has_thin_pieces(x) && user && is_index_of_elements(user, 1) && user->operands[0] != x &&
         x->attributes->dimensions.items[0] == user->attributes->index_dims.index_vector_dim;
}

// A concatenate that is a piece of another writes its own pieces there. Any other reader must compute all pieces for
// each element and choose one, so it may only read a little, as the edges of a reflecting pad do.
static bool is_cheaper_nested(const fuser *f, const td_instruction *concatenate) {
  enum { MOST_CHOSEN_PIECES = 4, MOST_COPIES = 16 };
  const double most_chosen_share = 0.25;
  const reading *r = &f->readings[concatenate->id];
  if (td_type_is_packed(concatenate->shape->type)) return false;
  if (joins_components(concatenate, f->only_users[concatenate->id])) return r->copies == 1 && r->evaluations <= 1;
  if (r->pieces != 1) return false;
  return r->copies == 1 || (concatenate->operand_count <= MOST_CHOSEN_PIECES && r->copies <= MOST_COPIES &&
                            r->evaluations <= 1 + most_chosen_share);
}

static bool is_cheaper_unstored(const fuser *f, const td_instruction *x) {
  return x->opcode == TD_OP_CONCATENATE ? is_cheaper_nested(f, x) : is_cheaper_selected(f, x);
}

// What is broadcast, as scales are, is computed for each place where it is used.
static bool is_widened_in_flight(const fuser *f, const td_instruction *x) {
  const reading *r = &f->readings[x->id];
  if (!(r->flags & WIDENED) || r->other_evaluations >= 1) return false;
  return td_is_pointwise(x) ? td_op_instructions(x->opcode, td_working_type(x->shape->type)) == 1 : is_lookup(x);
}

static bool should_fuse(const fuser *f, const td_instruction *instruction) {
  const reading *r = &f->readings[instruction->id];
  if (!is_computed(instruction) || (writes_in_pieces(instruction->opcode) && !is_cheaper_unstored(f, instruction)))
    return false;
  if (td_is_native_scan(instruction, f->target)) return false;
  if (!r->group || (r->flags & NEEDS_MEMORY) || r->chain_weight > MAX_CHAIN_WEIGHT) return false;
  if (f->is_compared[instruction->id] && r->copies > 1) return false;
  if (td_op_is(instruction->opcode, TD_IS_VIEW) || f->free_weights[instruction->id] <= MAX_FREE_WEIGHT) return true;
  if (writes_in_pieces(instruction->opcode)) return true;
  if (r->group->weight > MAX_GROUP_WEIGHT) return false;
  if (is_reduction(instruction->opcode)) {
    bool is_one_to_one = r->copies == 1 && r->evaluations == 1 && !(r->flags & PARTIAL);
    return is_one_to_one && !r->group->has_reduction && !(r->group->is_piece && shrinks_much(f, instruction));
  }
  if (is_widened_in_flight(f, instruction)) return true;
  // A single element is hoisted out of the loops that repeat it, and a dynamic slice only moves an address.
  bool repeats_nothing = instruction->opcode == TD_OP_DYNAMIC_SLICE || td_count_of(instruction) == 1;
  return (repeats_nothing && r->copies == 1) || is_cheaper_fused(f, instruction);
}

// How an op that is not pointwise reads an operand.
typedef struct access {
  unsigned flags;
  double evaluations;  // Of each element. Infinite where only a plain load is fast.
} access;

static access window_access(const td_window *window) {
  for (size_t i = 0; i < window->size.count; i++) {
    bool is_dilated = window->size.items[i] > 1 && window->window_dilation.items[i] > 1;
    if (window->size.items[i] > window->stride.items[i] || is_dilated) return (access){PARTIAL, INFINITY};
  }
  return (access){PARTIAL, 1};
}

// The points of an operand's dimensions that the other operand does not have.
static double free_count(const td_instruction *dot, size_t side) {
  const td_dot_dims *dims = &dot->attributes->dot;
  const td_shape *shape = dot->operands[side]->shape;
  double count = 1;
  for (int64_t d = 0; d < (int64_t)shape->rank; d++) {
    bool is_shared = td_ints_contain(side ? dims->rhs_batch : dims->lhs_batch, d) ||
                     td_ints_contain(side ? dims->rhs_contracting : dims->lhs_contracting, d);
    count *= is_shared ? 1 : (double)shape->dims[d];
  }
  return count;
}

static bool has_narrow_weights(const fuser *f, const td_instruction *dot, size_t side) {
  double count = (double)td_count_of(dot->operands[side]), vectors = free_count(dot, !side);
  return f->target->kind == TD_TARGET_CPU && vectors <= KIR_MAX_VECTORS && vectors < free_count(dot, side) &&
         count >= KIR_LEAST_WEIGHTS && f->source_bytes[dot->operands[side]->id] < count * sizeof(float);
}

// A matrix is computed once for each tile that packs it, and a vector once for each row that it meets.
static access dot_access(const fuser *f, const td_instruction *dot, size_t side) {
  double tile = (double)(side ? td_product_tile_rows : td_product_tile_columns)(f->target);
  return (access){PROLOGUE | PARTIAL | (side ? 0 : LEFT_FACTOR) | (has_narrow_weights(f, dot, side) ? WIDENED : 0),
                  ceil(free_count(dot, !side) / (free_count(dot, side) > 1 ? tile : 1))};
}

// Whether the user's element number n comes from the operand's element, or index, number n.
static bool keeps_position(const fuser *f, const td_instruction *user, size_t number) {
  return user->opcode == TD_OP_RESHAPE || is_index_of_elements(user, number) ||
         joins_components(user, f->only_users[user->id]);
}

// A filter that is transposed to put its output features last is of use only if it is stored so.
static bool is_laid_out_filter(const fuser *f, const td_instruction *convolution) {
  const td_instruction *filter = convolution->operands[1];
  return f->target->kind == TD_TARGET_CPU && filter->opcode == TD_OP_TRANSPOSE &&
         convolution->attributes->conv.kernel_output_feature + 1 == (int64_t)filter->shape->rank;
}

static access updates_access(const fuser *f, const td_instruction *scatter) {
  const td_shape *updates = scatter->operands[scatter->operand_count - 1]->shape;
  td_ints window = scatter->attributes->index_dims.window_dims;
  int64_t lanes = 1;
  for (size_t i = 0; i < window.count; i++) lanes *= updates->dims[window.items[i]];
  bool has_few = f->target->kind == TD_TARGET_CPU && lanes <= f->target->vector_bytes / 8;
  return (access){PARTIAL | (has_few ? FEW_LANES : 0), 1};
}

static access access_of(const fuser *f, const td_instruction *user, size_t number) {
  const access one_to_one = {0, 1}, partial = {PARTIAL, 1}, load_only = {PARTIAL, INFINITY},
               in_memory = {NEEDS_MEMORY, 1};
  double growth =
      td_shape_is_array(user->shape)
          ? (double)td_count_of(user) / TD_MAX((double)td_shape_element_count(user->operands[number]->shape), 1)
          : 1;
  if (is_index_of_elements(user, number)) return partial;
  bool is_first_half = number < user->operand_count / 2;
  switch (user->opcode) {
  case TD_OP_RESHAPE:
  case TD_OP_REVERSE:
  case TD_OP_TRANSPOSE:
  case TD_OP_CONCATENATE: return one_to_one;
  case TD_OP_BROADCAST:
  case TD_OP_BITCAST_CONVERT: return growth == 1 ? one_to_one : load_only;
  case TD_OP_SLICE:
  case TD_OP_DYNAMIC_SLICE:
  case TD_OP_GATHER: return number == 0 ? (access){PARTIAL, growth} : load_only;
  case TD_OP_PAD: return number == 0 ? partial : load_only;
  case TD_OP_DYNAMIC_UPDATE_SLICE: return number == 0 ? in_memory : number == 1 ? one_to_one : load_only;
  case TD_OP_SCATTER:
    return is_first_half ? in_memory : number == user->operand_count / 2 ? load_only : updates_access(f, user);
  case TD_OP_REDUCE: return is_first_half ? partial : load_only;
  case TD_OP_REDUCE_WINDOW:
    if (!is_first_half) return load_only;
    return td_is_native_scan(user, f->target) ? partial : window_access(&user->attributes->window);
  case TD_OP_DOT: return dot_access(f, user, number);
  case TD_OP_SORT: return load_only;
  case TD_OP_CONVOLUTION: return number && is_laid_out_filter(f, user) ? in_memory : load_only;
  default: return in_memory;
  }
}

// Whether all that lies from the first reduced dimension on is too much to keep while several stages use it.
static bool has_long_rows(const fuser *f, const td_instruction *reduce) {
  const td_shape *shape = reduce->operands[0]->shape;
  size_t bytes = td_shape_bytes(shape);
  for (size_t d = 0; bytes && d < shape->rank && !td_ints_contain(reduce->attributes->dimensions, (int64_t)d); d++)
    bytes /= (size_t)shape->dims[d];
  return bytes > (size_t)(f->target->kind == TD_TARGET_CUDA ? f->target->local_bytes : f->target->core_cache_bytes);
}

// Whether the op reads beyond the rows that one part of a kernel could make for it.
static bool needs_own_kernel(const fuser *f, const td_instruction *user) {
  if (user->opcode == TD_OP_REDUCE) return has_long_rows(f, user);
  if (user->opcode == TD_OP_DOT) return true;
  if (f->target->kind != TD_TARGET_CPU || !td_shape_is_array(user->shape) || !user->shape->rank) return false;
  return user->opcode == TD_OP_PAD ||
         (user->opcode == TD_OP_SLICE && user->shape->dims[0] != user->operands[0]->shape->dims[0]);
}

static void add_reading(reading *known, reading another) {
  bool is_another = known->group && (known->group != another.group || known->path != another.path);
  another.copies = is_another ? known->copies + another.copies : TD_MAX(known->copies, another.copies);
  another.evaluations =
      is_another ? known->evaluations + another.evaluations : TD_MAX(known->evaluations, another.evaluations);
  another.other_evaluations += known->other_evaluations;
  another.pieces += known->pieces;
  another.flags |= known->flags | (known->group && known->group != another.group ? APART : 0);
  another.chain_weight = TD_MAX(another.chain_weight, known->chain_weight);
  *known = another;
}

static bool has_other_computed_piece(const td_instruction *concatenate, size_t number) {
  enum { MOST_BORDERED_PIECES = 3 };
  if (concatenate->operand_count > MOST_BORDERED_PIECES) return true;
  for (size_t i = 0; i < concatenate->operand_count; i++) {
    if (i != number && !td_splat_constant(concatenate->operands[i])) return true;
  }
  return false;
}

static void read_operands(fuser *f, const td_instruction *user, bool is_fused) {
  reading own = is_fused
                    ? f->readings[user->id]
                    : (reading){TD_NEW(f->arena, group, 1), ++f->path_count, NEARBY, .copies = 1, .evaluations = 1};
  own.group->weight += weight_of(user);
  own.group->has_reduction |= is_reduction(user->opcode);
  own.chain_weight += weight_of(user);
  for (size_t i = 0; i < user->operand_count; i++) {
    reading passed = own;
    if (!(own.flags & WIDENED)) passed.other_evaluations = 0;
    passed.pieces = user->opcode == TD_OP_CONCATENATE && !(is_fused && joins_components(user, f->only_users[user->id]));
    if (!td_is_pointwise(user)) {
      if (!keeps_position(f, user, i)) passed.path = ++f->path_count;
      bool is_selected = is_fused && writes_in_pieces(user->opcode) && user->opcode != TD_OP_CONCATENATE;
      access a = is_selected ? (access){PARTIAL, i ? INFINITY : 1} : access_of(f, user, i);
      bool only_shifts = user->opcode == TD_OP_SLICE || user->opcode == TD_OP_PAD || user->opcode == TD_OP_RESHAPE;
      passed.flags |= a.flags | (only_shifts ? 0 : APART);
      passed.evaluations = isinf(a.evaluations) || isinf(own.evaluations) ? INFINITY : own.evaluations * a.evaluations;
      if (needs_own_kernel(f, user)) passed.flags = (passed.flags & ~(unsigned)NEARBY) | DISTANT;
    }
    if (!(passed.flags & WIDENED)) passed.other_evaluations = passed.evaluations;
    if (passed.pieces)
      passed.group =
          TD_COPY(f->arena, group, &(group){.is_piece = own.group->is_piece || has_other_computed_piece(user, i)}, 1);
    add_reading(&f->readings[user->operands[i]->id], passed);
    // Only the short-rows pass leaves one broadcast of another, and means the first to be stored.
    if (user->opcode == TD_OP_BROADCAST && user->operands[0]->opcode == TD_OP_BROADCAST)
      f->readings[user->operands[0]->id].flags |= NEEDS_MEMORY;
  }
}

static void fuse_cone(const fuser *f, const td_instruction *x) {
  if (f->cones[x->id].weight == 0 || f->is_compared[x->id] || f->placements[x->id]) return;
  f->placements[x->id] = TD_FUSED;
  for (size_t i = 0; i < x->operand_count; i++) {
    if (f->only_users[x->operands[i]->id] == x) fuse_cone(f, x->operands[i]);
  }
}

// Weights that are stored in fewer bytes than they are multiplied in are widened in flight. With more rows, the time
// goes to the multiplications, which a library does faster. Weights that are only rounded would be read at their full
// width by each tile of rows, so they may have just one. Returns 0 for any other factor.
static double most_rows_in_flight(const fuser *f, const td_instruction *dot, const td_instruction *factor) {
  enum { MOST_ROWS = 512 };
  const cone *c = &f->cones[factor->id];
  if (c->weight == 0 || c->weight > MAX_CHAIN_WEIGHT || c->loaded_bytes == 0) return 0;
  if (c->loaded_bytes < (double)td_type_size(factor->shape->type)) return MOST_ROWS;
  while (td_op_is(factor->opcode, TD_IS_VIEW)) factor = factor->operands[0];
  bool is_rounded = factor->opcode == TD_OP_CONVERT && c->weight == weight_of(factor) && !c->has_reduction;
  bool is_fast = f->target->tensor_core_types && td_has_tensor_cores_for(f->target, dot, factor->shape->type);
  return is_rounded && is_fast ? (double)td_product_tile_rows(f->target) : 0;
}

static void place_converted_factors(const fuser *f, const td_computation *computation) {
  for (size_t id = 0; id < computation->instructions.count; id++) {
    const td_instruction *dot = computation->instructions.items[id];
    for (size_t side = 0; dot->opcode == TD_OP_DOT && side < 2; side++) {
      const td_instruction *factor = dot->operands[side];
      if (f->only_users[factor->id] == dot && free_count(dot, !side) <= most_rows_in_flight(f, dot, factor))
        fuse_cone(f, factor);
    }
  }
}

bool *td_choose_fused(const td_computation *computation, bool enabled, const td_target *target) {
  td_arena *arena = computation->module->arena;
  size_t count = computation->instructions.count;
  fuser f = {arena,
             target,
             TD_NEW(arena, reading, count),
             TD_NEW(arena, cone, count),
             TD_NEW(arena, int, count),
             TD_NEW(arena, double, count),
             td_find_compared(computation),
             TD_NEW(arena, td_placement, count),
             td_find_only_users(computation),
             .is_entry = computation == computation->module->entry};
  bool *fused = TD_NEW(arena, bool, count);
  for (size_t id = 0; id < count; id++) {
    f.free_weights[id] = free_weight(&f, computation->instructions.items[id]);
    f.source_bytes[id] = source_bytes(&f, computation->instructions.items[id]);
  }
  find_cones(&f, computation);
  if (target->kind == TD_TARGET_CUDA) {
    if (enabled) td_place_chains(computation, target, f.is_compared, f.placements);
    if (enabled) place_converted_factors(&f, computation);
    td_place_for_libraries(computation, target, f.placements);
    find_cones(&f, computation);
  }
  f.readings[computation->root->id].flags = NEEDS_MEMORY;
  for (size_t id = count; id--;) {
    const td_instruction *instruction = computation->instructions.items[id];
    fused[id] = f.placements[id] ? f.placements[id] == TD_FUSED : enabled && should_fuse(&f, instruction);
    read_operands(&f, instruction, fused[id]);
  }
  return fused;
}
