// Forward attention for the CPU's routine, which reads its operands where they lie.
#pragma once

#include "compiler/rewrite/emit.h"
#include "compiler/routines/attention_form.h"
#include "compiler/target/target.h"

bool td_suits_cpu_attention(const td_attention_form *form, const td_target *target);
// `orders` has, for each array, an order of its dimensions with the width last. The output comes in that order.
hlo_value td_emit_cpu_attention(td_rewriter *r, const td_target *target, const td_attention_form *form,
                                const td_ints *orders);
