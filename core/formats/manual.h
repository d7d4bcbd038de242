// Shardy's constraints and manual computations, in the form that XLA gives them. See hlo/sharding.h.
//
// A manual computation is td_enter_manual on each operand, a call of its body with td_manual_call_shardings, and
// td_leave_manual on each result. `outside` is the sharding that it states for the operand or result. `manual` is its
// own axes in that sharding's mesh, without those of a computation around it. Tokens pass unchanged.
#pragma once

#include "core/formats/replace.h"

// The sharding is copied. Its lists are not.
TD_MUST_USE td_status td_constrain(td_replacer r, const td_sharding *sharding, td_instruction **x);
TD_MUST_USE td_status td_enter_manual(td_replacer r, const td_sharding *outside, td_axes manual, td_instruction **x);
TD_MUST_USE td_status td_leave_manual(td_replacer r, const td_sharding *outside, td_axes manual, td_instruction **x);
const td_sharding *td_manual_call_shardings(td_arena *arena, td_mesh mesh, td_axes manual, const td_shape *result);
