// Compiling programs.
#include "client/session/answers.h"
#include "client/session/call.h"
#include "client/session/strings.h"
#include "core/base/message.h"

static td_status copy_shape(td_arena *arena, const Td__ShapeProto *proto, td_shape *copy) {
  const td_shape *shape = NULL;
  TD_TRY(td_shape_from_proto(arena, proto, &shape));
  *copy = *shape;
  return NULL;
}

static td_status pack_shardings(td_arena *arena, size_t count, Td__OpSharding *const *protos, size_t whole_count,
                                Td__ShapeProto *const *wholes, const td_leaf_sharding **packed) {
  if (whole_count != count) return td_error(TD_INTERNAL, "the server sent a sharding without its array");
  td_leaf_sharding *shardings = TD_NEW(arena, td_leaf_sharding, count);
  for (size_t i = 0; i < count; i++) {
    td_bytes bytes = td_message_pack(arena, &protos[i]->base);
    td_shape whole;
    TD_TRY(copy_shape(arena, wholes[i], &whole));
    shardings[i] = (td_leaf_sharding){bytes.data, bytes.size, td_shape_dims(&whole)};
  }
  *packed = shardings;
  return NULL;
}

static td_status read_signature(td_arena *arena, const Td__Signature *signature, td_program_info *info) {
  if (!signature) return td_error(TD_INTERNAL, "the server sent no signature");
  td_shape *parameters = TD_NEW(arena, td_shape, signature->n_parameters);
  td_alias *aliases = TD_NEW(arena, td_alias, signature->n_aliases);
  td_program_feed *feeds = TD_NEW(arena, td_program_feed, signature->n_feeds);
  *info = (td_program_info){.parameter_count = signature->n_parameters,
                            .parameters = parameters,
                            .alias_count = signature->n_aliases,
                            .aliases = aliases,
                            .feed_count = signature->n_feeds,
                            .feeds = feeds,
                            .temp_bytes = signature->temp_bytes,
                            .flops = signature->flops,
                            .transcendentals = signature->transcendentals,
                            .replica_count = TD_MAX(signature->replica_count, 1),
                            .partition_count = TD_MAX(signature->partition_count, 1)};
  info->has_exchanges = signature->has_exchanges;
  info->parameter_sharding_count = signature->n_parameter_shardings;
  TD_TRY(pack_shardings(arena, signature->n_parameter_shardings, signature->parameter_shardings,
                        signature->n_whole_parameters, signature->whole_parameters, &info->parameter_shardings));
  info->result_sharding_count = signature->n_result_shardings;
  TD_TRY(pack_shardings(arena, signature->n_result_shardings, signature->result_shardings, signature->n_whole_results,
                        signature->whole_results, &info->result_shardings));
  for (size_t i = 0; i < info->parameter_count; i++) {
    TD_TRY(copy_shape(arena, signature->parameters[i], &parameters[i]));
  }
  for (size_t i = 0; i < info->alias_count; i++) {
    aliases[i] = (td_alias){signature->aliases[i]->result_leaf, signature->aliases[i]->parameter_leaf};
  }
  for (size_t i = 0; i < info->feed_count; i++) {
    feeds[i] = (td_program_feed){.to_device = signature->feeds[i]->to_device, .channel = signature->feeds[i]->channel};
    TD_TRY(copy_shape(arena, signature->feeds[i]->shape, &feeds[i].shape));
  }
  return copy_shape(arena, signature->result, &info->result);
}

static td_status read_info(td_future *future) {
  const Td__Compiled *compiled = future->response->compiled;
  td_program_info *info = future->partial = TD_NEW(&future->arena, td_program_info, 1);
  TD_TRY(read_signature(&future->arena, compiled->signature, info));
  td_pass_dump *dumps = TD_NEW(&future->arena, td_pass_dump, compiled->n_dumps);
  for (size_t i = 0; i < compiled->n_dumps; i++) {
    const Td__Compiled__Dump *dump = compiled->dumps[i];
    dumps[i] = (td_pass_dump){dump->pass, TD_NEW(&future->arena, char, dump->bytes), dump->bytes};
    td_add_piece(&future->arena, &future->pieces, dumps[i].text, dumps[i].text_bytes);
  }
  info->dump_count = compiled->n_dumps;
  info->dumps = dumps;
  info->cache_hit = compiled->cache_hit;
  info->compile_ms = compiled->compile_ms;
  return NULL;
}

static td_status deliver_info(td_future *future) {
  td_program_info **info = future->result;
  if (info) *info = td_answer_from(&future->arena, future->partial, sizeof **info);
  return NULL;
}

static const td_answer_type info_answer = {TD__RESPONSE__BODY_COMPILED, read_info, deliver_info};

td_status td_compile_program(td_session *session, const void *code, size_t code_bytes,
                             const td_program_options *options, td_handle *program, td_program_info **info,
                             td_future **done) {
  return td_compile_named_program(session, NULL, code, code_bytes, options, program, info, done);
}

td_status td_compile_named_program(td_session *session, const char *name, const void *code, size_t code_bytes,
                                   const td_program_options *options, td_handle *program, td_program_info **info,
                                   td_future **done) {
  return td_compile_gang_program(session, name, code, code_bytes, options, NULL, program, info, done);
}

td_status td_compile_gang_program(td_session *session, const char *name, const void *code, size_t code_bytes,
                                  const td_program_options *options, const td_gang_program_options *gang,
                                  td_handle *program, td_program_info **info, td_future **done) {
  char brief[TD_MAX_PROGRAM_NAME_BYTES + 1];
  td_shorten(name ? name : "", brief, sizeof brief);
  Td__Compile body = TD__COMPILE__INIT;
  body.name = brief;
  body.default_to_tf32 = session->defaults_to_tf32;
  body.handle = ++session->last_id;
  if (options) {
    body.device = options->device;
    body.bypass_cache = options->bypass_cache;
    body.profile = options->profile;
    body.dumped_capability = options->dumped_capability;
    body.n_weights = options->weights.count;
    body.weights = (int64_t *)options->weights.items;
    body.n_disabled_passes = td_count_strings(options->disabled_passes);
    body.disabled_passes = (char **)options->disabled_passes;
    body.n_dumped_passes = td_count_strings(options->dumped_passes);
    body.dumped_passes = (char **)options->dumped_passes;
  }
  if (gang) {
    body.replica_count = gang->replica_count;
    body.partition_count = gang->partition_count;
    body.n_chosen_parameters = gang->chosen_parameters.count;
    body.chosen_parameters = (int64_t *)gang->chosen_parameters.items;
    body.n_chosen_results = gang->chosen_results.count;
    body.chosen_results = (int64_t *)gang->chosen_results.items;
  }
  if (info) *info = NULL;
  td_client_call *call =
      TD_CALL(COMPILE, compile, &body, .bytes = {code, code_bytes}, .answer = &info_answer, .result = info,
              .timeout_seconds = options ? options->timeout_seconds : 0, .quiet = !info);
  td_status status = td_make_call(session, call, done);
  if (status) td_release(session, body.handle);
  *program = status ? 0 : body.handle;
  return status;
}

td_status td_get_program_info(td_session *session, td_handle program, td_program_info **info, td_future **done) {
  Td__GetComputationStats body = TD__GET_COMPUTATION_STATS__INIT;
  body.handle = program;
  *info = NULL;
  td_client_call *call =
      TD_CALL(GET_COMPUTATION_STATS, get_computation_stats, &body, .answer = &info_answer, .result = info);
  return td_make_call(session, call, done);
}
