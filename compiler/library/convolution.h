// The convolutions that cuDNN can do. HLO writes a gradient as another convolution, which is read back here.
#pragma once

#include "compiler/library/description.h"

enum { TD_MOST_SPATIAL = 3 };

// One spatial dimension of the forward convolution.
typedef struct td_convolution_axis {
  int64_t stride, dilation;
  int64_t before, after;              // The padding that the library can add to the input,
  int64_t extra_before, extra_after;  // and the rest, which may be negative.
} td_convolution_axis;

typedef struct td_convolution_form {
  Td__LibraryConvolution__Kind kind;
  // For the two operands and the result: their dimensions, in the order of LibraryConvolution.
  td_ints dimensions[3];
  td_convolution_axis axes[TD_MOST_SPATIAL];
  int64_t groups;
  int64_t feature_multiple;  // That the tensor cores want.
  bool has_tensor_cores;
} td_convolution_form;

// False unless the types and sizes suit the library.
bool td_find_convolution_form(td_arena *arena, const td_target *target, const td_instruction *convolution,
                              td_convolution_form *form);
// For each of the three arrays, the fields of `dims` that hold its first two dimensions in that order.
void td_find_convolution_roles(Td__LibraryConvolution__Kind kind, td_conv_dims *dims, int64_t *roles[3][2]);

// NULL unless the convolution is laid out for the library.
td_library_call *td_describe_convolution(td_arena *arena, const td_instruction *convolution,
                                         const td_convolution_form *form);
