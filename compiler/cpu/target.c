#include "compiler/cpu/target.h"

#include <llvm-c/Core.h>
#include <string.h>

#include "compiler/cpu/model.h"

// The x86-64 levels, each with a feature that no lower one has. Code for a level runs on every CPU that has it.
static const struct level {
  const char *name, *feature;
  int vector_bytes, vector_registers;
  char libmvec_isa;
} levels[] = {
    {"x86-64-v4", "+avx512bw", 64, 32, 'e'},
    {"x86-64-v3", "+avx2", 32, 16, 'd'},
    {"x86-64-v2", "+sse4.2", 16, 16, 'b'},
    {"x86-64", "+sse2", 16, 16, 'b'},
};

static bool has_feature(const char *features, const char *feature) {
  size_t length = strlen(feature);
  for (const char *at = features; (at = strstr(at, feature)); at += length) {
    if (at[length] == ',' || !at[length]) return true;
  }
  return false;
}

static const char *keep_message(td_arena *arena, char *message) {
  const char *kept = td_arena_printf(arena, "%s", message);
  LLVMDisposeMessage(message);
  return kept;
}

td_status td_find_cpu_model(td_arena *arena, const char *name, td_cpu_model *model) {
  *model = (td_cpu_model){keep_message(arena, LLVMGetHostCPUName()), keep_message(arena, LLVMGetHostCPUFeatures())};
  if (!name) return NULL;
  td_text choices = {0};
  for (const struct level *level = levels; level < levels + TD_COUNT(levels); level++) {
    if (!has_feature(model->features, level->feature)) continue;
    if (strcmp(name, level->name) == 0) {
      *model = (td_cpu_model){level->name, level->feature};
      return NULL;
    }
    td_text_printf(arena, &choices, " %s", level->name);
  }
  return td_invalid("cannot generate code for the CPU '%s' on this machine; the choices are:%s", name,
                    choices.count ? choices.items : " none");
}

cpu_target cpu_describe_target(td_arena *arena, const td_cpu_model *model) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  cpu_target target = {.vector_bytes = 16, .vector_registers = 32};
  for (const struct level *level = levels; level < levels + TD_COUNT(levels); level++) {
    if (!has_feature(model->features, level->feature)) continue;
    target = (cpu_target){level->vector_bytes, level->vector_registers, level->libmvec_isa, .is_x86 = true};
    break;
  }
  target.machine = (ll_machine_name){keep_message(arena, LLVMGetDefaultTargetTriple()), model->name, model->features};
  target.threads = TD_MAX(model->threads, 1);
  target.has_avx512 = target.vector_bytes == 64;
  target.has_f16c = target.vector_bytes >= 32;  // It is a part of those levels.
  target.has_bf16_dot = target.has_avx512 && has_feature(model->features, "+avx512bf16");
  target.has_byte_dot = target.has_avx512 ? has_feature(model->features, "+avx512vnni")
                                          : target.vector_bytes == 32 && has_feature(model->features, "+avxvnni");
  return target;
}
