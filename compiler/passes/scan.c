// A cumulative sum, or the like, comes as a reduce-window as wide as the array, which takes quadratic time. Here it
// becomes short windows within blocks, and the same problem on the blocks' totals: linear work, in a few parallel
// steps.
#include <string.h>

#include "compiler/options.h"
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"
#include "core/evaluator/evaluator.h"

enum {
  MAX_DIRECT_LENGTH = 32,
  // The CPU runs a simple scan in one pass, and needs blocks only to share long ones between threads.
  CPU_BLOCK = 4096,
  CPU_DIRECT_LENGTH = 4 * CPU_BLOCK,
  // On a GPU a block of threads takes a row, and in a scan down columns one thread may.
  GPU_ROW_BLOCK = 4096,
  GPU_COLUMN_BLOCK = 64,
  GPU_BLOCK_THREADS = 256,
};

// The reducers that are known to be associative and commutative.
typedef struct reducer_form {
  const char *formula;  // Of the two parameters a and b.
  int64_t block;        // Each result costs this many applications.
  bool is_idempotent;
  bool is_widened;  // Narrow floats are accumulated in f32, as they are in any reduction with this op.
} reducer_form;

static const reducer_form forms[] = {
    {"add(a,b)", 16, .is_widened = true},
    {"multiply(a,b)", 16, .is_widened = true},
    {"xor(a,b)", 16},
    {"and(a,b)", 16, true},
    {"or(a,b)", 16, true},
    {"maximum(a,b)", 16, true},
    {"minimum(a,b)", 16, true},
    // JAX's logaddexp, and its maximum and minimum of complex numbers.
    {"select(NE(subtract(a,b),subtract(a,b)),add(a,b),"
     "add(maximum(a,b),log-plus-one(exponential(negate(abs(subtract(a,b)))))))",
     4},
    {"select(select(EQ(real(a),real(b)),GT(imag(a),imag(b)),GT(real(a),real(b))),a,b)", 4, true},
    {"select(select(EQ(real(a),real(b)),LT(imag(a),imag(b)),LT(real(a),real(b))),a,b)", 4, true},
};

static const reducer_form *find_form(td_arena *arena, const td_computation *reducer) {
  for (int is_swapped = 0; is_swapped < 2; is_swapped++) {
    const char *formula = td_spell_formula(arena, reducer, is_swapped ? "ba" : "ab");
    for (const reducer_form *form = forms; form < forms + TD_COUNT(forms); form++) {
      if (strcmp(form->formula, formula) == 0) return form;
    }
  }
  return NULL;
}

// Padding brings the init value in once for each padded place, and blocks bring it in another number of times. That
// makes no difference if combining it with itself gives it back.
static bool absorbs_repeats(td_rewriter *r, const td_instruction *window) {
  hlo_value init = window->operands[1];
  if (init->opcode != TD_OP_CONSTANT) return false;
  td_instruction twice = {TD_OP_MAP,
                          .shape = init->shape,
                          .attributes = init->attributes,
                          .operand_count = 2,
                          .operands = (hlo_value[]){init, init},
                          .called_count = 1,
                          .called = window->called};
  td_bytes value = init->attributes->literal;
  void *result = td_arena_alloc(r->arena, 1, value.size);
  td_status status = td_evaluate_instruction(&twice, (const void *[]){value.data, value.data}, &result, INT32_MAX);
  if (status) td_rewrite_fail(r, status);
  return memcmp(result, value.data, value.size) == 0;
}

typedef struct scan {
  td_computation *reducer;
  hlo_value init;
  int64_t block;
  bool is_reversed;
} scan;

static hlo_value combine(td_rewriter *r, const td_instruction *formula, const hlo_value *arguments) {
  if (formula->opcode == TD_OP_PARAMETER) return arguments[formula->attributes->index];
  hlo_value operands[3];
  for (size_t i = 0; i < formula->operand_count; i++) operands[i] = combine(r, formula->operands[i], arguments);
  return td_emit_like(r, formula, operands);
}

// Pads dimension 1 of three, on the side where the scan starts and on the side where it ends.
static hlo_value pad_ends(td_rewriter *r, const scan *s, hlo_value x, int64_t at_start, int64_t at_end) {
  int64_t *low = TD_NEW(r->arena, int64_t, 6), *high = low + 3;
  low[1] = s->is_reversed ? at_end : at_start;
  high[1] = s->is_reversed ? at_start : at_end;
  return td_emit_pad(r, x, s->init, low, high);
}

// From here on, arrays are [outer, n, inner] and are scanned along n.
static hlo_value scan_directly(td_rewriter *r, const scan *s, hlo_value x) {
  td_window window = td_cumulative_window(r->arena, td_dims_of(x), 1, s->is_reversed);
  return td_emit_calling(r, TD_OP_REDUCE_WINDOW, TD_ATTRIBUTES(r, .window = window), s->reducer, TD_VALUES(x, s->init));
}

static hlo_value scan_in_blocks(td_rewriter *r, const scan *s, hlo_value x) {
  int64_t outer = x->shape->dims[0], n = x->shape->dims[1], inner = x->shape->dims[2];
  if (n <= s->block) return scan_directly(r, s, x);
  int64_t padded = TD_ROUND_UP(n, s->block), blocks = padded / s->block;
  x = td_emit_reshape(r, pad_ends(r, s, x, 0, padded - n), TD_INTS(outer * blocks, s->block, inner));
  const td_attributes *along = TD_ATTRIBUTES(r, .dimensions = td_ints_copy(r->arena, TD_INTS(1)));
  hlo_value totals = td_emit_calling(r, TD_OP_REDUCE, along, s->reducer, TD_VALUES(x, s->init));
  totals = scan_in_blocks(r, s, td_emit_reshape(r, totals, TD_INTS(outer, blocks, inner)));
  hlo_value before = td_emit_reshape(r, pad_ends(r, s, totals, 1, -1), TD_INTS(outer * blocks, inner));
  before = td_emit_broadcast(r, before, td_dims_of(x), TD_INTS(0, 2));
  x = combine(r, s->reducer->root, (hlo_value[]){before, scan_directly(r, s, x)});
  return td_emit_range(r, td_emit_reshape(r, x, TD_INTS(outer, padded, inner)), 1, s->is_reversed ? padded - n : 0, n);
}

// For a scan that the back end does itself: the length of its blocks, or 0 if it is left whole.
static int64_t native_block(const td_target *target, const td_shape *shape, size_t dimension) {
  int64_t n = shape->dims[dimension], scans = td_shape_element_count(shape) / n, inner = 1;
  if (target->kind == TD_TARGET_CPU) return n <= CPU_DIRECT_LENGTH ? 0 : CPU_BLOCK;
  for (size_t d = dimension + 1; d < shape->rank; d++) inner *= shape->dims[d];
  bool is_rows = inner == 1;
  int64_t block = is_rows ? GPU_ROW_BLOCK : GPU_COLUMN_BLOCK;
  bool is_busy = scans >= (int64_t)target->cores * (is_rows ? 1 : GPU_BLOCK_THREADS);
  return n <= (is_busy ? 64 : 4) * block ? 0 : block;
}

static hlo_value rewrite_scan(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode != TD_OP_REDUCE_WINDOW || instruction->operand_count != 2) return NULL;
  if (!td_shape_is_array(instruction->shape) || !td_count_of(instruction)) return NULL;
  int64_t d = td_scanned_dimension(instruction), outer = 1;
  const td_target *target = r->pass->context;
  bool is_native = target->kind != TD_TARGET_INTERPRETER && td_simple_scan_dimension(instruction) >= 0;
  int64_t block = is_native ? native_block(target, instruction->shape, (size_t)d) : 0;
  if (d < 0 || (is_native ? !block : instruction->shape->dims[d] <= MAX_DIRECT_LENGTH)) return NULL;
  const reducer_form *form = find_form(r->arena, instruction->called[0]);
  if (!form || !(form->is_idempotent || absorbs_repeats(r, instruction))) return NULL;

  td_type type = instruction->shape->type, working = form->is_widened ? td_working_type(type) : type;
  scan s = {instruction->called[0], td_emit_convert(r, instruction->operands[1], working),
            is_native ? block : form->block, instruction->attributes->window.pad_high.items[d] > 0};
  if (working != type) s.reducer = td_emit_reducer(r, s.reducer->root->opcode, working);
  for (int64_t i = 0; i < d; i++) outer *= instruction->shape->dims[i];
  int64_t n = instruction->shape->dims[d];
  hlo_value x = td_emit_convert(r, instruction->operands[0], working);
  x = scan_in_blocks(r, &s, td_emit_reshape(r, x, TD_INTS(outer, n, td_count_of(x) / outer / n)));
  return td_emit_convert(r, td_emit_reshape(r, x, td_dims_of(instruction)), type);
}

td_status td_block_scans(td_module *module, const td_target *target) {
  return td_rewrite_module(module, rewrite_scan, (void *)target);
}
