#include "compiler/pass_list.h"

#include <string.h>

#include "compiler/passes/passes.h"
#include "core/base/map.h"

static td_named_passes list_all(td_arena *arena) {
  static const td_named_pass later[] = {
      {"fusion", "kernel IR", true},
      {"stage-fusion", "kernel IR", true},
      {"channel-fusion", "kernel IR", true, 1U << TD_TARGET_CPU},
      {"row-fusion", "kernel IR", true},
      {"weights", "kernel IR", true, 1U << TD_TARGET_CPU},
      {"overlap", "kernel IR", true, 1U << TD_TARGET_CUDA},
      {"buffer-reuse", "kernel IR", true},
      {"loop-nests", "kernel IR", true, 1U << TD_TARGET_CPU},
      {"llvm", "LLVM IR"},
      {"assembly", "assembly", false, 1U << TD_TARGET_CPU},
      {"assembly", "PTX", false, 1U << TD_TARGET_CUDA},
  };
  td_named_passes all = {0};
  TD_PUSH(arena, &all, (td_named_pass){"input", "HLO"});
  TD_PUSH(arena, &all, (td_named_pass){"partition", "HLO"});
  for (const td_pass *pass = td_hlo_passes; pass < td_hlo_passes + td_hlo_pass_count; pass++)
    TD_PUSH(arena, &all, (td_named_pass){pass->name, "HLO", pass->is_optimization, pass->targets});
  for (size_t i = 0; i < TD_COUNT(later); i++) TD_PUSH(arena, &all, later[i]);
  return all;
}

td_named_passes td_list_passes(td_arena *arena, const td_compile_options *options) {
  td_named_passes all = list_all(arena), left = {0};
  size_t count = options->target.kind == TD_TARGET_INTERPRETER ? 2 : all.count;
  for (const td_named_pass *pass = all.items; pass < all.items + count; pass++) {
    bool is_for_target = !pass->targets || pass->targets >> options->target.kind & 1;
    if (is_for_target && td_pass_is_enabled(options, pass->name)) TD_PUSH(arena, &left, *pass);
  }
  return left;
}

static td_status check_name(td_arena *arena, td_named_passes all, const char *name, bool to_disable) {
  td_text choices = {0};
  td_map listed = {0};
  for (const td_named_pass *pass = all.items; pass < TD_END(all); pass++) {
    if (to_disable && !pass->is_optimization) continue;
    if (strcmp(pass->name, name) == 0) return NULL;
    void **slot = td_map_slot(arena, &listed, pass->name, strlen(pass->name));
    if (!*slot) td_text_printf(arena, &choices, "%s%s", choices.count ? ", " : "", pass->name);
    *slot = &choices;
  }
  if (to_disable) return td_invalid("'%s' is no pass that can be switched off; those are: %s", name, choices.items);
  if (strcmp(name, "all") == 0 || strcmp(name, "plan") == 0) return NULL;
  return td_invalid("there is no pass '%s'; there are: %s, all", name, choices.items);
}

td_status td_check_pass_names(td_arena *arena, const td_compile_options *options) {
  if (!options->disabled_pass_count && !options->dumped_pass_count) return NULL;
  td_named_passes all = list_all(arena);
  for (size_t i = 0; i < options->disabled_pass_count; i++)
    TD_TRY(check_name(arena, all, options->disabled_passes[i], true));
  for (size_t i = 0; i < options->dumped_pass_count; i++)
    TD_TRY(check_name(arena, all, options->dumped_passes[i], false));
  return NULL;
}
