// Loads and stores, with their checks of bounds, alignment and races.
#include <string.h>

#include "tests/simulator/ptx/machine.h"

// An entry of a history is a phase and a thread, or SEVERAL threads.
enum { THREAD_BITS = 11, SEVERAL = (1 << THREAD_BITS) - 1 };

// A region as one warp sees it.
typedef struct view {
  uint64_t start, bytes;
  uint8_t *data;
  uint64_t lane_stride;
  sim_history *history;
  uint64_t foreign_start, foreign_count;  // The entries that other blocks of this launch have left.
} view;

static const char *space_name(uint64_t address) {
  sim_space space = sim_space_of(address);
  return space == SIM_GLOBAL ? "global" : space == SIM_SHARED ? "shared" : space == SIM_LOCAL ? "local" : "host";
}

static const char *verb(const sim_instruction *instruction) {
  return instruction->kind == SIM_LOAD ? "load" : "store";
}

static view find_view(sim_machine *machine, sim_warp *warp, const sim_instruction *instruction, uint64_t address) {
  const sim_launch *launch = machine->launch;
  const sim_kernel *kernel = launch->kernel;
  sim_space space = sim_space_of(address);
  uint32_t number = sim_region_of(address);
  view found = {sim_address(space, number)};
  if (instruction->space != SIM_GENERIC && instruction->space != space) return found;
  if (space == SIM_GLOBAL && number < kernel->module->tables.count && instruction->kind == SIM_LOAD) {
    found.data = kernel->module->tables.items[number].data;
    found.bytes = kernel->module->tables.items[number].bytes;
  } else if (space == SIM_GLOBAL && launch->regions[number].data && launch->regions[number].device == launch->device) {
    found.data = launch->regions[number].data;
    found.bytes = launch->regions[number].bytes;
    found.history = launch->regions[number].history;
    found.foreign_start = machine->first_phase_of_launch << THREAD_BITS;
    found.foreign_count = (machine->first_phase_of_block << THREAD_BITS) - found.foreign_start;
  } else if (space == SIM_SHARED && number < kernel->shared.variables.count) {
    sim_variable variable = kernel->shared.variables.items[number];
    if (!variable.bytes) variable = (sim_variable){kernel->shared.bytes, launch->dynamic_shared_bytes};
    found.data = machine->shared + variable.offset;
    found.bytes = variable.bytes;
    found.history = machine->shared_history + variable.offset;
  } else if (space == SIM_LOCAL && number < kernel->local.variables.count) {
    sim_variable variable = kernel->local.variables.items[number];
    found.data = warp->local + variable.offset;
    found.bytes = variable.bytes;
    found.lane_stride = kernel->local.bytes;
  }
  return found;
}

static _Noreturn void stop_at_address(sim_machine *machine, const sim_instruction *instruction, uint32_t thread,
                                      uint64_t address, const view *region) {
  int bytes = instruction->bytes * instruction->count;
  if (!region->data) {
    sim_stop(machine, SIM_BAD_ADDRESS, instruction, thread, "%s at %#zx, which is not live memory of its kind (%s)",
             verb(instruction), address, space_name(address));
  }
  uint64_t offset = sim_offset_of(address);
  bool is_inside = offset < region->bytes && offset + bytes <= region->bytes;
  sim_stop(machine, is_inside ? SIM_MISALIGNED : SIM_BAD_ADDRESS, instruction, thread,
           "%s %s of %d bytes at offset %zd in %zu bytes of %s memory", is_inside ? "misaligned" : "out-of-bounds",
           verb(instruction), bytes, (int64_t)offset, region->bytes, space_name(address));
}

static _Noreturn void stop_at_race(sim_machine *machine, const sim_instruction *instruction, uint32_t thread,
                                   uint64_t address, uint64_t other, const char *deed) {
  const char *who = other >> THREAD_BITS != machine->phase ? "another block"
                    : (other & SEVERAL) != thread          ? "another thread, with no barrier between,"
                                                           : "this thread, before a non-coherent load,";
  sim_stop(machine, SIM_RACE, instruction, thread, "race: %s at offset %zu in %s memory that %s %s", verb(instruction),
           sim_offset_of(address), space_name(address), who, deed);
}

static inline bool is_foreign(const view *region, uint64_t entry) {
  return entry - region->foreign_start < region->foreign_count;
}

// Whether nothing orders the access `entry` before the access `now`.
static inline bool is_concurrent(const view *region, uint64_t entry, uint64_t now) {
  return (entry ^ now) - 1 < SEVERAL || is_foreign(region, entry);
}

// Inlined for each direction and width.
static inline __attribute__((always_inline)) void access_lanes(sim_machine *machine, sim_warp *warp,
                                                               const sim_instruction *instruction, uint32_t lanes,
                                                               bool is_load, unsigned width) {
  const uint64_t *bases = warp->rows[instruction->operands[0]];
  unsigned count = instruction->count, bytes = width * count;
  unsigned piece_bits = __builtin_ctz(machine->launch->kernel->narrowest_access), pieces = bytes >> piece_bits;
  unsigned spare_bits = instruction->is_signed ? 64 - 8 * width : 0;
  uint64_t displacement = instruction->immediate, first_entry = machine->phase << THREAD_BITS | warp->first_thread;
  bool is_noncoherent = instruction->is_noncoherent;
  view region = {0};
  SIM_FOR_LANES(lane, lanes) {
    uint64_t address = bases[lane] + displacement, offset = address - region.start, now = first_entry + lane;
    if (offset >= region.bytes) {
      region = find_view(machine, warp, instruction, address);
      offset = address - region.start;
    }
    if (offset >= region.bytes || offset + bytes > region.bytes || offset & (bytes - 1)) {
      view copy = region;  // Lets `region` stay in registers.
      stop_at_address(machine, instruction, now & SEVERAL, address, &copy);
    }
    uint8_t *data = region.data + lane * region.lane_stride + offset;
    bool changes = false;
    for (unsigned i = 0; i < count; i++, data += width) {
      uint64_t *value = &warp->rows[instruction->operands[1 + i]][lane], loaded = 0;
      memcpy(&loaded, data, width);
      if (is_load) {
        *value = (int64_t)(loaded << spare_bits) >> spare_bits;
      } else {
        changes |= (loaded ^ *value) << (64 - 8 * width) != 0;
        memcpy(data, value, width);
      }
    }
    if (!region.history) continue;
    // A store that changes nothing races with nothing before it: threads may all store the same result.
    sim_history *history = region.history + (offset >> piece_bits);
    for (const sim_history *end = history + pieces; history < end; history++) {
      uint64_t writer = history->writer, reader = history->reader;
      bool is_stale = is_noncoherent && writer >= region.foreign_start;
      if ((is_load || changes) && (is_concurrent(&region, writer, now) || is_stale)) {
        stop_at_race(machine, instruction, now & SEVERAL, address, writer, "wrote");
      }
      bool was_read = is_concurrent(&region, reader, now);
      if (changes && was_read) stop_at_race(machine, instruction, now & SEVERAL, address, reader, "read");
      if (is_load) {
        history->reader = was_read ? reader | SEVERAL : now;
      } else {
        history->writer = now;
      }
    }
  }
}

static inline __attribute__((always_inline)) void access_by_width(sim_machine *machine, sim_warp *warp,
                                                                  const sim_instruction *instruction, uint32_t lanes,
                                                                  bool is_load) {
  switch (instruction->bytes) {
  case 1: access_lanes(machine, warp, instruction, lanes, is_load, 1); break;
  case 2: access_lanes(machine, warp, instruction, lanes, is_load, 2); break;
  case 4: access_lanes(machine, warp, instruction, lanes, is_load, 4); break;
  default: access_lanes(machine, warp, instruction, lanes, is_load, 8);
  }
}

void sim_access(sim_machine *machine, sim_warp *warp, const sim_instruction *instruction, uint32_t lanes) {
  if (instruction->kind == SIM_LOAD) {
    access_by_width(machine, warp, instruction, lanes, true);
  } else {
    access_by_width(machine, warp, instruction, lanes, false);
  }
}
