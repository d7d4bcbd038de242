// Making executables.
#include <stdlib.h>

#include "client/pjrt/calls.h"
#include "client/pjrt/executable.h"
#include "client/pjrt/extensions.h"
#include "client/pjrt/interrupt.h"
#include "client/pjrt/job.h"
#include "client/pjrt/types.h"
#include "core/base/literal.h"
#include "core/base/message.h"
#include "proto/pjrt.pb-c.h"

static const char saved_format[] = "tensord program 1";

typedef struct compile_job {
  pjrt_client *client;
  pjrt_executable *executable;
  td_bytes code, options;
  td_bytes new_options;  // Those of a load, which choose the devices. May be empty.
} compile_job;

static td_status read_options(td_arena *arena, td_bytes bytes, const Td__CompileOptionsProto **options) {
  ProtobufCMessage *message = NULL;
  TD_TRY(td_message_unpack(arena, &td__compile_options_proto__descriptor, bytes, &message));
  *options = (Td__CompileOptionsProto *)message;
  return NULL;
}

static const char *find_option(const Td__CompileOptionsProto *options, const char *name, const char *otherwise) {
  for (size_t i = 0; i < options->n_overrides; i++) {
    const Td__CompileOptionsProto__Override *option = options->overrides[i];
    if (option->value && strcmp(option->name, name) == 0) return option->value->text;
  }
  return otherwise;
}

static td_ints list_set(td_arena *arena, size_t count, const protobuf_c_boolean *flags) {
  TD_VECTOR(int64_t) set = {0};
  for (size_t i = 0; i < count; i++) {
    if (flags[i]) TD_PUSH(arena, &set, (int64_t)i);
  }
  return (td_ints){set.count, set.items};
}

static td_gang_program_options describe_gang(pjrt_executable *executable, const Td__CompileOptionsProto__Build *build) {
  td_gang_program_options gang = {executable->assignment.replicas, executable->assignment.partitions};
  if (!build || gang.partition_count == 1) return gang;
  gang.chosen_parameters = list_set(&executable->arena, build->n_chosen_parameters, build->chosen_parameters);
  gang.chosen_results = list_set(&executable->arena, build->n_chosen_results, build->chosen_results);
  return gang;
}

static td_status describe_parameters(pjrt_executable *executable) {
  const td_program_info *info = executable->info;
  executable->is_donated = TD_NEW(&executable->arena, bool, info->parameter_count);
  executable->parameter_layouts = TD_NEW(&executable->arena, const void *, info->parameter_count);
  for (size_t i = 0; i < info->parameter_count; i++) {
    if (info->parameters[i].type == TD_TUPLE)
      return td_error(TD_UNIMPLEMENTED, "PJRT cannot pass a tuple to a program");
    executable->parameter_layouts[i] = pjrt_layout_of(&info->parameters[i]);
  }
  for (size_t i = 0; i < info->alias_count; i++) {
    if (info->aliases[i].parameter_leaf >= info->parameter_count)
      return td_error(TD_INTERNAL, "an alias names nothing");
    executable->is_donated[info->aliases[i].parameter_leaf] = true;
  }
  return NULL;
}

static void describe_results(pjrt_executable *executable) {
  td_arena *arena = &executable->arena;
  executable->results = td_list_leaves(arena, &executable->info->result, &executable->result_count);
  size_t count = executable->result_count, *ranks = TD_NEW(arena, size_t, count);
  int *types = TD_NEW(arena, int, count);
  executable->result_layouts = TD_NEW(arena, const void *, count);
  TD_VECTOR(int64_t) all_dims = {0};
  for (size_t i = 0; i < count; i++) {
    td_ints dims = td_shape_dims(executable->results[i]);
    for (size_t j = 0; j < dims.count; j++) TD_PUSH(arena, &all_dims, dims.items[j]);
    ranks[i] = dims.count;
    types[i] = pjrt_type_number(executable->results[i]->type);
    executable->result_layouts[i] = pjrt_layout_of(executable->results[i]);
  }
  executable->result_types = types;
  executable->result_dims = all_dims.items;
  executable->result_ranks = ranks;
}

// `digits` has the pjrt_kind of each, or is empty.
static td_status describe_memories(td_arena *arena, const char *digits, size_t count, pjrt_memories *memories) {
  if (*digits && (strlen(digits) != count || strspn(digits, "012") != count)) {
    return td_invalid("the compile options do not give the memories of %zu arrays", count);
  }
  *memories = (pjrt_memories){TD_NEW(arena, pjrt_kind, count), TD_NEW(arena, const char *, count),
                              TD_NEW(arena, size_t, count)};
  for (size_t i = 0; i < count; i++) {
    memories->kinds[i] = *digits ? (pjrt_kind)(digits[i] - '0') : PJRT_DEVICE_MEMORY;
    memories->names[i] = pjrt_kind_names[memories->kinds[i]];
    memories->name_sizes[i] = strlen(memories->names[i]);
  }
  return NULL;
}

static pjrt_shardings describe_shardings(td_arena *arena, size_t count, const td_leaf_sharding *given) {
  pjrt_shardings shardings = {count, count ? TD_NEW(arena, const void *, count) : NULL, TD_NEW(arena, size_t, count)};
  for (size_t i = 0; i < count; i++) {
    shardings.bytes[i] = given[i].proto_bytes ? given[i].proto : "";
    shardings.sizes[i] = given[i].proto_bytes;
  }
  return shardings;
}

static pjrt_named_value cost(const char *name, double value) {
  return (pjrt_named_value){{sizeof(pjrt_named_value)}, pjrt_text_of(name), PJRT_FLOAT, .number = (float)value, 1};
}

static td_status compile_on_server(const compile_job *job) {
  pjrt_executable *executable = job->executable;
  td_handle handle = 0;
  td_future *done = NULL;
  TD_TRY(td_compile_gang_program(job->client->session, executable->name, job->code.data, job->code.size,
                                 &(td_program_options){executable->assignment.target}, &executable->gang, &handle,
                                 &executable->info, &done));
  executable->handle = handle;
  return pjrt_await_interruptibly(done);
}

static td_status build_executable(void *context) {
  const compile_job *job = context;
  pjrt_executable *executable = job->executable;
  td_arena *arena = &executable->arena;
  const Td__CompileOptionsProto *options = NULL, *newest = NULL;
  TD_TRY(read_options(arena, job->options, &options));
  newest = options;
  if (job->new_options.size) TD_TRY(read_options(arena, job->new_options, &newest));
  TD_SUPPORT(!newest->takes_one_tuple, "tensord takes arguments one by one, not as a tuple");
  TD_TRY(pjrt_assign(arena, job->client, newest->build, &executable->assignment));
  executable->gang = describe_gang(executable, options->build);
  executable->name = find_option(options, "tensord_name", "program");
  executable->has_effects = !find_option(options, "tensord_is_pure", NULL);
  executable->ending = (uint8_t)strtoul(find_option(options, "tensord_ending", "0"), NULL, 10);
  TD_TRY(compile_on_server(job));
  executable->code = (td_bytes){TD_COPY(arena, char, job->code.data, job->code.size), job->code.size};
  executable->options = (td_bytes){TD_COPY(arena, char, job->options.data, job->options.size), job->options.size};
  executable->costs[0] = cost("flops", executable->info->flops);
  executable->costs[1] = cost("transcendentals", executable->info->transcendentals);
  const td_program_info *info = executable->info;
  executable->launch = pjrt_program_launch(executable->name, info);
  executable->parameter_shardings =
      describe_shardings(arena, info->parameter_sharding_count, info->parameter_shardings);
  executable->result_shardings = describe_shardings(arena, info->result_sharding_count, info->result_shardings);
  describe_results(executable);
  TD_TRY(describe_memories(arena, find_option(options, "tensord_parameter_memories", ""),
                           executable->info->parameter_count, &executable->parameter_memories));
  TD_TRY(describe_memories(arena, find_option(options, "tensord_result_memories", ""), executable->result_count,
                           &executable->result_memories));
  return describe_parameters(executable);
}

static td_status make_executable(compile_job job, pjrt_executable **made) {
  pjrt_client *client = job.client;
  TD_TRY(pjrt_check_process(client));
  pjrt_executable *executable = job.executable = malloc(sizeof *executable);
  if (!executable) return td_out_of_memory();
  *executable = (pjrt_executable){1, pjrt_client_retain(client)};
  td_status status = td_arena_guard(&executable->arena, build_executable, &job);
  if (status) pjrt_executable_release(executable);
  *made = status ? NULL : executable;
  return status;
}

// The server tells the formats apart by their content.
td_status pjrt_compile(pjrt_compile_args *args) {
  pjrt_text code = args->program->code;
  compile_job job = {args->client, NULL, {code.bytes, code.size}, {args->options.bytes, args->options.size}};
  return make_executable(job, &args->out);
}

// ---- Saving and loading ----

td_status pjrt_serialize(pjrt_owned_args *args) {
  const pjrt_executable *executable = args->self;
  Td__SavedProgram saved = TD__SAVED_PROGRAM__INIT;
  saved.format = (char *)saved_format;
  saved.options = (ProtobufCBinaryData){executable->options.size, (uint8_t *)executable->options.data};
  saved.code = (ProtobufCBinaryData){executable->code.size, (uint8_t *)executable->code.data};
  uint8_t *bytes = malloc(td__saved_program__get_packed_size(&saved));
  if (!bytes) return td_out_of_memory();
  args->out = (pjrt_list){bytes, td__saved_program__pack(&saved, bytes)};
  args->owner = (pjrt_owner){bytes, free};
  return NULL;
}

typedef struct load_job {
  td_arena arena;
  pjrt_deserialize_args *args;
} load_job;

static td_status load_saved(void *context) {
  load_job *job = context;
  pjrt_deserialize_args *args = job->args;
  ProtobufCMessage *message = NULL;
  td_status status = td_message_unpack(&job->arena, &td__saved_program__descriptor,
                                       (td_bytes){args->bytes.bytes, args->bytes.size}, &message);
  const Td__SavedProgram *saved = (Td__SavedProgram *)message;
  if (status || strcmp(saved->format, saved_format) != 0) {
    td_status_free(status);
    return td_invalid("these bytes are not an executable that this version of tensord serialized");
  }
  compile_job load = {
      args->client, NULL, {saved->code.data, saved->code.len}, {saved->options.data, saved->options.len}};
  if (PJRT_HAS(args, options)) load.new_options = (td_bytes){args->options.bytes, args->options.size};
  return make_executable(load, &args->out);
}

td_status pjrt_deserialize(pjrt_deserialize_args *args) {
  load_job job = {.args = args};
  td_status status = td_arena_guard(&job.arena, load_saved, &job);
  td_arena_free(&job.arena);
  return status;
}
