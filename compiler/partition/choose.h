// Settles how an op is split, where its operands and results are not split alike.
#pragma once

#include "compiler/partition/step.h"

// The operands have their versions.
spmd_step spmd_choose_step(spmd_emitter *e, const spmd_node *node);
