#include "compiler/options.h"

#include <string.h>

static bool is_listed(const char *name, const char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(names[i], name) == 0) return true;
  }
  return false;
}

bool td_pass_is_enabled(const td_compile_options *options, const char *pass) {
  return !is_listed(pass, options->disabled_passes, options->disabled_pass_count);
}

bool td_pass_is_dumped(const td_compile_options *options, const char *pass) {
  return is_listed(pass, options->dumped_passes, options->dumped_pass_count) ||
         is_listed("all", options->dumped_passes, options->dumped_pass_count);
}

bool td_plan_is_dumped(const td_compile_options *options) {
  return is_listed("plan", options->dumped_passes, options->dumped_pass_count);
}

#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
enum { ALWAYS_VERIFIES = false };
#else
enum { ALWAYS_VERIFIES = true };
#endif

bool td_passes_are_verified(const td_compile_options *options) {
  return ALWAYS_VERIFIES || options->verifies;
}
