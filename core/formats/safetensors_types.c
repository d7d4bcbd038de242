#include "core/formats/safetensors_types.h"

#include "core/base/types.h"

static const char *const type_names[TD_TYPE_LIMIT] = {
    [TD_PRED] = "BOOL",
    [TD_S8] = "I8",
    [TD_S16] = "I16",
    [TD_S32] = "I32",
    [TD_S64] = "I64",
    [TD_U8] = "U8",
    [TD_U16] = "U16",
    [TD_U32] = "U32",
    [TD_U64] = "U64",
    [TD_F16] = "F16",
    [TD_BF16] = "BF16",
    [TD_F32] = "F32",
    [TD_F64] = "F64",
    [TD_C64] = "C64",
    [TD_F8E5M2] = "F8_E5M2",
    [TD_F8E4M3FN] = "F8_E4M3",
    [TD_F8E8M0FNU] = "F8_E8M0",
    [TD_F8E4M3FNUZ] = "F8_E4M3FNUZ",
    [TD_F8E5M2FNUZ] = "F8_E5M2FNUZ",
};

const char *td_safetensors_type_name(td_type type) {
  return type_names[type];
}
