// A core's own prefetcher fetches too little at a time to read memory at its full speed.
#pragma once

#include "compiler/llvm/scope.h"

// For one vector of a stage: asks for the lines a little further on, in each large array that the stage runs through.
void cpu_prefetch_streams(ll_scope *s);
