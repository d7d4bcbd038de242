// HLO has no op for eigenvalues alone, which take a fraction of the time. This finds the calls whose vectors go unused.
#include "compiler/expand/matrices.h"
#include "compiler/routines/routine.h"
#include "compiler/routines/routines.h"

// Copies of an instruction share its description, so this makes a new one.
static void drop_vectors(td_arena *arena, td_instruction *call) {
  td_routine *routine = TD_COPY(arena, td_routine, call->attributes->routine, 1);
  Td__Routine *message = routine->message = TD_COPY(arena, Td__Routine, routine->message, 1);
  message->call = TD_COPY(arena, Td__LibraryCall, message->call, 1);
  Td__LibraryRoutine *options = message->call->routine = TD_COPY(arena, Td__LibraryRoutine, message->call->routine, 1);
  options->results = TD_COPY(arena, Td__LibraryArray *, options->results, options->n_results);
  Td__LibraryArray *vectors = options->results[0] = TD_COPY(arena, Td__LibraryArray, options->results[0], 1);
  vectors->dimensions = TD_COPY(arena, int64_t, vectors->dimensions, vectors->n_dimensions);
  // The vectors took two matrices of workspace.
  int64_t entries = vectors->dimensions[ROWS] * vectors->dimensions[COLUMNS];
  if (options->coroutines)
    options->matrix_work_bytes -= (uint64_t)(2 * entries) * td_type_size((td_type)vectors->element_type) / 64 * 64;
  int64_t workspace_bytes = (int64_t)(options->coroutines * options->matrix_work_bytes);
  vectors->dimensions[COLUMNS] = 0;
  const td_shape *elements[] = {td_array_shape(arena, (td_type)vectors->element_type, COLUMNS + 1, vectors->dimensions),
                                &call->shape->elements[1], td_array_shape(arena, TD_U8, 1, &workspace_bytes)};
  td_attributes *attributes = TD_COPY(arena, td_attributes, call->attributes, 1);
  attributes->routine = routine;
  call->attributes = attributes;
  call->shape = td_tuple_shape(arena, TD_COUNT(elements), elements);
}

td_status td_drop_unused_eigenvectors(td_module *module) {
  for (size_t id = 0; id < module->computations.count; id++) {
    td_instructions all = module->computations.items[id]->instructions;
    bool *needs_first = TD_NEW(module->arena, bool, all.count);
    needs_first[module->computations.items[id]->root->id] = true;
    for (size_t i = all.count; i-- > 0;) {
      td_instruction *x = all.items[i];
      for (size_t k = 0; k < x->operand_count; k++)
        needs_first[x->operands[k]->id] |= x->opcode != TD_OP_GET_TUPLE_ELEMENT || x->attributes->index == 0;
      const td_routine *routine = x->attributes->routine;
      if (routine && routine->message->call->routine->kind == TD__LIBRARY_ROUTINE__KIND__EIGH && !needs_first[i])
        drop_vectors(module->arena, x);
    }
  }
  return NULL;
}
