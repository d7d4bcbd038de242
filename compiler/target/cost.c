#include "compiler/target/cost.h"

#include "core/base/arena.h"

// Nanoseconds of one core. A CPU's are from Zen 5, and a GPU's from NVIDIA's figures for the A100.
typedef struct rates {
  double instruction;
  double local_byte, core_cache_byte, shared_cache_byte, memory_byte;
  double tile;
} rates;

static const rates cpu_rates = {0.16, 0.004, 0.01, 0.025, 0.07, 8000};
static const rates gpu_rates = {0.32, 0.006, 0.006, 0.025, 0.07, 100};

static bool is_gpu(const td_target *target) {
  return target->kind == TD_TARGET_CUDA;
}

static const rates *rates_of(const td_target *target) {
  return is_gpu(target) ? &gpu_rates : &cpu_rates;
}

static bool is_narrow_float(td_type type) {
  return td_type_is(type, TD_CLASS_FLOAT) && td_type_of(type)->bits < 32;
}

int td_conversion_instructions(td_type from, td_type to) {
  if (is_narrow_float(from)) return from == TD_F16 ? 1 : from == TD_BF16 ? 3 : 14;
  return !is_narrow_float(to) || (to == TD_F16 && from == TD_F32) ? 1 : to == TD_BF16 ? 10 : 20;
}

int td_op_instructions(td_opcode opcode, td_type type) {
  int count = td_op_is(opcode, TD_IS_TRANSCENDENTAL) ? 16 : opcode == TD_OP_DIVIDE || opcode == TD_OP_SQRT ? 8 : 1;
  return td_type_is(type, TD_CLASS_COMPLEX) ? 4 * count : count;
}

double td_instruction_cost(const td_target *target) {
  return rates_of(target)->instruction * 4 / target->vector_bytes;
}

double td_op_cost(const td_target *target, td_opcode opcode, td_type type) {
  bool is_inexact = td_type_is(type, TD_CLASS_INEXACT);
  bool divides = opcode == TD_OP_REMAINDER || (opcode == TD_OP_DIVIDE && !is_inexact);
  // On a GPU, fmod is a call with a loop over the exponent.
  if (divides) return !is_gpu(target) ? 0.5 : is_inexact ? 20 : 2;
  return td_op_instructions(opcode, type) * td_instruction_cost(target);
}

double td_product_cost(const td_target *target, td_type type) {
  return td_instruction_cost(target) * (td_type_size(type) < 8 ? 1 : type == TD_F64 ? 2 : 8);
}

double td_tensor_core_cost(const td_target *target, td_type type) {
  bool is_for_servers = target->compute_capability % 10 == 0 && target->compute_capability < 120;
  double halves_per_ns = !is_for_servers ? 500 : target->compute_capability < 90 ? 1100 : 2600;
  return (double)td_type_size(type) / 2 / halves_per_ns;
}

double td_packing_cost(const td_target *target) {
  return 10 * td_instruction_cost(target);
}

// On a CPU a tile's sums and a block of 256 steps of one factor share the core's cache. They have been tuned up to 1
// MiB.
static int64_t product_cache_kib(const td_target *target) {
  return TD_MIN(TD_MAX(target->core_cache_bytes >> 10, 512), 1024);
}

int64_t td_product_tile_rows(const td_target *target) {
  return is_gpu(target) ? 128 : 384;
}

int64_t td_product_tile_columns(const td_target *target) {
  return is_gpu(target) ? 128 : product_cache_kib(target) / 256 * 64;
}

double td_traffic_cost(const td_target *target, double distance) {
  const rates *r = rates_of(target);
  // The share of the accesses that each level, or a nearer one, answers.
  distance = TD_MAX(distance, 1);
  double local = TD_MIN((double)target->local_bytes / distance, 1);
  double core = TD_MAX(TD_MIN((double)td_cached_bytes(target) / distance, 1), local);
  double shared = TD_MAX(TD_MIN((double)target->shared_cache_bytes / 2 / distance, 1), core);
  return local * r->local_byte + (core - local) * r->core_cache_byte + (shared - core) * r->shared_cache_byte +
         (1 - shared) * r->memory_byte;
}

int64_t td_cached_bytes(const td_target *target) {
  return target->core_cache_bytes / 2;
}

// The larger a CPU's last level, the more cores share it.
int64_t td_cache_share_bytes(const td_target *target) {
  int64_t share = target->shared_cache_bytes / 8;
  return is_gpu(target) ? share : TD_MAX(TD_MIN(share, 4 * target->core_cache_bytes), 2 * target->core_cache_bytes);
}

// A GPU needs arrays so large that its kernels last long beside their launches.
int64_t td_spare_bytes(const td_target *target) {
  enum { LAUNCHES = 48 };
  if (!is_gpu(target)) return td_cache_share_bytes(target);
  return (int64_t)(LAUNCHES * td_step_cost(target) / gpu_rates.memory_byte);
}

bool td_is_far(const td_target *target, double written, double bytes) {
  enum { NEIGHBOURS = 4 };
  return written > (double)td_cache_share_bytes(target) && written > NEIGHBOURS * bytes;
}

double td_step_cost(const td_target *target) {
  return target->launch_ns * (is_gpu(target) ? target->cores : td_busy_tiles(target));
}

// A GPU's programs run far more often.
double td_code_cost(const td_target *target) {
  return td_step_cost(target) / (is_gpu(target) ? 128 : 2);
}

double td_busy_tiles(const td_target *target) {
  return is_gpu(target) ? 4.0 * target->cores : 8;
}

double td_tile_cost(const td_target *target) {
  return rates_of(target)->tile;
}
