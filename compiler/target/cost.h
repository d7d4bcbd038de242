// The cost model, which streaming, fusion, recomputation and the schedules all ask. A cost is nanoseconds of one core.
// Costs are rough: they compare choices and size tiles, and predict no run's time.
#pragma once

#include "compiler/target/target.h"
#include "core/hlo/ops.h"

// ---- Arithmetic ----

// About how many machine instructions take one vector through an op on `type`, or through a conversion.
int td_op_instructions(td_opcode opcode, td_type type);
int td_conversion_instructions(td_type from, td_type to);
// For one element. An op that has no vector instructions costs much more than its length suggests.
double td_op_cost(const td_target *target, td_opcode opcode, td_type type);
double td_instruction_cost(const td_target *target);

// ---- Products ----

// One multiplication and addition in a blocked product.
double td_product_cost(const td_target *target, td_type type);
// The same on a GPU's tensor cores, at the speed of a library.
double td_tensor_core_cost(const td_target *target, td_type type);
// Laying one element of a factor out for the registers. Each tile of results does that anew.
double td_packing_cost(const td_target *target);
// The largest such tile, for sums of 4 bytes.
int64_t td_product_tile_rows(const td_target *target);
int64_t td_product_tile_columns(const td_target *target);

// ---- Memory ----

// Loading or storing one byte, if `distance` bytes have been touched since it last was.
double td_traffic_cost(const td_target *target, double distance);
// A buffer of up to this size is likely to be in the core's own cache.
int64_t td_cached_bytes(const td_target *target);
// What a run can expect to find in any cache, on a machine that it shares.
int64_t td_cache_share_bytes(const td_target *target);
// Working memory that is not worth saving.
int64_t td_spare_bytes(const td_target *target);
// Whether an array of `bytes` has waited long, once `written` bytes of others have been written after it: it has then
// left the cache, and more than its neighbours in one calculation lie between.
bool td_is_far(const td_target *target, double written, double bytes);

// ---- Overheads ----

// What all cores together lose as a kernel starts and ends.
double td_step_cost(const td_target *target);
// What generating one more instruction adds to a run, if the program runs some hundred times.
double td_code_cost(const td_target *target);
// How many tiles a kernel needs to keep the device busy. On a CPU it is a fixed number, so that results do not depend
// on the threads.
double td_busy_tiles(const td_target *target);
// The cost of a tile that is long beside handing it out.
double td_tile_cost(const td_target *target);
