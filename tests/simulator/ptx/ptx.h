// An interpreter of PTX. It runs the 32 lanes of a warp together, so a register is a row of 32 values.
#pragma once

#include "core/base/map.h"

enum {
  SIM_LANES = 32,
  SIM_MAX_BLOCK_THREADS = 1024,
  SIM_MAX_SHARED_BYTES = 48 << 10,
  SIM_MAX_OPTED_SHARED_BYTES = 99 << 10,  // The least that any card from sm_80 on allows.
  SIM_MAX_LOCAL_BYTES = 512 << 10,
  SIM_MAX_PARAMETER_BYTES = 4352,
  SIM_MAX_WIDE_PARAMETER_BYTES = 32764,  // From PTX 8.1 on.
  SIM_POISON = 0xFB,                     // Fills fresh memory: huge as a float, and not 0 or 1 as a pred.
  SIM_MESSAGE_BYTES = 400,
};

// An address is a space, the number of a region in it, and an offset. No host can dereference one, and an overrun
// never lands in a neighbour.
typedef enum sim_space { SIM_GENERIC = 0, SIM_GLOBAL = 4, SIM_SHARED = 5, SIM_LOCAL = 6 } sim_space;
enum { SIM_OFFSET_BITS = 40, SIM_REGION_BITS = 20 };
#define SIM_OFFSET_BIAS (UINT64_C(1) << 32)  // So that an underrun is blamed on its own region.

static inline uint64_t sim_address(sim_space space, uint64_t region) {
  return ((uint64_t)space << SIM_REGION_BITS | region) << SIM_OFFSET_BITS | SIM_OFFSET_BIAS;
}

static inline sim_space sim_space_of(uint64_t address) {
  return (sim_space)(address >> (SIM_OFFSET_BITS + SIM_REGION_BITS));
}

static inline uint32_t sim_region_of(uint64_t address) {
  return (address >> SIM_OFFSET_BITS) % (1 << SIM_REGION_BITS);
}

static inline uint64_t sim_offset_of(uint64_t address) {
  return address % (UINT64_C(1) << SIM_OFFSET_BITS) - SIM_OFFSET_BIAS;
}

// Who last wrote and read a piece of memory. Zero is nobody.
typedef struct sim_history {
  uint64_t writer, reader;
} sim_history;

typedef struct sim_region {
  uint8_t *data;  // NULL unless the region is live.
  uint64_t bytes;
  sim_history *history;  // One for each byte, or NULL if races go unseen here.
  int device;
} sim_region;

// The bits above a value's width mean nothing: whoever reads a register cuts it to size.
typedef uint64_t sim_row[SIM_LANES] __attribute__((aligned(64)));

// Rows that every kernel has. Row 0 takes results that nobody wants, and as a guard it means "always".
enum { SIM_ROW_SINK, SIM_ROW_THREAD, SIM_ROW_LANE, SIM_ROW_BLOCK, SIM_ROW_THREADS, SIM_ROW_BLOCKS, SIM_ROW_CARRY };
enum { SIM_ROW_SCRATCH = SIM_ROW_CARRY + 1, SIM_SCRATCH_ROWS = 8 };

typedef struct sim_instruction sim_instruction;
typedef void sim_compute(const sim_instruction *instruction, sim_row *rows, uint32_t lanes);

typedef enum sim_kind {
  SIM_COMPUTE,  // operands: the result, then the sources.
  SIM_ROUNDED,  // The same, in the rounding mode `immediate`.
  SIM_LOAD,     // operands: the address, to which `immediate` is added, then `count` values.
  SIM_STORE,
  SIM_SHUFFLE,  // operands: result, value, lane, bounds, members, predicate result. `immediate` is a sim_shuffle.
  // The whole warp does these two together.
  SIM_SPREAD,    // The second half of an ldmatrix. operands: 4 results, and the 4 words of the lane's row.
  SIM_MULTIPLY,  // An mma. operands: 4 of D, 4 of A, 2 of B, 4 of C. `immediate` is the factors' td_type.
  SIM_COPYING,   // Notes whether the lanes have asynchronous copies under way: `immediate`.
  SIM_BRANCH,    // To the instruction `immediate`.
  SIM_BARRIER,
  SIM_EXIT,
  SIM_TRAP,
} sim_kind;

typedef enum sim_shuffle { SIM_UP, SIM_DOWN, SIM_BUTTERFLY, SIM_INDEX } sim_shuffle;

struct sim_instruction {
  sim_compute *compute;
  int64_t immediate;
  uint32_t operands[14];
  uint32_t guard, line;
  uint8_t kind, space, bytes, count;
  bool guard_is_negated, is_signed, is_noncoherent, is_transposed;
};

// A row with one value in all lanes: a constant, or a parameter of `bytes` bytes.
typedef struct sim_uniform {
  uint32_t row, bytes;
  uint64_t value;
} sim_uniform;

typedef struct sim_variable {
  uint64_t offset, bytes;  // Within a block's shared memory, or a thread's local memory. Dynamic memory has 0 bytes.
} sim_variable;

typedef struct sim_frame {
  TD_VECTOR(sim_variable) variables;
  uint64_t bytes;
} sim_frame;

typedef struct sim_kernel {
  struct sim_module *module;
  const char *name;
  TD_VECTOR(sim_instruction) code;
  TD_VECTOR(sim_uniform) constants, parameters;
  sim_frame shared, local;
  uint64_t allowed_dynamic_bytes;
  uint32_t row_count, max_threads, required_threads;
  uint32_t narrowest_access;  // In bytes, outside local memory. Races are tracked in pieces of this size.
  bool has_barrier;
} sim_kernel;

// Zero-initialize to start, and free the arena to end.
typedef struct sim_module {
  td_arena arena;
  td_map kernels;
  TD_VECTOR(sim_region) tables;  // Read-only global variables. They take the first global region numbers.
  int version, target;           // 78 for PTX 7.8, and 90 for sm_90.
} sim_module;
enum { SIM_MAX_TABLES = 1024 };

// False, with the line and the cause in `message`, for anything that the interpreter does not know.
bool sim_parse(sim_module *module, const char *text, char message[SIM_MESSAGE_BYTES]);

typedef struct sim_launch {
  const sim_kernel *kernel;
  uint32_t blocks, threads;
  const uint64_t *arguments;
  const sim_region *regions;  // Of global memory, by number.
  int device;
  uint32_t dynamic_shared_bytes;
} sim_launch;

typedef enum sim_outcome { SIM_DONE, SIM_BAD_ADDRESS, SIM_MISALIGNED, SIM_RACE, SIM_DIVERGED, SIM_TRAPPED } sim_outcome;

// One launch at a time in a process.
sim_outcome sim_run(const sim_launch *launch, char message[SIM_MESSAGE_BYTES]);
