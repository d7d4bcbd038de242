// Every limit on what a client may send, with its reason.
#pragma once

#include <stdint.h>

// NumPy's own limit. Passes may add dimensions, so code past the verifier does not size arrays by this.
#define TD_MAX_RANK 64
// Tuples within tuples. Shapes are walked by recursion.
#define TD_MAX_TUPLE_DEPTH 32
// Computations that call computations. These are walked by recursion too.
#define TD_MAX_CALL_DEPTH 256
// Bytes of one array, and so a bound on each dimension. Sums of many such sizes still fit in 64 bits.
#define TD_MAX_ARRAY_BYTES (INT64_C(1) << 46)
// Memory that a CPU thread lends to the kernel that it runs.
#define TD_MAX_KERNEL_SCRATCH_BYTES (INT64_C(4) << 20)
// Of a head, in the CPU's routine for attention. A tile's queries and sums must stay in the core's cache.
#define TD_MOST_ATTENTION_WIDTH 512
// Runs of one program whose sums a CPU's registers hold while it reads their weights.
#define TD_RUNS_AT_ONCE 4
// Messages within messages: the deepest tuple, and what wraps it. protobuf-c decodes by recursion.
#define TD_MAX_MESSAGE_DEPTH (2 * TD_MAX_TUPLE_DEPTH + 8)
// The header of a .npy file: all that format 1.0 can hold, and many times what any array shape needs.
#define TD_MAX_NPY_HEADER_BYTES 65535
// Instructions and their operands that one pass may copy out of callees. Nested calls can multiply a program's size.
#define TD_MAX_INLINED_SIZE (1 << 22)
// Points of an FFT along one dimension. The square of an index must fit in 64 bits.
#define TD_MAX_FFT_LENGTH (INT64_C(1) << 31)
// What the strides, padding, dilation and windows of one instruction may span, multiplied over all dimensions. Sums
// of several such element offsets, even in bytes, still fit in 64 bits.
#define TD_MAX_INDEX_SPAN (INT64_C(1) << 56)
// Devices in a mesh. A few bytes of a sharding stand for a list of them all.
#define TD_MAX_MESH_SIZE 4096
// Spatial dimensions of a convolution. HLO text labels each with one digit.
#define TD_MAX_SPATIAL_RANK 10
// Instructions and arrays in a plan, which has each loop and branch written out wherever it is called.
#define TD_MAX_PLAN_SIZE (1 << 24)
// Arrays, tokens and tuples within a tuple made of handles, where a few requests could otherwise name billions.
#define TD_MAX_TUPLE_PARTS (1 << 18)
// Parts of a value that one request makes or a program takes, and handles that one request makes. The event loop
// spends a third of a microsecond on each. Models have up to tens of thousands of arrays.
#define TD_MAX_NEW_PARTS 100000
// The error of a real function of f64 on any device, in units of the last place. A program cannot ask for less.
#define TD_F64_FUNCTION_ULPS 4
// The newest StableHLO whose ops are known, as three numbers. A client should write this version if it can: `fma` has
// no form in older ones, and `exp2` and `log2` lose precision there.
#define TD_MAX_STABLEHLO_VERSION 1, 27, 4
// List items, parts of tuples and captured values that reading a StableHLO program may visit. Its tables let a few
// bytes name something large again and again.
#define TD_MAX_BYTECODE_WORK(program_bytes) (((size_t)1 << 14) + 64 * (size_t)(program_bytes))
// Members of jobs that one user has on one server. Each takes one of the ports of --job-ports.
#define TD_MAX_USER_JOBS 64
// Devices that one program runs on, over all hosts. Each exchange lists them all.
#define TD_MAX_RANKS 1024
// What a plan's constant holds for each rank. See Slice.RANK in executable.proto.
#define TD_RANK_ENTRY_BYTES 16

// Twice what the largest boxes hold. Any further ones are not used.
#define TD_MAX_GPUS 16
