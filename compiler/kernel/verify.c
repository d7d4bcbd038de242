#include "compiler/kernel/verify.h"

#include "compiler/kernel/analysis.h"

// Each function returns the rule that is broken, or NULL.
#define REQUIRE(condition, rule) \
  if (!(condition)) return rule
#define CHECK(call) \
  for (const char *broken = (call); broken;) return broken

static bool is_atom(const kir_node *node) {
  return node->kind == KIR_LOOP || node->kind == KIR_QUOTIENT || node->kind == KIR_MODULUS || node->kind == KIR_CLAMP;
}

static bool is_proved_inside(const kir_node *index, const kir_buffer *buffer, td_type type) {
  return index->min >= 0 && index->max < kir_element_count(buffer, type);
}

// Whether the guard holds only where the index is inside the buffer.
static bool guards(const kir_node *guard, const kir_node *index, const kir_buffer *buffer, td_type type) {
  if (!guard) return false;
  if (guard->kind == KIR_CONSTANT) return !guard->value;
  if (guard == kir_in_range((kir_node *)index, kir_element_count(buffer, type))) return true;
  return guard->kind == KIR_APPLY && guard->opcode == TD_OP_AND &&
         (guards(guard->operands[1], index, buffer, type) || guards(guard->operands[0], index, buffer, type));
}

static const char *check_access(const kir_buffer *buffer, td_type type, const kir_node *index, const kir_node *guard) {
  REQUIRE(index->kind == KIR_AFFINE, "an access is at an index");
  REQUIRE(type != TD_PRED, "memory holds no pred");
  REQUIRE(!guard || guard->type == TD_PRED, "a guard is a pred");
  REQUIRE(is_proved_inside(index, buffer, type) || guards(guard, index, buffer, type),
          "an access is proved to be inside its buffer, or is guarded");
  return NULL;
}

// The range of an index is what makes its accesses safe, so it is worked out again.
static const char *check_affine(const kir_node *index) {
  __extension__ __int128 min = index->value, max = index->value;
  for (size_t i = 0; i < index->count; i++) {
    const kir_node *atom = index->operands[i];
    REQUIRE(is_atom(atom) && index->factors[i],
            "an index is a sum of multiples of counters, quotients, moduli and clamps");
    __extension__ __int128 factor = index->factors[i];
    min += factor * (factor > 0 ? atom->min : atom->max);
    max += factor * (factor > 0 ? atom->max : atom->min);
  }
  REQUIRE(index->min <= min && max <= index->max, "an index's range holds all its values");
  return NULL;
}

static bool is_inner_loop(const kir_stage *stage, int64_t loop) {
  return loop >= KIR_FIRST_INNER_LOOP && loop < KIR_MAX_LOOPS && stage->loops[loop].extent >= 2;
}

static const char *check_atom(const kir_stage *stage, const kir_node *atom) {
  int64_t min = 0, max = atom->value;
  if (atom->kind == KIR_LOOP) {
    REQUIRE(atom->value >= 0 && ((size_t)atom->value < stage->loop_count || is_inner_loop(stage, atom->value)),
            "a counter is that of a loop");
    max = stage->loops[atom->value].extent - 1;
  } else if (atom->kind == KIR_CLAMP) {
    REQUIRE(atom->operands[0]->type == TD_S64, "a clamp takes an s64");
  } else {
    const kir_node *index = atom->operands[0];
    REQUIRE(index->kind == KIR_AFFINE && index->min >= 0 && atom->value > 0, "only a non-negative index is divided");
    min = atom->kind == KIR_QUOTIENT ? index->min / atom->value : 0;
    max = atom->kind == KIR_QUOTIENT ? index->max / atom->value : TD_MIN(index->max, atom->value - 1);
  }
  REQUIRE(atom->min <= min && max <= atom->max, "the range of a term of an index holds all its values");
  return NULL;
}

static const char *check_conversion(td_type to, td_type from) {
  REQUIRE(!td_type_is_packed(from) || to == (from == TD_S4 ? TD_S8 : TD_U8),
          "an integer of 4 bits is converted only to that of 8 bits with its sign");
  REQUIRE(!kir_is_narrow_float(from) || to == TD_F32, "a narrow float is converted only to f32");
  REQUIRE(!kir_is_narrow_float(to) || from == TD_F32 || from == TD_F64, "a narrow float is made only from f32 or f64");
  return NULL;
}

static const char *check_apply(const kir_node *node) {
  kir_node *const *operands = node->operands;
  if (node->opcode == TD_OP_DOT) {
    REQUIRE(node->count == 2 && operands[0]->type == TD_U32 && operands[1]->type == TD_U32, "a dot takes two words");
    return NULL;
  }
  REQUIRE(node->count == (size_t)td_op_of(node->opcode)->arity, "an op has as many operands as it takes");
  td_type type = operands[node->count - 1]->type;
  REQUIRE(!td_type_is_packed(node->type), "no op gives an integer of 4 bits");
  if (node->opcode == TD_OP_CONVERT) return check_conversion(node->type, type);
  REQUIRE(!td_type_is_packed(type), "an integer of 4 bits takes no op but a conversion");
  if (node->opcode == TD_OP_BITCAST_CONVERT) {
    REQUIRE(type != TD_PRED && td_type_size(type) == td_type_size(node->type), "a bitcast keeps the size");
    return NULL;
  }
  bool selects = node->opcode == TD_OP_SELECT;
  REQUIRE(td_op_is(node->opcode, TD_IS_ELEMENTWISE), "an op is elementwise");
  REQUIRE(selects ? operands[0]->type == TD_PRED : !kir_is_narrow_float(type),
          "a narrow float takes no arithmetic, and a select takes a pred");
  for (size_t i = selects; i < node->count; i++) REQUIRE(operands[i]->type == type, "an op's operands have one type");
  REQUIRE(node->type == (node->opcode == TD_OP_COMPARE ? TD_PRED : type),
          "an op gives its operands' type, and a compare a pred");
  return NULL;
}

static const char *check_node(const kir_stage *stage, const kir_node *node) {
  REQUIRE(node->stage == stage, "a node belongs to its stage");
  if (node->kind == KIR_INNER_SUM) {
    REQUIRE(is_inner_loop(stage, node->value) && kir_applies(node->operands[0], TD_OP_MULTIPLY) && node->type == TD_F32,
            "an inner sum is of products of f32, over an inner loop");
    REQUIRE(node->loops == (node->operands[0]->loops & ~KIR_INNER_LOOPS), "an inner sum varies with all other loops");
    return NULL;
  }
  for (size_t i = 0; i < node->count; i++)
    REQUIRE(!(node->operands[i]->loops & ~node->loops), "a node varies with all that its operands do");
  switch (node->kind) {
  case KIR_AFFINE: return check_affine(node);
  case KIR_IN_RANGE:
    REQUIRE(node->operands[0]->kind == KIR_AFFINE && node->type == TD_PRED, "in-range tests an index");
    return NULL;
  case KIR_CONSTANT: return NULL;
  case KIR_LOAD:
    return check_access(node->buffer, node->type, node->operands[0], node->count > 1 ? node->operands[1] : NULL);
  case KIR_APPLY: return check_apply(node);
  case KIR_ACCUMULATOR:
  case KIR_REDUCED:
    REQUIRE((size_t)node->value < stage->accumulators.count &&
                stage->accumulators.items[node->value].start->type == node->type,
            "an accumulator's value has the type of an accumulator of the stage");
    return NULL;
  default: return check_atom(stage, node);
  }
}

static const char *check_loops(const kir_kernel *kernel, const kir_stage *stage) {
  bool has_part = stage->loop_count && stage->loops[0].kind == KIR_PART;
  REQUIRE((has_part ? stage->loops[0].extent : 1) == kernel->part_count, "loop 0 counts the kernel's parts");
  for (size_t i = 0; i < stage->loop_count; i++) {
    REQUIRE(stage->loops[i].extent >= 2, "a loop has two turns at least");
    REQUIRE(!i || (stage->loops[i].kind != KIR_PART && stage->loops[i].kind >= stage->loops[i - 1].kind),
            "reduction loops come after the others");
  }
  return NULL;
}

static const char *check_reduction(const kir_stage *stage) {
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  REQUIRE(!stage->sort || (!stage->accumulators.count && !stage->stores.count), "a sort does nothing else");
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    const kir_accumulator *a = &stage->accumulators.items[i];
    REQUIRE(a->start->type == a->term->type, "an accumulator's terms have the type that it starts with");
    REQUIRE(!(a->term->loops & KIR_INNER_LOOPS), "only an inner sum runs an inner loop");
    REQUIRE(!(a->start->loops & reduction), "an accumulator's start does not vary with the reduction");
    REQUIRE(!((a->start->loops | a->term->loops) & KIR_AFTER_REDUCTION), "a reduction does not use its own result");
  }
  return NULL;
}

static const char *check_stage(const kir_kernel *kernel, const kir_stage *stage) {
  CHECK(check_loops(kernel, stage));
  CHECK(check_reduction(stage));
  for (size_t i = 0; i < stage->live.count; i++) CHECK(check_node(stage, stage->live.items[i]));
  uint64_t outside = stage->is_scan ? 0 : kir_loops_of_kind(stage, KIR_REDUCTION);
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_store *store = &stage->stores.items[i];
    REQUIRE(!td_type_is_packed(store->value->type), "a store writes whole bytes");
    CHECK(check_access(store->buffer, store->value->type, store->index, store->guard));
    REQUIRE(!((store->index->loops | store->value->loops) & outside), "a store comes after the reduction");
  }
  return NULL;
}

td_status kir_verify(const kir_kernel *kernel) {
  for (size_t i = 0; i < kernel->stages.count; i++) {
    const char *rule = check_stage(kernel, kernel->stages.items[i]);
    if (rule) return td_error(TD_INTERNAL, "stage %zu of a kernel breaks the rule that %s", i, rule);
  }
  return NULL;
}
