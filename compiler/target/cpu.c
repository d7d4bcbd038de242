#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/target/target.h"
#include "core/base/arena.h"

// The x86-64 levels, each with a feature that no lower one has. Code for a level runs on every CPU that has it.
static const struct level {
  const char *name, *feature;
  int vector_bytes, vector_registers;
} levels[] = {
    {"x86-64-v4", "+avx512bw", 64, 32},
    {"x86-64-v3", "+avx2", 32, 16},
    {"x86-64-v2", "+sse4.2", 16, 16},
    {"x86-64", "+sse2", 16, 16},
};

static bool has_feature(const td_target *target, const char *feature) {
  size_t length = strlen(feature);
  for (const char *at = target->features; (at = strstr(at, feature)); at += length) {
    if (at[length] == ',' || !at[length]) return true;
  }
  return false;
}

static td_status set_names(td_target *target, const char *processor, const char *features) {
  if (strlen(processor) >= sizeof target->processor || strlen(features) >= sizeof target->features)
    return td_error(TD_INTERNAL, "the CPU '%s' has too long a list of features", processor);
  // This also clears what follows the names.
  strncpy(target->processor, processor, sizeof target->processor - 1);
  strncpy(target->features, features, sizeof target->features - 1);
  return NULL;
}

static td_status name_this_cpu(td_target *target) {
  char *processor = LLVMGetHostCPUName(), *features = LLVMGetHostCPUFeatures();
  td_status status = set_names(target, processor, features);
  LLVMDisposeMessage(processor);
  LLVMDisposeMessage(features);
  return status;
}

static td_status restrict_to_level(td_target *target, const char *name) {
  char choices[64] = "";
  for (const struct level *level = levels; level < levels + TD_COUNT(levels); level++) {
    if (!has_feature(target, level->feature)) continue;
    if (strcmp(name, level->name) == 0) return set_names(target, level->name, level->feature);
    snprintf(choices + strlen(choices), sizeof choices - strlen(choices), " %s", level->name);
  }
  return td_invalid("cannot generate code for the CPU '%s' on this machine; the choices are:%s", name,
                    *choices ? choices : " none");
}

static void find_instructions(td_target *target) {
  for (const struct level *level = levels; !target->is_x86 && level < levels + TD_COUNT(levels); level++) {
    if (!has_feature(target, level->feature)) continue;
    target->is_x86 = true;
    target->vector_bytes = level->vector_bytes;
    target->vector_registers = level->vector_registers;
  }
  target->has_avx512 = target->vector_bytes == 64;
  target->converts_f16 = target->vector_bytes >= 32;  // F16C is a part of those levels.
  target->has_bf16_dot = target->has_avx512 && has_feature(target, "+avx512bf16");
  target->has_byte_dot = target->has_avx512 ? has_feature(target, "+avx512vnni")
                                            : target->vector_bytes == 32 && has_feature(target, "+avxvnni");
}

// Linux lists the first level's data and its instructions, and then the others. sysconf gives the last level of a whole
// socket, though a core may reach only a part of it.
static void read_cache_size(int index, int64_t *bytes) {
  char path[64], size[32] = "";
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", index);
  FILE *file = fopen(path, "re");
  if (!file) return;
  if (fgets(size, sizeof size, file) && strtoll(size, NULL, 10) > 0) *bytes = strtoll(size, NULL, 10) << 10;
  fclose(file);
}

td_target td_typical_cpu(void) {
  return (td_target){TD_TARGET_CPU, 1, 16, 32, 32 << 10, 1 << 20, 32 << 20, .launch_ns = 1000};
}

td_status td_describe_cpu(const char *level, int threads, td_target *target) {
  *target = td_typical_cpu();  // Its sizes stand where a container hides the caches.
  target->cores = threads;
  TD_TRY(name_this_cpu(target));
  if (level) TD_TRY(restrict_to_level(target, level));
  find_instructions(target);
  read_cache_size(0, &target->local_bytes);
  read_cache_size(2, &target->core_cache_bytes);
  read_cache_size(3, &target->shared_cache_bytes);
  return NULL;
}
