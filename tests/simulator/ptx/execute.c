// Runs a grid. Lanes that part at a branch go on by turns, the earliest in the code first, and join where they meet.
#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/ptx/machine.h"

void sim_stop(sim_machine *machine, sim_outcome outcome, const sim_instruction *instruction, uint32_t thread,
              const char *format, ...) {
  int used = snprintf(machine->message, SIM_MESSAGE_BYTES,
                      "kernel %.100s, line %u, block %u, thread %u: ", machine->launch->kernel->name, instruction->line,
                      machine->block, thread);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(machine->message + used, SIM_MESSAGE_BYTES - used, format, arguments);
  va_end(arguments);
  machine->outcome = outcome;
  longjmp(machine->failure, 1);
}

static uint32_t true_lanes(const sim_row row) {
  uint64_t lanes = 0;
#pragma omp simd reduction(| : lanes)
  for (uint64_t lane = 0; lane < SIM_LANES; lane++) lanes |= (row[lane] & 1) << lane;
  return (uint32_t)lanes;
}

static uint32_t lanes_at(const sim_warp *warp, uint32_t at) {
  uint32_t lanes = 0;
#pragma omp simd reduction(| : lanes)
  for (uint32_t lane = 0; lane < SIM_LANES; lane++) lanes |= (uint32_t)(warp->next[lane] == at) << lane;
  return lanes & warp->alive;
}

static uint32_t earliest(const sim_warp *warp, uint32_t lanes) {
  uint32_t at = UINT32_MAX;
#pragma omp simd reduction(min : at)
  for (uint32_t lane = 0; lane < SIM_LANES; lane++) {
    uint32_t candidate = warp->next[lane] | ((lanes >> lane & 1) - 1);
    at = TD_MIN(at, candidate);
  }
  return at;
}

static void send_to(sim_warp *warp, uint32_t lanes, uint32_t at) {
#pragma omp simd
  for (uint32_t lane = 0; lane < SIM_LANES; lane++) warp->next[lane] = lanes >> lane & 1 ? at : warp->next[lane];
}

// False if some of the lanes that take part are not here yet.
static bool shuffle(sim_machine *machine, sim_warp *warp, const sim_instruction *instruction, uint32_t lanes) {
  sim_row *rows = warp->rows, values;
  const uint32_t *operands = instruction->operands;
  SIM_FOR_LANES(lane, lanes) {
    if ((uint32_t)rows[operands[4]][lane] & ~lanes) return false;
  }
  memcpy(values, rows[operands[1]], sizeof values);
  SIM_FOR_LANES(lane, lanes) {
    int own = (int)lane, offset = (int)(rows[operands[2]][lane] & 31), bounds = (int)rows[operands[3]][lane];
    int segment = bounds >> 8 & 31, limit = (own & segment) | (bounds & 31 & ~segment);
    int sources[] = {own - offset, own + offset, own ^ offset, (own & segment) | (offset & ~segment)};
    int source = sources[instruction->immediate];
    bool is_inside = instruction->immediate == SIM_UP ? source >= limit : source <= limit;
    if (!is_inside) source = own;
    uint32_t members = rows[operands[4]][lane];
    if (!(members >> lane & members >> source & 1)) {
      sim_stop(machine, SIM_DIVERGED, instruction, warp->first_thread + lane,
               "a shuffle from lane %d to lane %d has the members %#x", source, own, members);
    }
    rows[operands[0]][lane] = values[source];
    rows[operands[5]][lane] = is_inside;
  }
  return true;
}

static bool joins_lanes(const sim_instruction *instruction) {
  return instruction->kind == SIM_SHUFFLE || instruction->kind == SIM_SPREAD || instruction->kind == SIM_MULTIPLY;
}

// As `shuffle`.
static bool run_together(sim_machine *machine, sim_warp *warp, const sim_instruction *instruction, uint32_t lanes) {
  if (instruction->kind == SIM_SHUFFLE) return shuffle(machine, warp, instruction, lanes);
  if (lanes != UINT32_MAX) return false;
  (instruction->kind == SIM_SPREAD ? sim_spread_matrices : sim_multiply_matrices)(instruction, warp->rows);
  return true;
}

// Runs `lanes` from the instruction `at` until they part, wait or end, or reach `others`, where ready lanes are.
static void run_lanes(sim_machine *machine, sim_warp *warp, uint32_t lanes, uint32_t at, uint32_t others) {
  const sim_instruction *code = machine->launch->kernel->code.items;
  sim_row *rows = warp->rows;
  while (at < others) {
    const sim_instruction *instruction = &code[at++];
    uint32_t active = lanes;
    if (instruction->guard) {
      active &= true_lanes(rows[instruction->guard]) ^ -(uint32_t)instruction->guard_is_negated;
      if (!active) continue;
    }
    switch ((sim_kind)instruction->kind) {
    case SIM_COMPUTE: instruction->compute(instruction, rows, active); continue;
    case SIM_ROUNDED:
      fesetround((int)instruction->immediate);
      instruction->compute(instruction, rows, active);
      fesetround(FE_TONEAREST);
      continue;
    case SIM_LOAD:
    case SIM_STORE: sim_access(machine, warp, instruction, active); continue;
    case SIM_COPYING:
      warp->copying = instruction->immediate ? warp->copying | active : warp->copying & ~active;
      continue;
    case SIM_BRANCH:
      if (active == lanes) {
        at = instruction->immediate;
        continue;
      }
      send_to(warp, active, instruction->immediate);
      break;
    case SIM_SHUFFLE:
    case SIM_SPREAD:
    case SIM_MULTIPLY:
      if (run_together(machine, warp, instruction, active)) continue;
      // fall through
    case SIM_BARRIER:
      send_to(warp, active, at - 1);
      warp->ready &= ~active;
      // The lanes that have waited at a shuffle try again when more have come.
      if (joins_lanes(instruction) && lanes_at(warp, at - 1) & ~lanes) warp->ready |= lanes_at(warp, at - 1);
      break;
    case SIM_EXIT:
      warp->alive &= ~active;
      warp->ready &= ~active;
      break;
    case SIM_TRAP: sim_stop(machine, SIM_TRAPPED, instruction, warp->first_thread + __builtin_ctz(active), "trap");
    }
    lanes &= ~active;
    break;
  }
  send_to(warp, lanes, at);
}

static void run_warp(sim_machine *machine, sim_warp *warp) {
  while (warp->ready) {
    uint32_t at = earliest(warp, warp->ready), lanes = lanes_at(warp, at) & warp->ready;
    uint32_t others = earliest(warp, warp->ready & ~lanes);
    send_to(warp, lanes, UINT32_MAX);
    run_lanes(machine, warp, lanes, at, others);
  }
  SIM_FOR_LANES(lane, warp->alive) {
    const sim_instruction *instruction = &machine->launch->kernel->code.items[warp->next[lane]];
    if (!joins_lanes(instruction)) continue;
    sim_stop(machine, SIM_DIVERGED, instruction, warp->first_thread + lane,
             "a shuffle or a matrix instruction waits for lanes that have exited or gone elsewhere");
  }
}

static void fill(sim_row row, uint64_t value) {
  for (int lane = 0; lane < SIM_LANES; lane++) row[lane] = value;
}

static uint32_t lanes_of(const sim_launch *launch, uint32_t warp) {
  return UINT32_MAX >> (SIM_LANES - TD_MIN(SIM_LANES, launch->threads - warp * SIM_LANES));
}

static void start_warp(sim_machine *machine, sim_warp *warp, uint32_t number) {
  warp->first_thread = number * SIM_LANES;
  warp->alive = warp->ready = lanes_of(machine->launch, number);
  warp->copying = 0;
  memset(warp->next, 0, sizeof warp->next);
  memset(warp->local, SIM_POISON, SIM_LANES * machine->launch->kernel->local.bytes);
  fill(warp->rows[SIM_ROW_BLOCK], machine->block);
  for (uint32_t lane = 0; lane < SIM_LANES; lane++) warp->rows[SIM_ROW_THREAD][lane] = warp->first_thread + lane;
}

// False if every thread has ended.
static bool pass_barrier(sim_machine *machine, sim_warp *warps, uint32_t warp_count) {
  uint32_t at = UINT32_MAX;
  for (uint32_t i = 0; i < warp_count && at == UINT32_MAX; i++) at = earliest(&warps[i], warps[i].alive);
  if (at == UINT32_MAX) return false;
  for (uint32_t i = 0; i < warp_count; i++) {
    uint32_t absent = lanes_of(machine->launch, i) & ~lanes_at(&warps[i], at);
    if (absent) {
      sim_stop(machine, SIM_DIVERGED, &machine->launch->kernel->code.items[at], i * SIM_LANES + __builtin_ctz(absent),
               "divergent barrier: this thread has exited or waits at another one");
    }
    if (warps[i].copying) {
      sim_stop(machine, SIM_RACE, &machine->launch->kernel->code.items[at],
               i * SIM_LANES + __builtin_ctz(warps[i].copying),
               "race: this thread has not waited for its asynchronous copies");
    }
    warps[i].ready = warps[i].alive;
    send_to(&warps[i], warps[i].alive, at + 1);
  }
  machine->phase++;
  return true;
}

// A permutation of 0..count-1 for each seed: the step is a prime above any count.
static uint32_t scramble(uint32_t index, uint32_t count, uint64_t seed) {
  return (index * UINT64_C(2654435761) + seed) % count;
}

static void run_block(sim_machine *machine, sim_warp *warps, uint32_t warp_count) {
  const sim_kernel *kernel = machine->launch->kernel;
  machine->first_phase_of_block = ++machine->phase;
  memset(machine->shared, SIM_POISON, kernel->shared.bytes + machine->launch->dynamic_shared_bytes);
  if (!kernel->has_barrier) {
    for (uint32_t i = 0; i < warp_count; i++) {
      start_warp(machine, warps, scramble(i, warp_count, machine->phase));
      run_warp(machine, warps);
    }
    return;
  }
  for (uint32_t i = 0; i < warp_count; i++) start_warp(machine, &warps[i], i);
  do {
    for (uint32_t i = 0; i < warp_count; i++) run_warp(machine, &warps[scramble(i, warp_count, machine->phase)]);
  } while (pass_barrier(machine, warps, warp_count));
}

static void set_uniform_rows(const sim_launch *launch, sim_row *rows) {
  const sim_kernel *kernel = launch->kernel;
  for (int lane = 0; lane < SIM_LANES; lane++) rows[SIM_ROW_LANE][lane] = lane;
  fill(rows[SIM_ROW_THREADS], launch->threads);
  fill(rows[SIM_ROW_BLOCKS], launch->blocks);
  for (size_t i = 0; i < kernel->constants.count; i++) {
    fill(rows[kernel->constants.items[i].row], kernel->constants.items[i].value);
  }
  for (size_t i = 0; i < kernel->parameters.count; i++) {
    fill(rows[kernel->parameters.items[i].row], launch->arguments[i]);
  }
}

// Kept between launches, so a register starts with what an earlier kernel left, as on hardware.
static void *reserve_warp_memory(size_t bytes) {
  static void *memory;
  static size_t capacity;
  if (bytes > capacity) {
    free(memory);
    capacity = TD_ROUND_UP(bytes, sizeof(sim_row));
    memory = aligned_alloc(sizeof(sim_row), capacity);
    if (!memory) abort();
    memset(memory, SIM_POISON, capacity);
  }
  return memory;
}

static void run_grid(sim_machine *machine) {
  const sim_launch *launch = machine->launch;
  const sim_kernel *kernel = launch->kernel;
  sim_warp warps[SIM_MAX_BLOCK_THREADS / SIM_LANES];
  uint32_t warp_count = (launch->threads + SIM_LANES - 1) / SIM_LANES;
  size_t resident = kernel->has_barrier ? warp_count : 1, local_bytes = SIM_LANES * kernel->local.bytes;
  sim_row *rows = reserve_warp_memory(resident * (kernel->row_count * sizeof(sim_row) + local_bytes));
  for (size_t i = 0; i < resident; i++) {
    warps[i].rows = rows + i * kernel->row_count;
    warps[i].local = (uint8_t *)(rows + resident * kernel->row_count) + i * local_bytes;
    set_uniform_rows(launch, warps[i].rows);
  }
  machine->first_phase_of_launch = ++machine->phase;
  for (uint32_t i = 0; i < launch->blocks; i++) {
    machine->block = scramble(i, launch->blocks, machine->first_phase_of_launch);
    run_block(machine, warps, warp_count);
  }
}

sim_outcome sim_run(const sim_launch *launch, char message[SIM_MESSAGE_BYTES]) {
  static uint8_t shared[SIM_MAX_OPTED_SHARED_BYTES];
  static sim_history shared_history[SIM_MAX_OPTED_SHARED_BYTES];
  static sim_machine machine;
  *message = '\0';
  machine = (sim_machine){launch, .shared = shared, .shared_history = shared_history, .phase = machine.phase,
                          .message = message};
  if (!setjmp(machine.failure)) run_grid(&machine);
  return machine.outcome;
}
