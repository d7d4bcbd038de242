// The partitioner: which collectives it makes, which shardings it chooses, and that the results stay the same.
#include "compiler/partition/partition.h"
#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "core/verify/verify.h"
#include "tests/fuzz/samples.h"
#include "tests/support/testing.h"

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

// All programs here are for 8 partitions. In their text, the rest of a line after an @ is a sharding on this mesh.
static const char *spelled_out(const char *body) {
  td_text text = {0};
  for (const char *mark = NULL; (mark = strchr(body, '@')); body = strchr(mark, '\n')) {
    td_text_printf(&arena, &text, "%.*s, sharding={mesh['x'=2,'y'=4], %.*s}", (int)(mark - body), body,
                   (int)strcspn(mark + 1, "\n"), mark + 1);
  }
  td_text_printf(&arena, &text, "%s", body);
  return text.items;
}

#define CONSTRAIN "custom_call_target=\"Sharding\""
#define ENTER "custom_call_target=\"SPMDFullToShardShape\""
#define LEAVE "custom_call_target=\"SPMDShardToFullShape\""
#define MATMUL "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
#define ZERO "z = f32[] constant(0)\n"

static const char callees[] =
    "larger {\n a = f32[] parameter(0)\n i = s32[] parameter(1)\n b = f32[] parameter(2)\n j = s32[] parameter(3)\n"
    " m = f32[] maximum(a, b)\n k = s32[] maximum(i, j)\n r = (f32[], s32[]) tuple(m, k)\n}\n"
    "less {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = pred[] compare(a, b), direction=LT\n}\n"
    "test {\n s = (s32[], f32[8,8]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n n = s32[] constant(3)\n"
    " r = pred[] compare(i, n), direction=LT\n}\n"
    "turn {\n s = (s32[], f32[8,8]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n one = s32[] constant(1)\n"
    " a = f32[8,8] get-tuple-element(s), index=1\n j = s32[] add(i, one)\n b = f32[8,8] add(a, a)\n"
    " r = (s32[], f32[8,8]) tuple(j, b)\n}\n"
    "flip {\n a = f32[8,8] parameter(0)\n r = f32[8,8] negate(a)\n}\n";

typedef struct plan_case {
  const char *body;
  const char *collectives;  // In order, with what each gives.
  const char *tiles;        // Of the first leaf of the result, which the partitioner may choose.
} plan_case;

static const plan_case resharding[] = {
    {"a = f32[8,8] parameter(0) @[{},{}]\n"
     "r = f32[8,8] custom-call(a), " CONSTRAIN " @[{'y'},{'x'}]\n",
     "", "4,2"},
    {"a = f32[8,8] parameter(0) @[{'x','y'},{}]\n"
     "r = f32[8,8] custom-call(a), " CONSTRAIN " @[{'x'},{}]\n",
     "all-gather f32[4,8]", "2,1,4"},
    {"a = f32[8,8] parameter(0) @[{'x','y'},{}]\n"
     "r = f32[8,8] custom-call(a), " CONSTRAIN " @[{},{'x','y'}]\n",
     "all-to-all f32[8,1,1]", "1,8"},
    {"a = f32[8,8] parameter(0) @[{'x','y'},{}]\n"
     "r = f32[8,8] custom-call(a), " CONSTRAIN " @[{'y','x'},{}]\n",
     "collective-permute f32[1,8]", "8,1"},
    {"a = f32[8,8] parameter(0) @[{'x'},{}]\n"
     "r = f32[8,8] custom-call(a), " CONSTRAIN " @[{'y'},{}]\n",
     "collective-permute f32[2,8]", "4,1,2"},
    {"a = s32[8] parameter(0) @[{}], unreduced={'x','y'}\n"
     "r = s32[8] custom-call(a), " CONSTRAIN " @[{'y'}]\n",
     "reduce-scatter s32[2]; all-reduce s32[2]", "4,2"},
    {"a = f32[8] parameter(0), sharding={devices=[8]<=[8]}\n"
     "r = f32[8] custom-call(a), " CONSTRAIN ", sharding={devices=[8]7,1,2,3,4,5,6,0}",
     "collective-permute f32[1]", "8"},
    {"a = f32[8] parameter(0), sharding={maximal device=5}\n"
     "r = f32[8] negate(a)",
     "collective-broadcast f32[8]", ""},
};

static const plan_case products[] = {
    // Weights travel when they are fully sharded, and their gradient is scattered.
    {"a = f32[64,8] parameter(0) @[{'x','y'},{}]\n"
     "w = f32[8,8] parameter(1) @[{'x','y'},{}]\n"
     "r = f32[64,8] dot(a, w), " MATMUL,
     "all-gather f32[8,8]", "8,1"},
    {"a = f32[8,64] parameter(0) @[{},{'x','y'}]\n"
     "g = f32[64,8] parameter(1) @[{'x','y'},{}]\n"
     "r = f32[8,8] dot(a, g), " MATMUL " @[{'x','y'},{}]\n",
     "reduce-scatter f32[1,8]", "8,1"},
    {"a = f32[8,8] parameter(0) @[{'x'},{'y'}]\n"
     "w = f32[8,8] parameter(1) @[{'y'},{}]\n"
     "p = f32[8,8] dot(a, w), " MATMUL "\n"
     "q = f32[8,8] dot(a, w), " MATMUL "\n"
     "r = f32[8,8] add(p, q)",
     "all-reduce f32[4,8]", "2,1,4"},
    {"a = bf16[8,8] parameter(0) @[{},{'y'}]\n"
     "r = bf16[8,8] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
     "all-reduce f32[8,8]", ""},
    {"a = f32[64,8] parameter(0) @[{'x','y'},{}]\n"
     "w = f32[8,8] parameter(1) @[{'x','y'},{}]\n"
     "t = f32[8,8] transpose(w), dimensions={1,0}\n"
     "p = f32[64,8] dot(a, w), " MATMUL "\n"
     "r = f32[64,8] dot(p, t), " MATMUL,
     "all-gather f32[8,8]", "8,1"},
    {"a = f32[2,16,2] parameter(0) @[{'x'},{'y'},{}]\n"
     "k = f32[3,2,2] parameter(1)\n"
     "r = f32[2,16,2] convolution(a, k), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f",
     "collective-permute f32[1,1,2]; collective-permute f32[1,1,2]", "2,4,1"},
    {"a = f32[1,8,2] parameter(0) @[{},{'y'},{}]\n"
     "k = f32[3,2,2] parameter(1)\n"
     "r = f32[1,16,2] convolution(a, k), window={size=3 pad=2_1 lhs_dilate=2}, dim_labels=b0f_0io->b0f",
     "collective-permute f32[1,1,2]", "1,4,1,2"},
    {"a = f32[2,16,2] parameter(0) @[{},{'y'},{}]\n"
     "g = f32[2,16,2] parameter(1) @[{},{'y'},{}]\n"
     "r = f32[3,2,2] convolution(a, g), window={size=16 pad=1_1}, dim_labels=f0b_i0o->0bf",
     "collective-permute f32[2,1,2]; collective-permute f32[2,1,2]; all-reduce f32[3,2,2]", ""},
};

static const plan_case other_ops[] = {
    {"a = f32[16,6] parameter(0) @[{'x','y'},{}]\n"
     "r = f32[2,48] reshape(a)",
     "", "2,4"},
    // Two halves of an axis could not be handed to a client.
    {"a = f32[8] parameter(0) @[{'y'}]\n"
     "r = f32[2,4] reshape(a)",
     "all-gather f32[2,2]; all-gather f32[2,4]", ""},
    // Nor could half of one, though another mesh has it as an axis.
    {"a = f32[8] parameter(0), sharding={mesh['u'=4,'v'=2], [{'u'}]}\n"
     "b = f32[8] parameter(1) @[{'x'}]\n"
     "r = f32[2,4] reshape(a)",
     "all-gather f32[2,2]; all-gather f32[2,4]", ""},
    {"a = f32[8,8] parameter(0) @[{'x'},{'y'}]\n"
     "i = f32[8,8] iota(), iota_dimension=1\n"
     "b = f32[8,8] add(a, i)\n"
     "r = f32[8,8] transpose(b), dimensions={1,0}",
     "", "4,2"},
    {"a = f32[8,8] parameter(0) @[{'x'},{'y'}]\n"
     "z = f32[] constant(0)\n"
     "r = f32[8] reduce(a, z), dimensions={1}, to_apply=add",
     "all-reduce f32[4]", "2,4"},
    {"a = f32[16] parameter(0) @[{'y'}]\n"
     "z = f32[] constant(0)\n"
     "b = f32[13] slice(a), slice={[0:13]}\n"
     "r = f32[] reduce(b, z), dimensions={0}, to_apply=add",
     "all-reduce f32[]", ""},
    {"a = f32[16] parameter(0) @[{'y'}]\n"
     "z = f32[] constant(0)\n"
     "i = s32[16] iota(), iota_dimension=0\n"
     "n = s32[] constant(0)\n"
     "r = (f32[], s32[]) reduce(a, i, z, n), dimensions={0}, to_apply=larger",
     "all-gather f32[4]; all-gather s32[4]", ""},
    {"a = f32[16] parameter(0) @[{'y'}]\n"
     "r = f32[16] reverse(a), dimensions={0}",
     "collective-permute f32[4]", "4,2"},
    {"a = f32[16] parameter(0) @[{'y'}]\n"
     "z = f32[] constant(0)\n"
     "r = f32[16] pad(a, z), padding=1_-1",
     "collective-permute f32[1]", "4,2"},
    {"a = f32[64,8] parameter(0) @[{'y'},{}]\n"
     "i = s32[2] parameter(1)\n"
     "r = f32[2,8] gather(a, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, "
     "slice_sizes={1,8}",
     "all-reduce f32[2,8]", ""},
    {"a = f32[8,8] parameter(0) @[{'y'},{}]\n"
     "i = s32[6] parameter(1) @[{'x'}]\n"
     "u = f32[6,8] parameter(2) @[{'x'},{}]\n"
     "r = f32[8,8] scatter(a, i, u), update_window_dims={1}, inserted_window_dims={0}, "
     "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add",
     "all-reduce f32[2,8]", "4,1,2"},
    {"a = f32[8,8] parameter(0) @[{'y'},{'x'}]\n"
     "u = f32[3,8] parameter(1)\n"
     "i = s32[] parameter(2)\n"
     "r = f32[8,8] dynamic-update-slice(a, u, i, i)",
     "", "4,2"},
    {"a = f32[32,32] parameter(0) @[{},{'x','y'}]\n"
     "r = f32[32,32] sort(a), dimensions={1}, to_apply=less",
     "all-to-all f32[8,4,4]; all-to-all f32[8,4,4]", "1,8"},
    {"a = f32[2,1024] parameter(0) @[{},{'x','y'}]\n"
     "r = (f32[2,3], s32[2,3]) topk(a), k=3",
     "all-gather s32[2,24]; all-gather f32[2,24]", ""},
    {"a = f32[8,8] parameter(0) @[{'x','y'},{}]\n"
     "r = c64[8,5] fft(a), fft_type=RFFT, fft_length={8}",
     "", "8,1"},
    {"s = u64[2] parameter(0)\n"
     "b = (u64[2], u32[16,8]) rng-bit-generator(s), algorithm=rng_three_fry\n"
     "r = u32[16,8] get-tuple-element(b), index=1 @[{'x','y'},{}]\n",
     "", "8,1"},
    {"a = f32[8,8] parameter(0) @[{'x'},{'y'}]\n"
     "n = s32[] constant(0)\n"
     "s = (s32[], f32[8,8]) tuple(n, a)\n"
     "w = (s32[], f32[8,8]) while(s), condition=test, body=turn\n"
     "b = f32[8,8] get-tuple-element(w), index=1\n"
     "p = pred[] parameter(1)\n"
     "r = f32[8,8] conditional(p, b, a), true_computation=flip, false_computation=flip",
     "", "2,4"},
    // Nothing spreads through an op that is not used.
    {"a = f32[8] parameter(0) @[{'y'}]\n"
     "b = f32[8] parameter(1)\n"
     "c = f32[8] negate(b)\n"
     "d = f32[8] add(a, c)\n"
     "r = f32[8] negate(c)",
     "", ""},
    // A constant takes no sharding from one user to another, but a group does.
    {"a = f32[8] parameter(0) @[{'y'}]\n"
     "i = f32[8] iota(), iota_dimension=0\n"
     "b = f32[8] add(a, i)\n"
     "r = (f32[8], f32[8]) tuple(i, b)",
     "", ""},
    {"a = f32[8] parameter(0), sharding={mesh['x'=2,'y'=4], [{'y'}] shard_as 0}\n"
     "b = f32[8] parameter(1)\n"
     "c = f32[8] negate(b), sharding={unknown shard_as 0}\n"
     "r = (f32[8]) tuple(c)",
     "", "4,2"},
};

static program program_of(const char *body) {
  program p = sample_program(&arena, callees, spelled_out(body), STYLE_SMALL);
  p.module->counts.partitions = 8;
  p.is_sharded = true;
  return p;
}

static td_module *module_of(const char *header, const char *body) {
  const char *text = td_arena_printf(&arena, "HloModule m, %s\nENTRY e {\n%s\n}", header, spelled_out(body));
  td_module *module = NULL;
  ASSERT_OK(td_read_program(&arena, (td_bytes){text, strlen(text)}, &module));
  return module;
}

static const char *list_collectives(const td_module *module) {
  td_text text = {0};
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *all = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < all->count; i++) {
      const td_instruction *x = all->items[i];
      if (td_op_is(x->opcode, TD_IS_COLLECTIVE))
        td_text_printf(&arena, &text, "%s%s %s", text.count ? "; " : "", td_op_of(x->opcode)->name,
                       td_shape_brief(x->shape).text);
    }
  }
  return text.count ? text.items : "";
}

static const char *list_tiles(const Td__OpSharding *tiles) {
  td_text text = {0};
  for (size_t d = 0; d < tiles->n_tile_assignment_dimensions; d++)
    td_text_printf(&arena, &text, "%s%d", d ? "," : "", (int)tiles->tile_assignment_dimensions[d]);
  return text.count ? text.items : "";
}

static td_module *assert_plan_of(td_module *module, const plan_case *expected) {
  td_partitioning tiles;
  ASSERT_OK(td_partition(module, (td_ints){0}, TD_INTS(0, 1), &tiles));
  ASSERT_OK(td_verify(module));
  ck_assert_str_eq(list_collectives(module), expected->collectives);
  ck_assert_str_eq(list_tiles(tiles.results.items[0]), expected->tiles);
  return module;
}

static td_module *assert_plan(const plan_case *expected) {
  return assert_plan_of(program_of(expected->body).module, expected);
}

static void assert_plan_and_results(const plan_case *expected) {
  assert_plan(expected);
  assert_agreement(program_of(expected->body),
                   (td_compile_options){{TD_TARGET_INTERPRETER, .cores = 1}, .chosen_results = TD_INTS(0, 1)});
}

START_TEST(resharding_takes_the_cheapest_collective) {
  assert_plan_and_results(&resharding[_i]);
}

START_TEST(products_move_what_the_user_means) {
  assert_plan_and_results(&products[_i]);
}

START_TEST(other_ops_stay_split) {
  assert_plan_and_results(&other_ops[_i]);
}

START_TEST(random_programs_agree_with_one_device) {
  size_t agreed = 0;
  for (uint64_t seed = 1; seed <= 60; seed++, free_arena()) {
    program p = generate(&arena, seed, TD_INVALID_TYPE);
    const char *fault = NULL;
    p.is_sharded = true;
    verdict outcome = check(&p, &(td_compile_options){{TD_TARGET_INTERPRETER}}, &fault);
    ck_assert_msg(outcome <= VERDICT_TURNED_DOWN, "seed %d: %s", (int)seed, fault);
    agreed += outcome == VERDICT_AGREED;
  }
  ck_assert_uint_ge(agreed, 55);
}

// ---- What one device could not tell ----

enum { RANKS = 8, MOST_FLOATS = 32 };

// Each rank's argument is filled with its number. The result is one array of f32.
static float (*run_ranks(const td_module *module, const td_feeder *feeder))[MOST_FLOATS] {
  float(*given)[MOST_FLOATS] = td_arena_alloc(&arena, 2 * RANKS, sizeof *given), (*got)[MOST_FLOATS] = given + RANKS;
  void *leaves[2 * RANKS], *const *lists[2 * RANKS];
  for (size_t i = 0; i < 2 * RANKS; i++) {
    for (size_t k = 0; i < RANKS && k < MOST_FLOATS; k++) given[i][k] = (float)i;
    leaves[i] = given[i];
    lists[i] = &leaves[i];
  }
  ASSERT_OK(td_evaluate_ranks(module, (const void *const *const *)lists, lists + RANKS, 1, feeder));
  return got;
}

START_TEST(a_partly_manual_region_is_split_along_its_free_axes) {
  td_module *module = module_of(
      "num_partitions=8\nadd {\n"
      "a = f32[] parameter(0)\n"
      "b = f32[] parameter(1)\n"
      "r = f32[] add(a, b)\n}\n"
      "sum {\n"
      "a = f32[4,8] parameter(0)\n"
      "r = f32[4,8] all-reduce(a), channel_id=1, use_global_device_ids=true,"
      " replica_groups={{0,4},{1,5},{2,6},{3,7}}, to_apply=add\n}",
      "a = f32[8,8] parameter(0) @[{'x'},{'y'}]\n"
      "b = f32[4,8] custom-call(a), " ENTER
      " @[{?},{?}], manual={'x'}\n"
      "c = f32[4,8] call(b), to_apply=sum @[{?},{?}], manual={'x'}\n"
      "r = f32[4,8] custom-call(c), " LEAVE " @[{?},{?}], replicated={'x'}\n");
  assert_plan_of(module, &(plan_case){NULL, "all-reduce f32[4,2]", "1,4,2"});
  float(*got)[MOST_FLOATS] = run_ranks(module, NULL);
  for (int rank = 0; rank < RANKS; rank++) ck_assert_float_eq(got[rank][7], (float)(2 * (rank % 4) + 4));
}

START_TEST(devices_with_the_same_piece_draw_the_same_numbers) {
  const td_module *module = assert_plan(&(plan_case){ZERO "one = f32[] constant(1)\n"
                                                          "r = f32[8] rng(z, one), distribution=rng_uniform @[{'x'}]\n",
                                                     "collective-broadcast f32[4]", "2,4"});
  float(*got)[MOST_FLOATS] = run_ranks(module, NULL);
  for (int rank = 1; rank < RANKS; rank++) ck_assert_int_eq(got[rank][0] == got[rank - 1][0], rank != 4);
}

START_TEST(unreduced_results_hold_the_terms) {
  const td_module *module =
      assert_plan(&(plan_case){"a = f32[8] parameter(0) @[{'x','y'}]\n"
                               "z = f32[] constant(0)\n"
                               "s = f32[] reduce(a, z), dimensions={0}, to_apply=add @[], unreduced={'x','y'}\n"
                               "r = f32[] add(s, s) @[], unreduced={'x','y'}\n",
                               "", ""});
  float(*got)[MOST_FLOATS] = run_ranks(module, NULL);
  for (int rank = 0; rank < RANKS; rank++) ck_assert_float_eq(got[rank][0], (float)(2 * rank));
}

// Notes each transfer, with the last number that is sent. What is received is 9.
static td_status note_transfer(void *notes, size_t rank, const td_instruction *feed, void *const *leaves) {
  float *last = (float *)leaves[0] + td_shape_element_count(td_feed_shape(feed)) - 1;
  if (feed->opcode == TD_OP_RECV) *last = 9;
  td_text_printf(&arena, notes, "%zu:%s=%g ", rank, td_op_of(feed->opcode)->name, *last);
  return NULL;
}

#define TO_HOST "channel_id=1, is_host_transfer=true"

static const struct {
  const char *body, *transfers;
  float result;
} feeds[] = {
    {"a = f32[8] parameter(0) @[{'x','y'}]\n"
     "t = token[] after-all()\n"
     "s = (f32[8], u32[], token[]) send(a, t), " TO_HOST "\n"
     "u = token[] send-done(s), " TO_HOST "\n"
     "g = (f32[], u32[], token[]) recv(u), " TO_HOST "\n"
     "d = (f32[], token[]) recv-done(g), " TO_HOST "\n"
     "r = f32[] get-tuple-element(d), index=0",
     "0:send=7 0:recv=9 ", 9},
    {"a = f32[8] parameter(0) @[{'x','y'}]\n"
     "t = token[] after-all()\n"
     "s = (f32[8], u32[], token[]) send(a, t), " TO_HOST ", sharding={maximal device=3}\n" ZERO,
     "3:send=7 "},
    {"a = f32[2,4] parameter(0) @[{'x'},{'y'}]\n"
     "b = f32[1,4] custom-call(a), " ENTER " @[{},{?}], manual={'x'}\n"
     "t = token[] after-all()\n"
     "s = (f32[1,4], u32[], token[]) send(b, t), " TO_HOST "\n" ZERO,
     "0:send=3 4:send=7 "},
    {"a = f32[8] parameter(0) @[{'x','y'}]\n"
     "t = token[] after-all()\n"
     "u = token[] outfeed(a, t) @[{'x','y'}]\n" ZERO,
     "0:outfeed=0 1:outfeed=1 2:outfeed=2 3:outfeed=3 4:outfeed=4 5:outfeed=5 6:outfeed=6 7:outfeed=7 "},
};

START_TEST(callbacks_happen_once_and_feeds_everywhere) {
  td_module *module = program_of(feeds[_i].body).module;
  ASSERT_OK(td_partition(module, (td_ints){0}, (td_ints){0}, &(td_partitioning){0}));
  td_text notes = {0};
  ck_assert_float_eq(run_ranks(module, &(td_feeder){note_transfer, &notes})[RANKS - 1][0], feeds[_i].result);
  ck_assert_str_eq(notes.items, feeds[_i].transfers);
}

// ---- The module as a whole ----

static const char sum_of_two[] =
    "a = f32[8] parameter(0) @[{'y'}]\n"
    "b = f32[8] parameter(1)\n"
    "r = f32[8] add(a, b)";

static const struct {
  const char *header, *second_parameter, *result;
} headers[] = {
    {"num_partitions=8", "f32[8]", "f32[8]"},
    {"num_partitions=8, allow_spmd_sharding_propagation_to_output={true}", "f32[8]", "f32[2]"},
    {"num_partitions=8, allow_spmd_sharding_propagation_to_parameters={false,true}, "
     "allow_spmd_sharding_propagation_to_output={true}",
     "f32[2]", "f32[2]"},
};

START_TEST(only_what_is_open_is_chosen) {
  td_module *module = module_of(headers[_i].header, sum_of_two);
  ASSERT_OK(td_partition(module, (td_ints){0}, (td_ints){0}, &(td_partitioning){0}));
  ck_assert_str_eq(td_shape_brief(module->entry->parameters.items[1]->shape).text, headers[_i].second_parameter);
  ck_assert_str_eq(td_shape_brief(module->entry->root->shape).text, headers[_i].result);
}

START_TEST(one_partition_and_compiled_modules_keep_their_shapes) {
  td_module *module = module_of(_i ? "num_partitions=8, is_scheduled=true" : "num_partitions=1", sum_of_two);
  td_partitioning tiles;
  ASSERT_OK(td_partition(module, (td_ints){0}, (td_ints){0}, &tiles));
  const td_instruction *first = module->entry->parameters.items[0];
  ck_assert(!tiles.results.count && !first->shardings && first->shape->dims[0] == 8);
}

START_TEST(a_donated_argument_goes_to_a_result_that_it_fits) {
  td_module *module = module_of(
      "num_partitions=8, input_output_alias={ {0}: (0, {}) }",
      "a = f32[8] parameter(0) @[{'y'}]\n"
      "r = (f32[8], f32[8]) tuple(a, a), sharding={{replicated}, {devices=[4,2]<=[8] last_tile_dim_replicate}}");
  ASSERT_OK(td_partition(module, (td_ints){0}, (td_ints){0}, &(td_partitioning){0}));
  ck_assert(module->aliases.count == 1 && module->aliases.items[0].result_leaf == 1);
}

START_TEST(shardings_must_suit_the_partitions) {
  td_partitioning tiles;
  td_ints none = {0};
  ASSERT_FAILS(td_partition(module_of("num_partitions=4", sum_of_two), none, none, &tiles), TD_INVALID_ARGUMENT,
               "is for 8 devices, but there are 4");
  ASSERT_FAILS(td_partition(module_of("num_partitions=2", "a = f32[] parameter(0), sharding={maximal device=2}"), none,
                            none, &tiles),
               TD_INVALID_ARGUMENT, "names device 2");
  td_module *manual = module_of("num_partitions=1",
                                "a = f32[8] parameter(0) @[{'y'}]\n"
                                "b = f32[2] custom-call(a), " ENTER ", sharding={manual}");
  ASSERT_FAILS(td_evaluate_ranks(manual, (const void *const *[]){(const void *[]){(float[8]){0}}},
                                 (void *const *[]){(void *[]){(float[2]){0}}}, 1, NULL),
               TD_FAILED_PRECONDITION, "partitioned first");
  ASSERT_FAILS(td_partition(manual, none, none, &tiles), TD_INVALID_ARGUMENT, "is for one partition");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("partition");
  TCase *tests = tcase_create("partition");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, resharding_takes_the_cheapest_collective, 0, TD_COUNT(resharding));
  tcase_add_loop_test(tests, products_move_what_the_user_means, 0, TD_COUNT(products));
  tcase_add_loop_test(tests, other_ops_stay_split, 0, TD_COUNT(other_ops));
  tcase_add_test(tests, random_programs_agree_with_one_device);
  tcase_add_test(tests, a_partly_manual_region_is_split_along_its_free_axes);
  tcase_add_test(tests, devices_with_the_same_piece_draw_the_same_numbers);
  tcase_add_test(tests, unreduced_results_hold_the_terms);
  tcase_add_loop_test(tests, callbacks_happen_once_and_feeds_everywhere, 0, TD_COUNT(feeds));
  tcase_add_loop_test(tests, only_what_is_open_is_chosen, 0, TD_COUNT(headers));
  tcase_add_loop_test(tests, one_partition_and_compiled_modules_keep_their_shapes, 0, 2);
  tcase_add_test(tests, a_donated_argument_goes_to_a_result_that_it_fits);
  tcase_add_test(tests, shardings_must_suit_the_partitions);
  suite_add_tcase(suite, tests);
  return suite;
}
