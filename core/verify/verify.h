// Shape inference, and the verifier that rests on it.
#pragma once

#include "core/hlo/graph.h"

// Checks the operands, attributes and callee signatures of an instruction, which need not be in a computation yet,
// and gives the shape of its result. `instruction->shape` may be NULL, except where the operands leave the result
// open (parameter, constant, iota, broadcast, reshape, convert, bitcasts, infeed, recv, rng, ...). For dot and
// convolution it gives only the element type, which is otherwise the wider of the operands' types. Without
// it, all-gather and reduce-scatter take their groups to have as many devices as the first lists.
TD_MUST_USE td_status td_infer_shape(td_arena *arena, const td_instruction *instruction, const td_shape **shape);

// Proves every invariant of graph.h, and that each shape is the inferred one. Errors name the instruction. A module
// that passes can be evaluated and compiled.
TD_MUST_USE td_status td_verify(const td_module *module);
// The part of td_verify that readers do early: no parameter number is left out.
TD_MUST_USE td_status td_verify_parameters(const td_computation *computation);
// The parts that the builder does early. The collective has the shape that td_infer_shape gives it.
TD_MUST_USE td_status td_verify_device_counts(td_device_counts counts);
TD_MUST_USE td_status td_verify_collective(td_device_counts counts, const td_instruction *collective);
