// Runs of one program on the same weights form a convoy. It takes them through each kernel together, tile by tile, so
// that a weight comes from memory once for all of them.
//
// Each run keeps its own task, and so its share of the threads. In its turn a task drives the convoy if no other does,
// and otherwise helps the driver with its tiles.
#pragma once

#include "devices/cpu/streaming.h"

// All those of one program.
typedef struct td_convoys td_convoys;

// In the program's arena. Other programs than those that stream do better on threads of their own.
td_convoys *td_convoys_create(td_cpu_program *program, const td_streaming *streaming);

// Makes the run and others with its weights known to each other. If memory is short, the run just goes alone.
void td_convoy_enlist(td_convoys *convoys, td_cpu_run *run, const td_thread *thread);
// Whether the run must go on by td_convoy_advance. Until that says otherwise, other threads may touch the run.
bool td_convoy_has_run(const td_cpu_run *run);
// Goes on until the run's end, its next feed, the end of the turn, cancellation, or until the others have gone.
td_plan_state td_convoy_advance(td_cpu_run *run, td_thread *thread, const td_feed **feed);
// Undoes td_convoy_enlist, if that was called. It may wait for one tile.
void td_convoy_withdraw(td_cpu_run *run);
