// The part of cuFFT that the cuda device calls: batches of dense transforms, out of place.
#pragma GCC visibility push(default)
#include <cufftXt.h>
#pragma GCC visibility pop

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/simulator/libraries/routine.h"

#define REQUIRE(condition) SIM_REQUIRE(condition, CUFFT_INVALID_VALUE)

typedef struct transform {
  sim_routine routine;
  sim_array signal, spectrum;  // With a real signal, the spectrum has half of the last dimension.
  bool is_inverse;
} transform;

typedef struct plan_state {
  atomic_bool is_taken;
  bool allocates;
  cudaStream_t stream;
  transform job;
} plan_state;

enum { MOST_PLANS = 4096 };
static plan_state plans[MOST_PLANS];

static bool is_plan(cufftHandle plan) {
  return plan >= 0 && plan < MOST_PLANS && plans[plan].is_taken;
}

static bool is_real(td_type type) {
  return type == sim_real_type(type);
}

// ---- Computing ----

// Splits by the smallest factor. `roots` has every `step`th of the n roots of unity.
static void transform_line(const double complex *x, int64_t stride, int64_t n, const double complex *roots,
                           int64_t step, double complex *y) {
  int64_t radix = 2;
  while (radix < n && n % radix) radix++;
  if (n == 1) {
    *y = *x;
    return;
  }
  int64_t rest = n / radix;
  double complex *parts = sim_allocate(n * sizeof *parts);
  for (int64_t r = 0; r < radix; r++)
    transform_line(x + r * stride, stride * radix, rest, roots, step * radix, parts + r * rest);
  for (int64_t k = 0; k < n; k++) {
    y[k] = 0;
    for (int64_t r = 0; r < radix; r++) y[k] += parts[r * rest + k % rest] * roots[r * k % n * step];
  }
  free(parts);
}

// In place, along all dimensions but the first, and with no scaling.
static void transform_all(const sim_array *shape, double sign, double complex *values) {
  for (int d = 1; d < shape->rank; d++) {
    int64_t n = shape->dimensions[d], stride = shape->strides[d];
    double complex *roots = sim_allocate(2 * n * sizeof *roots), *line = roots + n;
    for (int64_t k = 0; k < n; k++) roots[k] = cexp(sign * 2 * M_PI * I * (double)k / (double)n);
    for (int64_t i = 0; i < sim_element_count(shape) / n; i++) {
      double complex *first = values + i / stride * stride * n + i % stride;
      transform_line(first, stride, n, roots, 1, line);
      for (int64_t k = 0; k < n; k++) first[k * stride] = line[k];
    }
    free(roots);
  }
}

// Where the spectrum holds this frequency of the signal, or its negative. -1 if it is in the other half.
static int64_t place_in_spectrum(const transform *job, int64_t number, bool negates) {
  int64_t place = number / job->signal.strides[0] * job->spectrum.strides[0];
  for (int d = 1; d < job->signal.rank; d++) {
    int64_t n = job->signal.dimensions[d], k = number / job->signal.strides[d] % n;
    if (negates) k = (n - k) % n;
    if (k >= job->spectrum.dimensions[d]) return -1;
    place += k * job->spectrum.strides[d];
  }
  return place;
}

static const char *go_forward(const sim_routine *routine, double complex *const *values) {
  const transform *job = (const transform *)routine;
  transform_all(&job->signal, -1, values[0]);
  for (int64_t i = 0; i < sim_element_count(&job->signal); i++) {
    int64_t place = place_in_spectrum(job, i, false);
    if (place >= 0) values[1][place] = values[0][i];
  }
  return NULL;
}

// To a real signal, the input is overwritten, and the result is not defined unless the input is Hermitian.
static const char *go_back(const sim_routine *routine, double complex *const *values) {
  const transform *job = (const transform *)routine;
  bool to_real = is_real(job->signal.type);
  double complex *spectrum = values[to_real], *signal = values[!to_real];
  double largest = 0;
  for (int64_t i = 0; i < sim_element_count(&job->spectrum); i++) largest = fmax(largest, cabs(spectrum[i]));
  for (int64_t i = 0; i < sim_element_count(&job->signal); i++) {
    int64_t place = place_in_spectrum(job, i, false), mirror = to_real ? place_in_spectrum(job, i, true) : -1;
    signal[i] = place >= 0 ? spectrum[place] : conj(spectrum[mirror]);
    if (mirror >= 0 && cabs(signal[i] - conj(spectrum[mirror])) > 1e-6 * largest)
      return "an input that is not Hermitian";
  }
  transform_all(&job->signal, 1, signal);
  for (int64_t i = 0; to_real && i < sim_element_count(&job->spectrum); i++) spectrum[i] = NAN;
  return NULL;
}

// ---- Plans ----

cufftResult cufftCreate(cufftHandle *handle) {
  SIM_FAIL_IF_ASKED(CUFFT_NOT_SUPPORTED);
  for (*handle = 0; *handle < MOST_PLANS; ++*handle) {
    if (atomic_exchange(&plans[*handle].is_taken, true)) continue;
    plans[*handle].allocates = true;
    plans[*handle].job = (transform){0};
    return CUFFT_SUCCESS;
  }
  return CUFFT_ALLOC_FAILED;
}

cufftResult cufftDestroy(cufftHandle plan) {
  REQUIRE(is_plan(plan));
  plans[plan].is_taken = false;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle plan, int autoAllocate) {
  REQUIRE(is_plan(plan) && !plans[plan].job.signal.rank);
  plans[plan].allocates = autoAllocate;
  return CUFFT_SUCCESS;
}

static sim_array dense_array(td_type type, long long batch, int rank, const long long *lengths, bool is_half) {
  sim_array array = {NULL, type, 1 + rank, {batch}};
  for (int d = 0; d < rank; d++) array.dimensions[1 + d] = is_half && d == rank - 1 ? lengths[d] / 2 + 1 : lengths[d];
  for (int64_t d = rank, stride = 1; d >= 0; stride *= array.dimensions[d--]) array.strides[d] = stride;
  return array;
}

// NOLINTBEGIN(readability-non-const-parameter): as in the library's header.
cufftResult cufftXtMakePlanMany(cufftHandle plan, int rank, long long *n, long long *inembed, long long istride,
                                long long idist, cudaDataType inputtype, long long *onembed, long long ostride,
                                long long odist, cudaDataType outputtype, long long batch, size_t *workSize,
                                cudaDataType executiontype) {
  // NOLINTEND(readability-non-const-parameter)
  (void)istride, (void)idist, (void)ostride, (void)odist;
  SIM_FAIL_IF_ASKED(CUFFT_NOT_SUPPORTED);
  td_type from = sim_type_of(inputtype), to = sim_type_of(outputtype), within = sim_type_of(executiontype);
  REQUIRE(is_plan(plan) && !plans[plan].allocates);  // That memory would not be counted.
  REQUIRE(rank >= 1 && rank <= 3 && batch >= 1 && !inembed && !onembed);
  REQUIRE(within && !is_real(within) && (from == within || to == within));
  REQUIRE(from && to && sim_real_type(from) == sim_real_type(to));
  transform *job = &plans[plan].job;
  job->signal = dense_array(is_real(to) ? to : from, batch, rank, n, false);
  job->spectrum = dense_array(within, batch, rank, n, from != to);
  job->is_inverse = is_real(to);
  job->routine.device = sim_device();
  // The real library needs none for short transforms.
  *workSize = job->routine.workspace_bytes =
      job->signal.strides[0] <= 64 ? 0 : sim_element_count(&job->spectrum) * td_type_size(within);
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  REQUIRE(is_plan(plan));
  plans[plan].stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle plan, void *workArea) {
  REQUIRE(is_plan(plan) && workArea && (uintptr_t)workArea % 256 == 0);
  plans[plan].job.routine.workspace = workArea;
  return CUFFT_SUCCESS;
}

cufftResult cufftXtExec(cufftHandle plan, void *input, void *output, int direction) {
  SIM_FAIL_IF_ASKED(CUFFT_NOT_SUPPORTED);
  REQUIRE(is_plan(plan) && plans[plan].job.signal.rank && (direction == CUFFT_FORWARD || direction == CUFFT_INVERSE));
  transform job = plans[plan].job;
  // A real array too must be aligned as complex numbers are.
  REQUIRE(((uintptr_t)input | (uintptr_t)output) % td_type_size(job.spectrum.type) == 0);
  if (!is_real(job.signal.type)) job.is_inverse = direction == CUFFT_INVERSE;
  sim_array from = job.is_inverse ? job.spectrum : job.signal, to = job.is_inverse ? job.signal : job.spectrum;
  from.pointer = input;
  to.pointer = output;
  job.routine.compute = job.is_inverse ? go_back : go_forward;
  job.routine.read_only_count = !is_real(to.type);
  job.routine.arrays[job.routine.read_only_count] = to;
  job.routine.arrays[!job.routine.read_only_count] = from;
  return sim_submit_routine(plans[plan].stream, &job.routine, sizeof job) ? CUFFT_SUCCESS : CUFFT_EXEC_FAILED;
}
