// Gives each temporary its place: in the run's one block of working memory, or in a result that is not written yet.
#pragma once

#include "compiler/plan/liveness.h"

// Without `reuse`, no two share memory.
TD_MUST_USE td_status td_pack_temporaries(td_plan_draft *draft, bool reuse);
