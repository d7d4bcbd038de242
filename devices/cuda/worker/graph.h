// CUDA graphs, for the stretches of a plan that run again and again.
#pragma once

#include "devices/cuda/worker/launch.h"

// Sets `stretches`. The program's arena must be under a guard.
void td_gpu_find_stretches(td_gpu_program *program);
// If the cursor's step begins a stretch and that has a graph, queues it, adds its estimate to `*ns`, and moves the
// cursor to its last step. Otherwise returns false and leaves the cursor as it was.
bool td_gpu_launch_graph(const td_gpu_launcher *launcher, int64_t *ns);
// For a program that is not in use.
void td_gpu_drop_graphs(td_gpu_program *program);
