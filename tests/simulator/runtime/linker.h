// What the stand-in for nvJitLink makes.
#pragma once

// The compute capability and a newline follow, and then the PTX.
#define SIM_CUBIN_MARK "simulated machine code for sm_"
