// Building random programs. Each instruction is judged as it is made, on the values that it will meet.
#pragma once

#include "tests/fuzz/differential/fuzzer.h"

typedef td_instruction *value;

// A short list that is passed by value.
typedef struct list {
  size_t count;
  int64_t items[32];
} list;

#define INTS(numbers) ((td_ints){(numbers).count, (numbers).items})
#define VALUES(...) TD_COUNT(((value[]){__VA_ARGS__})), ((value[]){__VA_ARGS__})

// What all the computations of a program share.
typedef struct builder {
  program made;
  judge oracle;
  dice choices;
  int64_t most_elements;
  td_type usual_type;
  style usual_style;
  size_t themes[2];  // Makers that this program uses much, so that ops meet their own kind and one other.
  jmp_buf *rejection;
} builder;

// A computation in the making.
typedef struct scope {
  builder *b;
  td_arena *arena;
  dice *d;
  td_computation *computation;
  int depth;
  bool works_on_elements, allows_effects;
  data_list values;  // By instruction. A computation that works on elements has none.
  TD_VECTOR(value) arrays;
  value counter;  // In the body of a loop.
} scope;

scope open_scope(builder *b, const scope *parent);

// Gives up the present attempt. What it has made so far stays.
_Noreturn void reject(const scope *s);
// Whether `make` got through.
bool attempt(scope *s, void (*make)(scope *s));

// ---- Choices ----

void push(list *numbers, int64_t number);
void insert(list *numbers, size_t position, int64_t number);
list sequence(size_t count);
list shuffled(dice *d, list numbers);
list some_of(dice *d, list numbers, int percent);
list dims_of(value x);
int64_t product(list sizes);

// At most `most`, and often near a vector's width.
int64_t random_size(scope *s, int64_t most);
list random_dims(scope *s, size_t rank, int64_t most_elements);
td_type random_type(scope *s, unsigned classes);
const td_shape *shape_with(scope *s, td_type type, list dims);
const td_shape *with_random_layout(scope *s, const td_shape *array);

// ---- Instructions. All of these may reject. ----

value emit_instruction(scope *s, td_instruction prototype);
value emit(scope *s, td_opcode opcode, const td_attributes *attributes, size_t count, value *operands);
value emit_shaped(scope *s, td_opcode opcode, const td_shape *shape, const td_attributes *attributes, value x);
value emit_calling(scope *s, td_opcode opcode, const td_attributes *attributes, td_computation *callee, size_t count,
                   value *operands);
// In a computation that works on elements, `argument` is NULL.
value emit_parameter(scope *s, const td_shape *shape, datum *argument);
value emit_element(scope *s, value tuple, size_t index);
// Makes the arrays of a tuple available.
void unpack(scope *s, value x);
value emit_constant(scope *s, td_type type, double number);
value emit_converted(scope *s, value x, td_type type);
value emit_broadcast(scope *s, value x, list dims, list dimensions);
value emit_compare(scope *s, td_direction direction, value x, value y);

// A parameter or a constant.
value given(scope *s, datum *data);
value fresh(scope *s, td_type type, list dims, style kind);
// Something to work on, most likely made just now.
value subject(scope *s, unsigned classes, size_t least_rank);
// Something of this shape, most likely made from what there is.
value operand(scope *s, td_type type, list dims);

// ---- The makers of each family of ops ----

typedef void maker(scope *s);
maker make_elementwise, make_broadcast, make_reshape, make_transpose, make_reverse, make_slice, make_pad;
maker make_concatenate, make_bitcast, make_dynamic_slice, make_dynamic_update, make_gather, make_scatter;
maker make_map, make_reduce, make_reduce_window, make_select_and_scatter, make_sort, make_topk, make_dot;
maker make_cumulative, make_ragged_dot, make_convolution, make_fft, make_triangular, make_batch_norm, make_random;
maker make_attention, make_chain, make_narrow_product, make_one_hot, make_pairs;

// As the gradient of an indexed read does: adds to `x` an array that is zero but for a part.
value add_to_a_part(scope *s, value x);

typedef struct window_lists {
  list size, stride, low, high, base_dilation, window_dilation, reversal;
} window_lists;

// The window points into `w`.
td_window choose_window(scope *s, list dims, bool dilates, window_lists *w);

// Has two parameters for each array: in two runs, or side by side.
scope element_scope(scope *s, size_t count, const value *arrays, bool side_by_side);
// Associative and commutative.
td_computation *reducer(scope *s, size_t count, const value *arrays);
// Any computation on an element of each of `arrays`, twice over, that rounds nothing in doubt.
td_computation *combiner(scope *s, size_t count, const value *arrays);
