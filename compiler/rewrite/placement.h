// What a back end needs of fusion, for the ops that its special kernels and its libraries take.
#pragma once

typedef enum td_placement {
  TD_UNDECIDED,  // The cost model chooses.
  TD_IN_MEMORY,
  TD_FUSED,  // Into each of its readers.
} td_placement;
