// The steps that compute an instruction whose results may be packed.
#pragma once

#include "compiler/plan/compute_steps.h"

// Like td_add_compute_steps, for buffers of either form.
TD_MUST_USE td_status td_add_packed_steps(td_plan_draft *draft, const td_stage_inputs *inputs,
                                          const td_instruction *instruction, kir_buffer **results);
