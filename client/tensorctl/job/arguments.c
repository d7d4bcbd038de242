#include "client/tensorctl/job/arguments.h"

#include <inttypes.h>

#include "client/tensorctl/io/order.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/values.h"
#include "client/tensorctl/job/published.h"
#include "core/base/nibbles.h"

static td_handle *new_arguments(ctl_job *job) {
  size_t count = job->devices.count * job->info->parameter_count;
  td_handle *handles = TD_NEW(&job->arena, td_handle, count);
  job->arguments = (td_handles){count, handles};
  return handles;
}

static uint32_t device_for(const ctl_job *job, size_t argument) {
  return (uint32_t)job->devices.items[argument / job->info->parameter_count];
}

// Gives all ranks the arguments of the first.
static td_status copy_first_row(ctl_job *job, td_handle *handles) {
  size_t count = job->info->parameter_count;
  for (size_t i = count; i < job->arguments.count; i++)
    TD_TRY(td_copy_to_device(job->session, handles[i % count], device_for(job, i), &handles[i], NULL));
  return NULL;
}

static td_shape parameter_tuple(const td_program_info *info) {
  return (td_shape){.type = TD_TUPLE, .tuple_size = info->parameter_count, .elements = info->parameters};
}

// So that the transfers are over, and a failed one is reported as such.
static td_status wait_for_arguments(ctl_job *job) {
  size_t count = job->arguments.count;
  td_future **futures = TD_NEW(&job->arena, td_future *, count);
  td_status status = NULL;
  for (size_t i = 0; i < count && !status; i++) status = td_wait(job->session, job->arguments.items[i], &futures[i]);
  for (size_t i = 0; i < count; i++) {
    if (!status)
      status = td_status_prefix(td_future_wait(futures[i]), "uploading parameter %zu", i % job->info->parameter_count);
    td_future_free(futures[i]);
  }
  return ctl_end_progress(status);
}

// One for each array: a handle, or else the path of a file as its name.
static td_status list_sources(ctl_job *job, ctl_tensors *sources) {
  td_strings words = ctl_mend_shell_order(&job->arena, job->options->arguments, CTL_SHORTEST_MISLISTED_SERIES);
  for (size_t i = 0; i < words.count; i++) {
    const char *word = words.items[i];
    if (word[0] == '@') TD_TRY(ctl_look_up(job, word + 1, sources));
    if (word[0] != '@') TD_PUSH(&job->arena, sources, (ctl_tensor){word});
  }
  return NULL;
}

static td_status make_value(ctl_job *job, uint32_t device, const td_shape *shape, const ctl_tensor **next,
                            const char *role, td_handle *made) {
  if (shape->type == TD_TUPLE) {
    td_handle *elements = TD_NEW(&job->arena, td_handle, shape->tuple_size);
    for (size_t i = 0; i < shape->tuple_size; i++)
      TD_TRY(make_value(job, device, &shape->elements[i], next, role, &elements[i]));
    return td_construct_tuple(job->session, device, (td_handles){shape->tuple_size, elements}, made);
  }
  const ctl_tensor *source = shape->type == TD_TOKEN ? NULL : (*next)++;
  if (source && source->handle) return td_copy_to_device(job->session, source->handle, device, made, NULL);
  ctl_loaded value;
  td_status status = ctl_load(shape, source ? &source->name : NULL, role, &value);
  if (!status) status = td_upload(job->session, device, value.literal, made, NULL);
  ctl_unload(&value);
  return status;
}

// Published arrays do not pass through this process.
static void show_upload(ctl_job *job, const ctl_tensors *sources, size_t rows) {
  td_shape all = parameter_tuple(job->info);
  size_t count = 0, bytes = 0;
  const td_shape **leaves = td_list_leaves(&job->arena, &all, &count);
  for (size_t i = 0, next = 0; i < rows * count; i++) {
    if (td_shape_is_array(leaves[i % count]) && !(sources && sources->items[next++].handle))
      bytes += td_shape_device_bytes(leaves[i % count]);
  }
  ctl_show_transfer("uploading", job->session, bytes);
}

// ---- Whole arrays for a partitioned program ----

static td_status upload_pieces(ctl_job *job, const ctl_tiling *tiling, td_literal whole, const int64_t *devices,
                               td_handle *pieces) {
  if (!td_shape_equal(&whole.shape, &tiling->whole)) {
    return td_invalid("it is %s, not %s", td_shape_brief(&whole.shape).text, td_shape_brief(&tiling->whole).text);
  }
  size_t partitions = job->info->partition_count;
  if (!tiling->is_split) {
    TD_TRY(td_upload(job->session, (uint32_t)devices[0], whole, pieces, NULL));
    for (size_t i = 1; i < partitions; i++) pieces[i] = pieces[0];
    return NULL;
  }
  td_literal *piece = NULL;
  td_status status = td_literal_new(tiling->piece, &piece);
  for (size_t i = 0; i < partitions && !status; i++) {
    ctl_cut_piece(tiling, i, whole, piece->leaves[0]);
    status = td_upload(job->session, (uint32_t)devices[i], *piece, &pieces[i], NULL);
  }
  td_literal_free(piece);
  return status;
}

static td_status cut_source(ctl_job *job, const ctl_tiling *tiling, const ctl_tensor *source, const char *role,
                            const int64_t *devices, td_handle *pieces) {
  if (source->handle) {
    td_literal_free(job->literal);
    TD_TRY(td_download(job->session, source->handle, &job->literal, NULL));
    return td_status_prefix(upload_pieces(job, tiling, *job->literal, devices, pieces), "%s", role);
  }
  ctl_loaded value;
  td_status status = ctl_load(&tiling->whole, &source->name, role, &value);
  if (!status) status = upload_pieces(job, tiling, value.literal, devices, pieces);
  ctl_unload(&value);
  return status;
}

// `sources` has whole arrays for one replica or for each, and gets pieces for each rank in their place.
static td_status cut_sources(ctl_job *job, const ctl_tiling *tilings, size_t needed, ctl_tensors *sources) {
  size_t partitions = job->info->partition_count, ranks = job->devices.count, bytes = 0;
  for (size_t i = 0; i < job->info->parameter_sharding_count; i++)
    bytes += td_shape_device_bytes(&tilings[i].piece) * (tilings[i].is_split ? partitions : 1);
  ctl_show_transfer("uploading", job->session, bytes * (sources->count / needed));
  ctl_tensor *cut = TD_NEW(&job->arena, ctl_tensor, ranks * needed);
  td_handle *pieces = TD_NEW(&job->arena, td_handle, partitions);
  const ctl_tiling *tiling = tilings;
  for (size_t i = 0; i < sources->count; i++, tiling++) {
    size_t array = i % needed, first = i / needed * partitions,
           end = sources->count == needed ? ranks : first + partitions;
    if (!array) tiling = tilings;
    while (tiling->whole.type == TD_TOKEN) tiling++;
    TD_TRY(cut_source(job, tiling, &sources->items[i], td_arena_printf(&job->arena, "array %zu", array),
                      job->devices.items + first, pieces));
    for (size_t rank = first; rank < end; rank++) cut[rank * needed + array].handle = pieces[rank % partitions];
  }
  sources->items = cut;
  sources->count = ranks * needed;
  return NULL;
}

// ---- Files ----

static td_status refuse_count(const ctl_job *job, size_t needed, size_t given, bool takes_whole) {
  size_t ranks = job->devices.count, replicas = job->info->replica_count;
  td_status status = td_invalid("the program takes %zu array%s on each of %zu devices, but %zu %s given", needed,
                                needed == 1 ? "" : "s", ranks, given, given == 1 ? "was" : "were");
  if (!takes_whole)
    return td_status_append(status, "\nGive %zu for all alike, or %zu rank by rank.", needed, ranks * needed);
  status = td_status_append(status, "\nGive %zu whole", needed);
  if (replicas > 1) status = td_status_append(status, ", or %zu replica by replica", replicas * needed);
  return td_status_append(status, ", or %zu pieces rank by rank.", ranks * needed);
}

td_status ctl_upload_files(ctl_job *job) {
  const td_program_info *info = job->info;
  td_shape all = parameter_tuple(info);
  ctl_tensors sources = {0};
  TD_TRY(list_sources(job, &sources));
  size_t needed = ctl_array_count(&all), given = sources.count, ranks = job->devices.count;
  const ctl_tiling *tilings = ctl_read_tilings(&job->arena, &all, info->parameter_sharding_count,
                                               info->parameter_shardings, info->partition_count);
  if (!tilings && info->parameter_sharding_count && given != ranks * needed) {
    return td_invalid(
        "the program has a parameter that is unreduced or manual, which cannot be cut from a whole array"
        "\nGive %zu pieces rank by rank, in the shapes that `tensorctl explain PROGRAM` shows.",
        ranks * needed);
  }
  bool are_whole = tilings && given && (given == needed || given == info->replica_count * needed);
  if (are_whole) TD_TRY(cut_sources(job, tilings, needed, &sources));
  size_t rows = sources.count == needed ? 1 : ranks;
  if (ranks > 1 && sources.count != rows * needed) return refuse_count(job, needed, given, tilings != NULL);
  if (sources.count != rows * needed) {
    return td_invalid(
        "the program takes %zu array%s, %s, but %zu %s%s given\nGive one .npy file for each, in the "
        "order that `tensorctl explain PROGRAM` shows.",
        needed, needed == 1 ? "" : "s", td_shape_brief(&all).text, given, job->published ? "array" : "file",
        given == 1 ? " was" : "s were");
  }
  if (!are_whole) show_upload(job, &sources, rows);
  td_handle *handles = new_arguments(job);
  const ctl_tensor *next = sources.items;
  for (size_t i = 0; i < rows * all.tuple_size; i++) {
    const char *role = td_arena_printf(&job->arena, "parameter %zu", i % all.tuple_size);
    TD_TRY(make_value(job, device_for(job, i), &all.elements[i % all.tuple_size], &next, role, &handles[i]));
  }
  if (rows == 1) TD_TRY(copy_first_row(job, handles));
  return wait_for_arguments(job);
}

// ---- Made-up arguments ----

// SplitMix64.
static uint64_t next_random(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Floats lie in (0, 1] and integers from 0 to 7, so that most functions, indices and trip counts are reasonable.
static void fill_random(const td_shape *shape, void *data, uint64_t *state) {
  bool is_complex = td_type_is(shape->type, TD_CLASS_COMPLEX);
  td_type type = is_complex ? td_type_of(shape->type)->component : shape->type;
  bool is_float = td_type_is(type, TD_CLASS_FLOAT);
  for (int64_t i = 0, count = td_shape_element_count(shape) * (is_complex ? 2 : 1); i < count; i++) {
    uint64_t bits = next_random(state);
    td_store_bits(type, data, i, is_float ? td_float_encode(type, (double)((bits >> 11) + 1) * 0x1p-53) : bits >> 61);
  }
}

static td_status check_room(const ctl_job *job) {
  size_t device_count = 0;
  uint64_t limit = td_list_devices(job->session, &device_count)[job->device].memory_limit;
  td_shape all = parameter_tuple(job->info);
  uint64_t parts[] = {td_shape_total_device_bytes(&all), td_shape_total_device_bytes(&job->info->result),
                      job->info->temp_bytes};
  uint64_t needed = 0;
  for (size_t i = 0; i < TD_COUNT(parts); i++) {
    if (__builtin_add_overflow(needed, parts[i], &needed)) needed = UINT64_MAX;
  }
  if (needed <= limit) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED,
                  "arguments, results and working memory need %" PRIu64 " bytes, but the device allows %" PRIu64,
                  needed, limit);
}

static td_status upload_random(ctl_job *job) {
  TD_TRY(check_room(job));
  show_upload(job, NULL, 1);
  td_handle *handles = new_arguments(job);
  uint64_t state = 0;
  for (size_t i = 0; i < job->info->parameter_count; i++) {
    size_t count = 0;
    const td_shape **leaves = td_list_leaves(&job->arena, &job->info->parameters[i], &count);
    td_literal *value = NULL;
    TD_TRY(td_literal_new(job->info->parameters[i], &value));
    for (size_t leaf = 0; leaf < count; leaf++) fill_random(leaves[leaf], value->leaves[leaf], &state);
    td_status status = td_upload(job->session, job->device, *value, &handles[i], NULL);
    td_literal_free(value);
    TD_TRY(status);
  }
  TD_TRY(copy_first_row(job, handles));
  return wait_for_arguments(job);
}

td_status ctl_upload_files_or_random(ctl_job *job) {
  return job->options->arguments.count ? ctl_upload_files(job) : upload_random(job);
}
