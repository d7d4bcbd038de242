// A route is one way of using a library: some types, a layout, an epilogue, a kind of convolution or
// routine. Before any program
// takes one, it has to give the known answer to a small case on this very card.
#pragma once

#include "devices/cuda/worker/libraries/library.h"

// A right answer and a wrong one both stand for the life of the worker. After any other failure, the next call tries
// again.
TD_MUST_USE td_status td_gpu_check_route(const Td__LibraryCall *call, td_gpu_planner *plan);
