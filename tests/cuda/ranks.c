#include "tests/cuda/ranks.h"

const char *results_of(gang started) {
  ASSERT_OK(outcome_of(started.done));
  ranks_text *text = TD_NEW(&arena, ranks_text, 1);
  for (size_t rank = 0; rank < started.gpus.count; rank++) {
    td_literal *result = NULL;
    ASSERT_OK(td_download(started.owner, started.results[rank], &result, NULL));
    print_rank(text, result->leaves[0], (size_t)td_shape_element_count(&result->shape));
    td_literal_free(result);
    td_release(started.owner, started.results[rank]);
  }
  return text->text;
}

void expect_results(gang started, const char *expected) {
  ck_assert_str_eq(results_of(started), expected);
}

const char *program_of(size_t ranks, const char *computations, const char *body) {
  const char *text = collective_program(&(collective_case){ranks, 1, body}), *entry = strstr(text, "ENTRY");
  return td_arena_printf(&arena, "%.*s%s\n%s", (int)(entry - text), text, computations, entry);
}

td_handle compile_ranks(td_session *owner, size_t ranks, const char *computations, const char *body) {
  return compile(owner, 0, program_of(ranks, computations, body));
}

gang start_gang(td_session *owner, td_ints gpus, td_handle program) {
  gang started = {owner, gpus};
  ASSERT_OK(
      td_execute_gang(owner, program, TD_NO_HANDLES, &(td_gang_options){gpus}, NULL, started.results, &started.done));
  return started;
}

gang start_sum(td_session *owner, td_ints gpus) {
  return start_gang(owner, gpus, compile_ranks(owner, gpus.count, "", "r = s32[] all-reduce(rank), to_apply=sum"));
}

// Four ranks have 24 orders, and each can be one group or two.
const char *many_gathers(int first, int end) {
  td_text text = {0};
  td_text_printf(&arena, &text, "gathers {t%d = s32[4] parameter(0)\n", first);
  for (int code = 0, i = -1; code < 512; code++) {
    int a = code & 3, b = code >> 2 & 3, c = code >> 4 & 3, d = code >> 6 & 3, is_split = code >> 8;
    if ((1 << a | 1 << b | 1 << c | 1 << d) != 15) continue;
    i++;
    if (i < first || i >= end) continue;
    td_text_printf(&arena, &text,
                   "g%d = s32[%d] all-gather(t%d), dimensions={0}, replica_groups={{%d,%d%s%d,%d}}\n"
                   "t%d = s32[4] slice(g%d), slice={[2:6]}\n",
                   i, is_split ? 8 : 16, i, a, b, is_split ? "},{" : ",", c, d, i + 1, i);
  }
  td_text_printf(&arena, &text, "}");
  return text.items;
}
