// A nest of loops as one function. Its small arrays are on the stack, from where LLVM takes them into registers. They
// are in their slices only while the function is not running.
#include "compiler/cpu/loop_nest.h"

#include <llvm-c/DebugInfo.h>
#include <math.h>
#include <string.h>

#include "compiler/cpu/kernel.h"
#include "compiler/llvm/module.h"

typedef struct emitter {
  ll_function *f;
  const kir_loop_nest *nest;
  Td__Kernel *const *callees;
  LLVMBuilderRef builder;
  LLVMBasicBlockRef entry;
  LLVMBasicBlockRef *blocks;  // By target.
  ll_value *slices, *arrays;  // By array: where it is between calls, and where it is meanwhile.
  ll_value progress, *counters, budget;
  int64_t scratch_bytes;
  size_t repeats_done;
  // Of the innermost counted loop that is being emitted, or NULL.
  LLVMBasicBlockRef inner_test;
  ll_value inner_counter;
} emitter;

static LLVMBasicBlockRef new_block(const emitter *e) {
  return LLVMAppendBasicBlockInContext(e->f->context, e->f->function, "");
}

// Only what is in the entry block can become registers.
static ll_value allocate(const emitter *e, int64_t bytes) {
  LLVMBasicBlockRef present = LLVMGetInsertBlock(e->builder);
  LLVMPositionBuilderBefore(e->builder, LLVMGetFirstInstruction(e->entry));
  ll_value room = LLVMBuildAlloca(e->builder, LLVMArrayType2(ll_type(e->f, TD_U8, 1), (uint64_t)bytes), "");
  LLVMSetAlignment(room, bytes < 64 ? 16 : 64);
  LLVMPositionBuilderAtEnd(e->builder, present);
  return room;
}

static void copy(const emitter *e, ll_value to, ll_value from, int64_t bytes) {
  LLVMBuildMemMove(e->builder, to, 1, from, 1, ll_index(e->f, bytes));
}

static ll_value load_word(const emitter *e, ll_value address) {
  return ll_load(e->f, TD_S64, 1, address, NULL);
}

static void store_word(const emitter *e, ll_value address, ll_value word) {
  ll_store(e->f, TD_S64, word, address, NULL);
}

static ll_value saved_counter(const emitter *e, size_t number) {
  return ll_address(e->f, TD_S64, e->progress, ll_index(e->f, 1 + (int64_t)number));
}

// ---- Stopping and going on ----

static void emit_return(const emitter *e, size_t stop) {
  const kir_loop_nest *nest = e->nest;
  for (size_t i = 0; i < nest->arrays.count; i++) {
    if (nest->stops.items[stop].is_live[i]) copy(e, e->slices[i], e->arrays[i], nest->arrays.items[i].bytes);
  }
  for (size_t i = 0; stop >= nest->exit_count && i < nest->repeat_count; i++)
    store_word(e, saved_counter(e, i), load_word(e, e->counters[i]));
  store_word(e, e->progress, ll_index(e->f, (int64_t)stop));
  LLVMBuildRetVoid(e->builder);
}

static LLVMBasicBlockRef emit_resumption(const emitter *e, const kir_stop *stop) {
  LLVMBasicBlockRef block = new_block(e);
  LLVMPositionBuilderAtEnd(e->builder, block);
  for (size_t i = 0; i < e->nest->arrays.count; i++) {
    if (stop->is_live[i]) copy(e, e->arrays[i], e->slices[i], e->nest->arrays.items[i].bytes);
  }
  LLVMBuildBr(e->builder, e->blocks[stop->target]);
  return block;
}

static void emit_entry(emitter *e) {
  ll_function *f = e->f;
  const kir_loop_nest *nest = e->nest;
  e->progress = cpu_load_slice(f, nest->arrays.count);
  for (size_t i = 0; i < nest->arrays.count; i++) {
    e->slices[i] = cpu_load_slice(f, i);
    e->arrays[i] = nest->arrays.items[i].is_private ? allocate(e, nest->arrays.items[i].bytes) : e->slices[i];
  }
  for (size_t i = 0; i < nest->repeat_count; i++) {
    e->counters[i] = allocate(e, sizeof(int64_t));
    store_word(e, e->counters[i], load_word(e, saved_counter(e, i)));
  }
  e->budget = allocate(e, sizeof(int64_t));
  store_word(e, e->budget, ll_index(f, (int64_t)KIR_LOOP_NEST_BUDGET));

  ll_value stop = load_word(e, e->progress);
  LLVMBasicBlockRef start = emit_resumption(e, &nest->stops.items[nest->exit_count]);
  LLVMPositionBuilderAtEnd(e->builder, e->entry);
  ll_value choice = LLVMBuildSwitch(e->builder, stop, start, 0);
  for (size_t i = nest->exit_count + 1; i < nest->stops.count; i++)
    LLVMAddCase(choice, ll_index(f, (int64_t)i), emit_resumption(e, &nest->stops.items[i]));
}

static size_t stop_at(const emitter *e, size_t head) {
  size_t stop = e->nest->exit_count;
  while (e->nest->stops.items[stop].target != head) stop++;
  return stop;
}

static int64_t turn_cost(const emitter *e, size_t head) {
  return (int64_t)ceil(e->nest->stops.items[stop_at(e, head)].turn_cost);
}

// Goes on in a new block if the condition holds. Returns the block for when it does not. The likely way
// gets the registers.
static LLVMBasicBlockRef go_on_if(const emitter *e, ll_value condition, bool is_likely) {
  LLVMBasicBlockRef taken = new_block(e), other = new_block(e);
  ll_value branch = LLVMBuildCondBr(e->builder, condition, taken, other);
  LLVMContextRef context = e->f->context;
  LLVMTypeRef weight = LLVMInt32TypeInContext(context);
  LLVMMetadataRef weights[] = {LLVMMDStringInContext2(context, "branch_weights", strlen("branch_weights")),
                               LLVMValueAsMetadata(LLVMConstInt(weight, is_likely ? 1000 : 1, false)),
                               LLVMValueAsMetadata(LLVMConstInt(weight, is_likely ? 1 : 1000, false))};
  LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(context, "prof", strlen("prof")),
                  LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, weights, TD_COUNT(weights))));
  LLVMPositionBuilderAtEnd(e->builder, taken);
  return other;
}

static void emit_next_turn(const emitter *e, size_t head) {
  ll_value left = ll_offset(e->f, load_word(e, e->budget), -turn_cost(e, head));
  store_word(e, e->budget, left);
  LLVMBasicBlockRef has_time = go_on_if(e, ll_less(e->f, left, ll_index(e->f, 0)), false);
  emit_return(e, stop_at(e, head));
  LLVMPositionBuilderAtEnd(e->builder, has_time);
  LLVMBuildBr(e->builder, e->blocks[head]);
}

// ---- Statements ----

static void emit_inline(emitter *e, const kir_statement *statement) {
  ll_function f = *e->f;
  ll_set_kernel(&f, statement->kernel);
  f.buffers = TD_NEW(f.arena, ll_value, f.kernel->buffers.count);
  for (size_t i = 0; i < f.kernel->buffers.count; i++) {
    f.buffers[i] = i < statement->arrays.count ? e->arrays[statement->arrays.items[i]]
                                               : allocate(e, f.kernel->buffers.items[i]->bytes);
  }
  int64_t scratch_bytes = cpu_emit_inline(&f, statement->is_in_scalars);
  e->scratch_bytes = TD_MAX(e->scratch_bytes, scratch_bytes);
}

static void emit_call(emitter *e, const kir_statement *statement) {
  ll_function *f = e->f;
  const Td__Kernel *callee = e->callees[statement->callee];
  ll_value slices = allocate(e, (int64_t)(statement->arrays.count * sizeof(void *)));
  for (size_t i = 0; i < statement->arrays.count; i++)
    LLVMBuildStore(e->builder, e->arrays[statement->arrays.items[i]],
                   ll_address(f, TD_S64, slices, ll_index(f, (int64_t)i)));
  ll_value end = ll_index(f, (int64_t)(callee->tile_count * TD_MAX(callee->pass_count, 1)));
  ll_call_routine(f, (ll_routine){callee->symbol, "piip"}, (ll_value[]){slices, ll_index(f, 0), end, f->scratch});
}

static void emit_switch(const emitter *e, const kir_statement *statement) {
  kir_numbers targets = statement->targets;
  ll_value index = ll_load(e->f, TD_S32, 1, e->arrays[statement->arrays.items[0]], NULL);
  ll_value choice = LLVMBuildSwitch(e->builder, index, e->blocks[targets.items[targets.count - 1]], 0);
  for (size_t i = 0; i + 1 < targets.count; i++)
    LLVMAddCase(choice, ll_integer_like(e->f, index, (int64_t)i), e->blocks[targets.items[i]]);
}

static void set_inductions(const emitter *e, const kir_statement *repeat, ll_value turn) {
  for (size_t i = 0; i < repeat->inductions.count; i++) {
    kir_induction induction = repeat->inductions.items[i];
    ll_value value = LLVMBuildMul(e->builder, turn, ll_index(e->f, (int64_t)induction.step), "");
    value = LLVMBuildAdd(e->builder, value, ll_index(e->f, (int64_t)induction.start), "");
    value = LLVMBuildTrunc(e->builder, value, ll_type(e->f, induction.type, 1), "");
    ll_store(e->f, induction.type, value, e->arrays[repeat->arrays.items[i]], NULL);
  }
}

static bool is_innermost(const emitter *e, size_t head) {
  for (size_t i = head + 1;; i++) {
    const kir_statement *statement = &e->nest->statements.items[i];
    if (statement->kind == KIR_JUMP && statement->targets.items[0] <= i) return statement->targets.items[0] == head;
  }
}

static ll_value is_below(const emitter *e, ll_value a, ll_value b) {
  return LLVMBuildICmp(e->builder, LLVMIntULT, a, b, "");
}

static void count_turn(const emitter *e, ll_value counter) {
  store_word(e, counter, LLVMBuildAdd(e->builder, load_word(e, counter), ll_index(e->f, 1), ""));
}

// An innermost loop works out beforehand how many turns the budget allows, so that each turn has only one test.
static void emit_repeat(emitter *e, const kir_statement *statement, size_t head) {
  ll_function *f = e->f;
  ll_value counter = e->counters[e->repeats_done++], first = load_word(e, counter), zero = ll_index(f, 0);
  ll_value count = ll_index(f, (int64_t)statement->count), limit = count;
  if (is_innermost(e, head)) {
    ll_value budget = LL_CALL(f, "llvm.smax", load_word(e, e->budget), zero);
    ll_value allowed = ll_offset(f, LLVMBuildUDiv(e->builder, budget, ll_index(f, turn_cost(e, head)), ""), 1);
    // From a plain minimum LLVM would drop the assumption below as implied, and then not know the turn's range.
    allowed = LL_CALL(f, "llvm.umin", allowed, LLVMBuildSub(e->builder, count, first, ""));
    limit = LLVMBuildAdd(e->builder, first, allowed, "");
    e->inner_test = new_block(e);
    e->inner_counter = counter;
    LLVMBuildBr(e->builder, e->inner_test);
    LLVMPositionBuilderAtEnd(e->builder, e->inner_test);
  }
  ll_value turn = load_word(e, counter);
  LLVMBasicBlockRef ended = go_on_if(e, is_below(e, turn, limit), true);
  ll_intrinsic(f, "llvm.assume", 0, NULL, 1, (ll_value[]){is_below(e, turn, count)});
  set_inductions(e, statement, turn);
  if (!e->inner_test) count_turn(e, counter);
  LLVMBuildBr(e->builder, e->blocks[statement->targets.items[0]]);

  LLVMPositionBuilderAtEnd(e->builder, ended);
  set_inductions(e, statement, turn);
  if (e->inner_test) {
    ll_value turns = LLVMBuildSub(e->builder, turn, first, "");
    store_word(e, e->budget, ll_scale_add(f, turns, -turn_cost(e, head), load_word(e, e->budget)));
    ended = go_on_if(e, is_below(e, turn, count), false);
    emit_return(e, stop_at(e, head));
    LLVMPositionBuilderAtEnd(e->builder, ended);
  }
  store_word(e, counter, zero);
  LLVMBuildBr(e->builder, e->blocks[statement->targets.items[1]]);
}

static void emit_branch(const emitter *e, const kir_statement *statement) {
  ll_value condition = ll_load(e->f, TD_U8, 1, e->arrays[statement->arrays.items[0]], NULL);
  LLVMBuildCondBr(e->builder, LLVMBuildIsNotNull(e->builder, condition, ""), e->blocks[statement->targets.items[0]],
                  e->blocks[statement->targets.items[1]]);
}

enum { MOST_UNROLLED_COST = 16, UNROLLED_TURNS = 4 };

// A loop's metadata starts with itself.
static void ask_for_unrolling(ll_function *f, ll_value jump) {
  static const char name[] = "llvm.loop.unroll.count";
  LLVMMetadataRef count[] = {LLVMMDStringInContext2(f->context, name, strlen(name)),
                             LLVMValueAsMetadata(LLVMConstInt(ll_type(f, TD_S32, 1), UNROLLED_TURNS, false))};
  LLVMMetadataRef parts[] = {LLVMTemporaryMDNode(f->context, NULL, 0), LLVMMDNodeInContext2(f->context, count, 2)};
  LLVMMetadataRef loop = LLVMMDNodeInContext2(f->context, parts, 2);
  LLVMMetadataReplaceAllUsesWith(parts[0], loop);
  LLVMSetMetadata(jump, LLVMGetMDKindIDInContext(f->context, "llvm.loop", strlen("llvm.loop")),
                  LLVMMetadataAsValue(f->context, loop));
}

static void emit_statement(emitter *e, size_t number) {
  const kir_statement *statement = &e->nest->statements.items[number];
  const size_t *arrays = statement->arrays.items;
  size_t next = number + 1;
  switch (statement->kind) {
  case KIR_SWITCH: emit_switch(e, statement); return;
  case KIR_REPEAT: emit_repeat(e, statement, number); return;
  case KIR_BRANCH: emit_branch(e, statement); return;
  case KIR_KERNEL: (statement->is_inline ? emit_inline : emit_call)(e, statement); break;
  case KIR_COPY: copy(e, e->arrays[arrays[0]], e->arrays[arrays[1]], e->nest->arrays.items[arrays[0]].bytes); break;
  case KIR_JUMP: next = statement->targets.items[0]; break;
  }
  if (next <= number && e->inner_test) {
    count_turn(e, e->inner_counter);
    ll_value jump = LLVMBuildBr(e->builder, e->inner_test);
    if (turn_cost(e, next) <= MOST_UNROLLED_COST) ask_for_unrolling(e->f, jump);
    e->inner_test = NULL;
  } else if (next <= number) {
    emit_next_turn(e, next);
  } else {
    LLVMBuildBr(e->builder, e->blocks[next]);
  }
}

static td_status describe(const kir_loop_nest *nest, Td__Kernel *const *callees, Td__Kernel *description) {
  description->tile_count = 1;
  description->tile_cost = KIR_LOOP_NEST_BUDGET;
  for (const kir_statement *s = nest->statements.items; s < TD_END(nest->statements); s++) {
    if (s->kind != KIR_KERNEL || s->is_inline) continue;
    if (callees[s->callee]->state_bytes) return td_error(TD_INTERNAL, "a small loop holds a kernel with long tiles");
    description->scratch_bytes = TD_MAX(description->scratch_bytes, callees[s->callee]->scratch_bytes);
  }
  return NULL;
}

td_status cpu_emit_loop_nest(ll_function f, const kir_loop_nest *nest, Td__Kernel *const *callees,
                             Td__Kernel *description) {
  cpu_begin_function(&f, description->symbol);
  size_t count = nest->statements.count;
  emitter e = {&f,
               nest,
               callees,
               f.builder,
               LLVMGetInsertBlock(f.builder),
               .blocks = TD_NEW(f.arena, LLVMBasicBlockRef, count + nest->exit_count),
               .slices = TD_NEW(f.arena, ll_value, nest->arrays.count),
               .arrays = TD_NEW(f.arena, ll_value, nest->arrays.count),
               .counters = TD_NEW(f.arena, ll_value, nest->repeat_count)};
  for (size_t i = 0; i < count + nest->exit_count; i++) e.blocks[i] = new_block(&e);
  emit_entry(&e);
  for (size_t i = 0; i < count + nest->exit_count; i++) {
    LLVMPositionBuilderAtEnd(f.builder, e.blocks[i]);
    if (i < count) {
      emit_statement(&e, i);
    } else {
      emit_return(&e, i - count);
    }
  }
  description->scratch_bytes = (uint64_t)e.scratch_bytes;
  return describe(nest, callees, description);
}
