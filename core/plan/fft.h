// How the CPU does a Fourier transform. The compiler needs the plan for its workspace, and the device carries it out.
//
// A plan is a list of sweeps over the array. A sweep cuts the array into lines, and takes a group of them at a time
// into the cache, with one line in each lane of the vectors. A length that is too long for that, or that has too few
// lines to fill the lanes, is split into factors with a sweep for each. Only the shapes decide, never the threads.
#pragma once

#include "core/base/arena.h"

enum {
  TD_FFT_MAX_RANK = 3,
  TD_FFT_GROUP_BYTES = 64,  // One real number from each line of a group.
  TD_FFT_MAX_BLOCK = 8192,  // The most points of a line that are in the cache at once.
  TD_FFT_MAX_RADIX = 127,   // A larger prime goes by Bluestein's convolution.
  TD_FFT_MAX_RADICES = 13,  // Of a block.
  TD_FFT_PIECE = 1024,      // The sweeps that work point by point take so many at a time.
  TD_FFT_MAX_LOCAL_BYTES = 1 << 20,
};

// The transforms of `batch` dense arrays, its entries. An inverse divides by the number of points.
typedef struct td_fft_problem {
  bool is_double, is_real, is_inverse;
  int64_t batch;
  size_t rank;
  int64_t lengths[TD_FFT_MAX_RANK];
} td_fft_problem;

typedef enum td_fft_array {
  TD_FFT_OPERAND,
  TD_FFT_RESULT,
  TD_FFT_WORK,
  TD_FFT_OTHER_WORK,
  TD_FFT_FILTERS,  // What all entries share of the long convolutions.
  TD_FFT_ARRAYS,
} td_fft_array;

typedef enum td_fft_form {
  TD_FFT_COMPLEX_LINE,
  TD_FFT_REAL_LINE,
  TD_FFT_HALF_LINE,      // The first half of a real signal's spectrum.
  TD_FFT_MIRRORED_LINE,  // Read as its conjugate, which runs both ways from the start of a circle.
} td_fft_form;

// Offsets and strides count real numbers.
typedef struct td_fft_view {
  td_fft_form form;
  int64_t strides[3], step;  // From line to line, and from point to point.
  td_fft_array array;
  int64_t offset;
} td_fft_view;

typedef enum td_fft_action {
  TD_FFT_TRANSFORM,
  TD_FFT_CONVOLVE,  // Transforms, multiplies by a line of the filter, and transforms back.
  TD_FFT_UNTANGLE,  // Between a real signal's spectrum and that of its pairs, taken as complex numbers.
  TD_FFT_COPY,      // From one form to another.
  TD_FFT_CHIRP,     // Writes exp(-pi i k^2 / length), or for an inverse its conjugate.
} td_fft_action;

typedef enum td_fft_twiddle { TD_FFT_NO_TWIDDLE, TD_FFT_TWIDDLE_BEFORE, TD_FFT_TWIDDLE_AFTER } td_fft_twiddle;

typedef struct td_fft_sweep {
  td_fft_action action;
  bool is_inverse;
  int64_t length;
  int64_t lines[3];  // Of one entry. Further entries continue the first dimension.
  td_fft_view from, to;
  // If not 0: the length of a transform's convolution, or what a copy's line is filled up to with zeros.
  int64_t padded;
  // Point k of the lines with index j in that dimension is turned by j k / (length * lines[twiddled]) of a circle.
  td_fft_twiddle twiddle;
  size_t twiddled;
  bool has_chirp;        // A copy multiplies by it.
  int64_t table;         // Where that, or a convolution's filter, is in TD_FFT_FILTERS.
  int64_t filter_lines;  // The rows take the filter's lines by turns.
  double scale;
  double cycles;  // For one group or piece.
} td_fft_sweep;

typedef TD_VECTOR(td_fft_sweep) td_fft_sweeps;

typedef struct td_fft_plan {
  td_fft_problem problem;
  td_fft_sweeps setup;   // They run once, and fill TD_FFT_FILTERS.
  td_fft_sweeps sweeps;  // They run for each chunk of entries.
  int64_t chunk;
  bool is_local;                 // One tile does a whole chunk, with its work arrays in the thread's scratch memory.
  int64_t sizes[TD_FFT_ARRAYS];  // In real numbers, for one entry.
} td_fft_plan;

// The batch and the lengths are at least 1, and no length is over TD_MAX_FFT_LENGTH.
td_fft_plan td_plan_fft(td_arena *arena, const td_fft_problem *problem);
// The bytes that an array has in the workspace or in scratch memory, which are a multiple of 64.
int64_t td_fft_array_bytes(const td_fft_plan *plan, td_fft_array array);
int64_t td_fft_workspace_bytes(const td_fft_plan *plan);
// About what the device's tables for the plan take.
int64_t td_fft_table_bytes(const td_fft_plan *plan);

// The factors by which a block is transformed, from the first pass on. Returns their count.
size_t td_fft_radices(int64_t length, int *radices);
// A real signal of even length is transformed as half as many complex numbers.
int64_t td_fft_block_length(const td_fft_sweep *sweep);

static inline int64_t td_fft_real_bytes(const td_fft_problem *problem) {
  return problem->is_double ? sizeof(double) : sizeof(float);
}

static inline int64_t td_fft_group_lines(const td_fft_problem *problem) {
  return TD_FFT_GROUP_BYTES / td_fft_real_bytes(problem);
}

static inline bool td_fft_is_by_groups(const td_fft_sweep *sweep) {
  return sweep->action == TD_FFT_TRANSFORM || sweep->action == TD_FFT_CONVOLVE;
}

// The groups or pieces of so many entries. The lines of a group with twiddles differ in their last index only.
int64_t td_fft_unit_count(const td_fft_problem *problem, const td_fft_sweep *sweep, int64_t entries);
// The points of a line that are cut into pieces.
int64_t td_fft_piece_span(const td_fft_sweep *sweep);
