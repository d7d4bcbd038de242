// Conversions of floats narrower than f32, by integer arithmetic on their codes. Subnormals are kept.
#pragma once

#include "compiler/kernel/ir.h"

// To f32.
kir_node *kir_decode_narrow_float(td_type type, kir_node *code);
// From f32 or f64, as td_float_encode does.
kir_node *kir_encode_narrow_float(td_type type, kir_node *value);
// Drops the low `count` bits, rounding to nearest even.
kir_node *kir_round_off(kir_node *word, int count);
