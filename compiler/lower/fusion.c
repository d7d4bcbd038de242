// Users are decided before their operands, so each instruction knows every way in which it is read. It is fused if
// that repeats no real work, and each stage takes in at most one reduction.
#include "compiler/lower/fusion.h"

#include "compiler/library/calls.h"
#include "compiler/lower/stages.h"

enum {
  MAX_GROUP_WEIGHT = 400,  // LLVM's time grows faster than the size of a loop's body.
  MAX_CHAIN_WEIGHT = 200,  // Lowering recurses along a chain.
  MAX_FREE_WEIGHT = 12,    // What is made from no memory in so few ops is cheaper to repeat than to load.
  TRANSCENDENTAL_WEIGHT = 8,
  MOST_PROLOGUE_USES = 128,
  LEAST_PROLOGUE_ELEMENTS = 1 << 17,
  // An array that no cache holds is computed anew by each of a few reductions, if its ops weigh little.
  LEAST_STREAMED_ELEMENTS = 1 << 21,
  MOST_STREAMS = 4,
  MAX_STREAMED_WEIGHT = 64,
  LARGEST_CACHED_ROW_BYTES = 256 << 10,
};

// What will be one stage.
typedef struct group {
  int weight;
  bool has_reduction;
  bool is_piece;  // Of a concatenate, which runs only once all its pieces can.
} group;

enum {
  NEEDS_MEMORY = 1,
  SEVERAL = 2,    // Read by several groups, or at several places for one point.
  REPEATED = 4,   // Each element is read at many points.
  PARTIAL = 8,    // Elements and the stage's points are not one to one.
  PROLOGUE = 16,  // Read by a product, which has room for cheap ops only.
};

typedef struct reading {
  group *group;  // NULL until it is read.
  size_t path;   // Equal for readings of one group at the same index.
  unsigned flags;
  int chain_weight;
  int streams;  // How many reductions read it that cannot share its rows in cache. Over MOST_STREAMS if any other does.
} reading;

typedef struct fuser {
  td_arena *arena;
  td_target target;
  reading *readings;
  int *free_weights, *cone_weights;
  size_t path_count;
} fuser;

// Whether the op is computed by stages, as opposed to naming memory or steering the plan.
static bool is_computed(const td_instruction *instruction) {
  switch (instruction->opcode) {
  case TD_OP_AFTER_ALL:
  case TD_OP_CONDITIONAL:
  case TD_OP_CONSTANT:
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

// Whether each element comes from the operands' elements at the same place.
static bool is_pointwise(const td_instruction *x) {
  return td_op_is(x->opcode, TD_IS_ELEMENTWISE) ||
         (x->opcode == TD_OP_BITCAST_CONVERT && x->shape->rank == x->operands[0]->shape->rank);
}

static bool is_scalar_constant(const td_instruction *instruction) {
  return instruction->opcode == TD_OP_CONSTANT && td_shape_element_count(instruction->shape) == 1;
}

int td_fusion_weight(const td_instruction *instruction) {
  int weight = td_op_is(instruction->opcode, TD_IS_TRANSCENDENTAL) ? TRANSCENDENTAL_WEIGHT : 1;
  td_type type = instruction->shape->type;
  return td_type_is(type, TD_CLASS_INEXACT) && type != TD_F32 && type != TD_F64 ? 4 * weight : weight;
}

static int free_weight(const fuser *f, const td_instruction *instruction) {
  if (is_scalar_constant(instruction)) return 0;
  bool is_view = td_op_is(instruction->opcode, TD_IS_VIEW);
  if (!is_view && !td_op_is(instruction->opcode, TD_IS_ELEMENTWISE) && instruction->opcode != TD_OP_IOTA)
    return MAX_FREE_WEIGHT + 1;
  int weight = is_view ? 0 : td_fusion_weight(instruction);
  for (size_t i = 0; i < instruction->operand_count; i++) weight += f->free_weights[instruction->operands[i]->id];
  return TD_MIN(weight, MAX_FREE_WEIGHT + 1);
}

// Of the ops that make each element from arrays in memory, if all of them are fused.
static int cone_weight(const fuser *f, const td_instruction *instruction) {
  bool is_view = td_op_is(instruction->opcode, TD_IS_VIEW);
  if (instruction->opcode == TD_OP_BROADCAST || (!is_view && !is_pointwise(instruction))) return 0;
  int weight = is_view ? 0 : td_fusion_weight(instruction);
  for (size_t i = 0; i < instruction->operand_count; i++) weight += f->cone_weights[instruction->operands[i]->id];
  return TD_MIN(weight, MAX_STREAMED_WEIGHT + 1);
}

static bool is_streamed(const fuser *f, const td_instruction *instruction) {
  const reading *r = &f->readings[instruction->id];
  return r->streams <= MOST_STREAMS && !(r->flags & REPEATED) && is_pointwise(instruction) &&
         td_shape_element_count(instruction->shape) >= LEAST_STREAMED_ELEMENTS &&
         f->cone_weights[instruction->id] <= MAX_STREAMED_WEIGHT;
}

// Whether running it early frees much memory.
static bool shrinks_much(const td_instruction *reduction) {
  enum { LEAST_BYTES = 256 << 10, SMALLER_SHARE = 4 };
  size_t bytes = 0;
  for (size_t i = 0; i < reduction->operand_count; i++) {
    if (reduction->operands[i]->opcode != TD_OP_PARAMETER) bytes += td_shape_bytes(reduction->operands[i]->shape);
  }
  return bytes >= LEAST_BYTES && bytes >= SMALLER_SHARE * td_shape_bytes(reduction->shape);
}

static bool should_fuse(const fuser *f, const td_instruction *instruction) {
  const reading *r = &f->readings[instruction->id];
  if (!is_computed(instruction) || writes_in_pieces(instruction->opcode)) return false;
  if (td_is_native_scan(instruction, f->target)) return false;
  if (!r->group || (r->flags & NEEDS_MEMORY) || r->chain_weight > MAX_CHAIN_WEIGHT) return false;
  if (td_op_is(instruction->opcode, TD_IS_VIEW) || f->free_weights[instruction->id] <= MAX_FREE_WEIGHT) return true;
  if (is_streamed(f, instruction)) return true;
  if (r->flags & SEVERAL || r->group->weight > MAX_GROUP_WEIGHT) return false;
  if (is_reduction(instruction->opcode))
    return !r->flags && !r->group->has_reduction && !(r->group->is_piece && shrinks_much(instruction));
  if ((r->flags & PROLOGUE) && td_op_is(instruction->opcode, TD_IS_TRANSCENDENTAL)) return false;
  // A single element is hoisted out of the loops that repeat it.
  return !(r->flags & REPEATED) || instruction->opcode == TD_OP_DYNAMIC_SLICE ||
         td_shape_element_count(instruction->shape) == 1;
}

static unsigned window_flags(const td_window *window) {
  for (size_t i = 0; i < window->size.count; i++) {
    if (window->size.items[i] > window->stride.items[i] ||
        (window->size.items[i] > 1 && window->window_dilation.items[i] > 1)) {
      return REPEATED | PARTIAL;
    }
  }
  return PARTIAL;
}

// A CPU computes a large operand of a product once, as it packs it, if few rows or columns use each element.
static unsigned dot_flags(const fuser *f, const td_instruction *dot, size_t number) {
  const td_dot_dims *dims = &dot->attributes->dot;
  const td_shape *other = dot->operands[!number]->shape;
  double uses = 1;
  for (int64_t d = 0; d < (int64_t)other->rank; d++) {
    bool is_shared = td_ints_contain(number ? dims->lhs_batch : dims->rhs_batch, d) ||
                     td_ints_contain(number ? dims->lhs_contracting : dims->rhs_contracting, d);
    uses *= is_shared ? 1 : (double)other->dims[d];
  }
  bool is_packed_once = f->target == TD_TARGET_CPU && uses <= MOST_PROLOGUE_USES &&
                        td_shape_element_count(dot->operands[number]->shape) >= LEAST_PROLOGUE_ELEMENTS;
  return is_packed_once ? PROLOGUE | PARTIAL : REPEATED | PARTIAL;
}

// How an instruction that is not elementwise reads one operand.
static unsigned operand_flags(const fuser *f, const td_instruction *user, size_t number) {
  int64_t count = td_shape_element_count(user->operands[number]->shape),
          result_count = td_shape_element_count(user->shape);
  bool is_first_half = number < user->operand_count / 2;
  switch (user->opcode) {
  case TD_OP_RESHAPE:
  case TD_OP_REVERSE:
  case TD_OP_TRANSPOSE:
  case TD_OP_CONCATENATE: return 0;
  case TD_OP_BROADCAST:
  case TD_OP_BITCAST_CONVERT: return count == result_count ? 0 : count < result_count ? REPEATED | PARTIAL : SEVERAL;
  case TD_OP_SLICE: return PARTIAL;
  case TD_OP_PAD:
  case TD_OP_DYNAMIC_SLICE: return number == 0 ? PARTIAL : REPEATED | PARTIAL;
  case TD_OP_DYNAMIC_UPDATE_SLICE: return number == 0 ? NEEDS_MEMORY : number == 1 ? 0 : REPEATED | PARTIAL;
  case TD_OP_SCATTER: return is_first_half ? NEEDS_MEMORY : number == user->operand_count / 2 ? SEVERAL : PARTIAL;
  case TD_OP_GATHER: return number == 0 ? REPEATED | PARTIAL : SEVERAL;
  case TD_OP_REDUCE: return is_first_half ? PARTIAL : REPEATED | PARTIAL;
  case TD_OP_REDUCE_WINDOW:
    if (!is_first_half) return REPEATED | PARTIAL;
    return td_is_native_scan(user, f->target) ? PARTIAL : window_flags(&user->attributes->window);
  case TD_OP_SORT: return SEVERAL | REPEATED | PARTIAL;
  case TD_OP_DOT: return dot_flags(f, user, number);
  case TD_OP_CONVOLUTION: return REPEATED | PARTIAL;
  default: return NEEDS_MEMORY;
  }
}

// Whether all that lies from the first reduced dimension on is too much to keep while several stages use it.
static bool has_long_rows(const td_instruction *reduce) {
  const td_shape *shape = reduce->operands[0]->shape;
  size_t bytes = td_shape_bytes(shape);
  for (size_t d = 0; bytes && d < shape->rank && !td_ints_contain(reduce->attributes->dimensions, (int64_t)d); d++)
    bytes /= (size_t)shape->dims[d];
  return bytes > LARGEST_CACHED_ROW_BYTES;
}

static void add_reading(reading *known, reading another) {
  bool is_another = known->group && (known->group != another.group || known->path != another.path);
  if (is_another) another.flags |= SEVERAL;
  another.streams =
      is_another ? TD_MIN(known->streams + another.streams, MOST_STREAMS + 1) : TD_MAX(known->streams, another.streams);
  another.flags |= known->flags;
  another.chain_weight = TD_MAX(another.chain_weight, known->chain_weight);
  *known = another;
}

static void read_operands(fuser *f, const td_instruction *user, reading own) {
  own.group->weight += td_fusion_weight(user);
  own.group->has_reduction |= is_reduction(user->opcode);
  own.chain_weight += td_fusion_weight(user);
  for (size_t i = 0; i < user->operand_count; i++) {
    reading passed = own;
    if (!is_pointwise(user)) {
      passed.path = ++f->path_count;
      passed.flags |= operand_flags(f, user, i);
      if (!td_op_is(user->opcode, TD_IS_VIEW))
        passed.streams = user->opcode == TD_OP_REDUCE && has_long_rows(user) ? 1 : MOST_STREAMS + 1;
    }
    if (user->opcode == TD_OP_CONCATENATE) passed.group = TD_COPY(f->arena, group, &(group){.is_piece = true}, 1);
    add_reading(&f->readings[user->operands[i]->id], passed);
    // Only the short-rows pass leaves one broadcast of another, and means the first to be stored.
    if (user->opcode == TD_OP_BROADCAST && user->operands[0]->opcode == TD_OP_BROADCAST)
      f->readings[user->operands[0]->id].flags |= NEEDS_MEMORY;
  }
}

bool *td_choose_fused(const td_computation *computation, bool enabled, td_target target) {
  td_arena *arena = computation->module->arena;
  size_t count = computation->instructions.count;
  fuser f = {arena, target, TD_NEW(arena, reading, count), TD_NEW(arena, int, count), TD_NEW(arena, int, count)};
  bool *fused = TD_NEW(arena, bool, count);
  for (size_t id = 0; id < count; id++) {
    f.free_weights[id] = free_weight(&f, computation->instructions.items[id]);
    f.cone_weights[id] = cone_weight(&f, computation->instructions.items[id]);
  }
  f.readings[computation->root->id].flags = NEEDS_MEMORY;
  for (size_t id = count; id--;) {
    const td_instruction *instruction = computation->instructions.items[id];
    bool stands_alone = target == TD_TARGET_CUDA && td_describe_library_call(arena, instruction);
    for (size_t i = 0; stands_alone && i < instruction->operand_count; i++)
      f.readings[instruction->operands[i]->id].flags |= NEEDS_MEMORY;
    fused[id] = enabled && !stands_alone && should_fuse(&f, instruction);
    read_operands(
        &f, instruction,
        fused[id] ? f.readings[id] : (reading){TD_NEW(arena, group, 1), ++f.path_count, .streams = MOST_STREAMS + 1});
  }
  return fused;
}
