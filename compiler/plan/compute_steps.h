// The steps that compute one array instruction.
#pragma once

#include "compiler/lower/stages.h"
#include "compiler/plan/draft.h"

// `results` has a new buffer for each leaf.
TD_MUST_USE td_status td_add_compute_steps(td_plan_draft *draft, const td_stage_inputs *inputs,
                                           const td_instruction *instruction, kir_buffer **results);
// Makes the stage all that a kernel step does.
void td_set_stage(td_plan_draft *draft, td_step *step, kir_stage *stage, td_usage writing);
// Returns NULL for an empty array, which needs no step.
td_step *td_add_copy(td_plan_draft *draft, kir_buffer *to, kir_buffer *from);
