// The state of a running kernel.
#pragma once

#include "tests/simulator/ptx/ptx.h"

typedef struct sim_warp {
  sim_row *rows;
  uint8_t *local;  // Of all its lanes, one after another.
  uint32_t first_thread;
  uint32_t alive, ready;  // Lanes. One that is alive and not ready waits at a shuffle or a barrier.
  uint32_t copying;       // Lanes.
  uint32_t next[SIM_LANES];
} sim_warp;

typedef struct sim_machine {
  const sim_launch *launch;
  uint32_t block;
  uint8_t *shared;
  sim_history *shared_history;
  // A phase is what one block does between two barriers. Phases are numbered through the life of the process.
  uint64_t phase, first_phase_of_block, first_phase_of_launch;
  sim_outcome outcome;
  char *message;
  jmp_buf failure;
} sim_machine;

_Noreturn void sim_stop(sim_machine *machine, sim_outcome outcome, const sim_instruction *instruction, uint32_t thread,
                        const char *format, ...) TD_PRINTF(5, 6);

// Runs a load or a store.
void sim_access(sim_machine *machine, sim_warp *warp, const sim_instruction *instruction, uint32_t lanes);

// matrices.c
void sim_spread_matrices(const sim_instruction *instruction, sim_row *rows);
void sim_multiply_matrices(const sim_instruction *instruction, sim_row *rows);

#define SIM_FOR_LANES(lane, lanes) \
  for (uint32_t rest = (lanes), lane; rest && ((lane) = __builtin_ctz(rest), true); rest &= rest - 1)
