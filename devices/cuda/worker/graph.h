// CUDA graphs, for the stretches of a plan that run again and again.
#pragma once

#include "devices/cuda/worker/launch.h"

typedef struct td_gpu_stretch td_gpu_stretch;

// Sets the program's `stretches`. Its arena must be under a guard.
void td_gpu_list_stretches(td_gpu_program *program);
// Queues stretch number `number` of the segment that the cursor's step begins. False if it is not to be a graph this
// time.
bool td_gpu_launch_graph(const td_gpu_launcher *launcher, size_t number);
// For a program that is not in use. Needs its mutex.
void td_gpu_drop_graphs(td_gpu_program *program);
