#include "core/hlo/custom_calls.h"

#include <string.h>

static const struct known_call {
  const char *target;
  td_custom_call kind;
  unsigned options;
} known[] = {
    {"AllocateBuffer", TD_CUSTOM_ALLOCATE},
    {"CreateBuffer", TD_CUSTOM_ALLOCATE},
    {"Eigh", TD_CUSTOM_EIGH},
    {"LuDecomposition", TD_CUSTOM_LU},
    {"ProductOfElementaryHouseholderReflectors", TD_CUSTOM_HOUSEHOLDER_PRODUCT},
    {"Qr", TD_CUSTOM_QR},
    {"JacobiEigh", TD_CUSTOM_EIGH, TD_BY_ROTATIONS},
    {"Svd", TD_CUSTOM_SVD},
    {"JacobiSvd", TD_CUSTOM_SVD, TD_BY_ROTATIONS},
    {"Eig", TD_CUSTOM_EIG},
    {"Schur", TD_CUSTOM_SCHUR},
    {"Hessenberg", TD_CUSTOM_HESSENBERG},
    {"TridiagonalFromLower", TD_CUSTOM_TRIDIAGONAL, TD_READS_LOWER},
    {"TridiagonalFromUpper", TD_CUSTOM_TRIDIAGONAL},
    {"PivotedQr", TD_CUSTOM_PIVOTED_QR},
    {"ReflectFromLeft", TD_CUSTOM_APPLY_REFLECTORS, TD_FROM_THE_LEFT},
    {"ReflectFromRight", TD_CUSTOM_APPLY_REFLECTORS},
    {"ReflectBackFromLeft", TD_CUSTOM_APPLY_REFLECTORS, TD_FROM_THE_LEFT | TD_TRANSPOSES},
    {"ReflectBackFromRight", TD_CUSTOM_APPLY_REFLECTORS, TD_TRANSPOSES},
    {"TridiagonalSolve", TD_CUSTOM_TRIDIAGONAL_SOLVE},
    {"PerturbedTridiagonalSolve", TD_CUSTOM_TRIDIAGONAL_SOLVE, TD_LIFTS_PIVOTS},
    {"LayoutConstraint", TD_CUSTOM_ANNOTATION},
    {"MoveToDevice", TD_CUSTOM_ANNOTATION},
    {"MoveToHost", TD_CUSTOM_ANNOTATION},
    {"Pin", TD_CUSTOM_ANNOTATION},
    {"SPMDFullToShardShape", TD_CUSTOM_ANNOTATION, TD_ENTERS_MANUAL},
    {"SPMDShardToFullShape", TD_CUSTOM_ANNOTATION, TD_LEAVES_MANUAL},
    {"Sharding", TD_CUSTOM_ANNOTATION, TD_CONSTRAINS},
    {"Unpin", TD_CUSTOM_ANNOTATION},
    {"annotate_device_placement", TD_CUSTOM_ANNOTATION},
    {"xla.sdy.FuncResultSharding", TD_CUSTOM_ANNOTATION},
    {"xla.sdy.GlobalToLocalShape", TD_CUSTOM_ANNOTATION},
    {"xla.sdy.LocalToGlobalShape", TD_CUSTOM_ANNOTATION},
    {"xla.sdy.PropagationBarrier", TD_CUSTOM_ANNOTATION},
};

static struct known_call find_call(const td_attributes *attributes) {
  if (attributes->custom_call_target && attributes->routine) return (struct known_call){.kind = TD_CUSTOM_ROUTINE};
  for (size_t i = 0; attributes->custom_call_target && i < TD_COUNT(known); i++) {
    if (strcmp(attributes->custom_call_target, known[i].target) == 0) return known[i];
  }
  return (struct known_call){.kind = TD_CUSTOM_UNKNOWN};
}

td_custom_call td_custom_call_of(const td_attributes *attributes) {
  return find_call(attributes).kind;
}

bool td_custom_call_has(const td_attributes *attributes, td_custom_option option) {
  return find_call(attributes).options & option;
}

const char *td_custom_target(td_custom_call kind, unsigned options) {
  const struct known_call *call = known;
  while (call->kind != kind || call->options != options) call++;
  return call->target;
}

td_status td_refuse_cpu_call(const td_attributes *attributes) {
  return td_error(TD_UNIMPLEMENTED, "%s needs LAPACK, which only the cpu device has, for sides of under 2^31",
                  attributes->custom_call_target);
}

// By `lower`, then `sorted`. XLA's limit of sweeps and its tolerance follow, but results here are always as exact as
// their type allows.
static const char *const eigh_configs[] = {"0,0,100,1e-6", "0,1,100,1e-6", "1,0,100,1e-6", "1,1,100,1e-6"};

static const char *find_eigh_config(const char *given) {
  for (size_t i = 0; given && i < TD_COUNT(eigh_configs); i++) {
    if (strncmp(given, eigh_configs[i], strlen("0,0,")) == 0) return eigh_configs[i];
  }
  return NULL;
}

bool td_has_eigh_options(const td_attributes *attributes) {
  return find_eigh_config(attributes->backend_config) != NULL;
}

td_eigh_options td_eigh_options_of(const td_attributes *attributes) {
  return (td_eigh_options){attributes->backend_config[0] == '1', attributes->backend_config[2] == '1'};
}

void td_trim_backend_config(td_attributes *attributes) {
  bool is_eigh = td_custom_call_of(attributes) == TD_CUSTOM_EIGH;
  attributes->backend_config = is_eigh ? find_eigh_config(attributes->backend_config) : NULL;
}
