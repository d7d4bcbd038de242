#include "compiler/passes/stored.h"

#include "compiler/lower/fusion.h"
#include "compiler/target/cost.h"

static bool is_large(const td_computation *computation, const td_target *target) {
  double bytes = 0, cached = (double)td_cache_share_bytes(target) / 2;
  for (size_t id = 0; id < computation->instructions.count && bytes <= cached; id++) {
    const td_instruction *x = computation->instructions.items[id];
    if (x->operand_count && !td_renames(x)) bytes += (double)td_shape_bytes(x->shape);
  }
  return bytes > cached;
}

// `seen` holds, for each instruction, the last reader that reached it.
static void list_inputs(td_arena *arena, td_stored *stored, const td_instruction **seen, td_instruction *reader,
                        const td_instruction *x) {
  for (size_t i = 0; i < x->operand_count; i++) {
    td_instruction *operand = x->operands[i];
    if (seen[operand->id] == reader) continue;
    seen[operand->id] = reader;
    if (stored[operand->id].is_fused) {
      list_inputs(arena, stored, seen, reader, operand);
    } else {
      TD_PUSH(arena, &stored[reader->id].inputs, operand);
      TD_PUSH(arena, &stored[operand->id].readers, reader);
    }
  }
}

td_stored *td_find_stored(const td_computation *computation, const td_target *target) {
  if (!is_large(computation, target)) return NULL;
  td_arena *arena = computation->module->arena;
  size_t count = computation->instructions.count;
  const bool *fused = td_choose_fused(computation, true, target);
  td_stored *stored = TD_NEW(arena, td_stored, count);
  const td_instruction **seen = TD_NEW(arena, const td_instruction *, count);
  for (size_t id = 0; id < count; id++) {
    td_instruction *x = computation->instructions.items[id];
    if ((stored[id].is_fused = fused[id])) continue;
    stored[id].is_given = x->opcode == TD_OP_PARAMETER || x->opcode == TD_OP_CONSTANT ||
                          (x->opcode == TD_OP_GET_TUPLE_ELEMENT && stored[x->operands[0]->id].is_given);
    stored[id].bytes = stored[id].is_given ? 0 : (double)td_shape_bytes(x->shape);
    list_inputs(arena, stored, seen, x, x);
  }
  if (computation != computation->module->entry) return stored;
  const td_instruction *root = computation->root;
  stored[root->id].bytes = 0;
  for (size_t i = 0; root->opcode == TD_OP_TUPLE && i < root->operand_count; i++)
    stored[root->operands[i]->id].bytes = 0;
  return stored;
}
