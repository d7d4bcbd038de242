#include "client/pjrt/extensions.h"

#include <stdio.h>
#include <string.h>

#include "client/pjrt/buffer.h"
#include "client/pjrt/calls.h"
#include "client/pjrt/cross_host.h"
#include "client/pjrt/error.h"
#include "client/pjrt/executable.h"
#include "client/pjrt/types.h"
#include "core/base/limits.h"
#include "core/base/nibbles.h"

// Only the addresses count: twice the rank, plus one if the array is packed.
static const char layouts[2 * (TD_MAX_RANK + 1)];

const void *pjrt_layout_of(const td_shape *array) {
  return &layouts[2 * array->rank + td_type_is_packed(array->type)];
}

static pjrt_error *destroy(void *context) {
  (void)context;
  return NULL;
}

// As HLO text spells it: {2,1,0}, or {1,0:E(4)} if packed. XLA aborts if this fails, so it allocates nothing; XLA
// copies the text at once.
static pjrt_error *serialize(void *context) {
  static _Thread_local char text[3 * (size_t)TD_MAX_RANK + sizeof "{:E(4)}"];
  pjrt_owned_args *args = context;
  size_t number = (size_t)((const char *)args->self - layouts);
  char *end = text;
  *end++ = '{';
  for (size_t i = number / 2; i-- > 0;) end += sprintf(end, i ? "%zu," : "%zu", i);
  end = stpcpy(end, number % 2 ? ":E(4)}" : "}");
  args->out = (pjrt_list){text, (size_t)(end - text)};
  args->owner = pjrt_no_owner();
  return NULL;
}

static pjrt_error *default_layout(void *context) {
  pjrt_default_layout_args *args = context;
  if (args->dims.count > TD_MAX_RANK) {
    return pjrt_error_from(td_invalid("an array has at most %d dimensions, not %zu", TD_MAX_RANK, args->dims.count));
  }
  args->out = pjrt_layout_of(&(td_shape){pjrt_type_from(args->type), args->dims.count});
  return NULL;
}

static pjrt_error *buffer_layout(void *context) {
  pjrt_pointer_args *args = context;
  args->out = (void *)pjrt_layout_of(&((pjrt_buffer *)args->self)->shape);
  return NULL;
}

static pjrt_error *result_layouts(void *context) {
  pjrt_counted_args *args = context;
  const pjrt_executable *executable = args->self;
  args->count = executable->result_count;
  args->items = executable->result_layouts;
  return NULL;
}

static pjrt_error *parameter_layouts(void *context) {
  pjrt_counted_args *args = context;
  const pjrt_executable *executable = args->self;
  args->count = executable->info->parameter_count;
  args->items = executable->parameter_layouts;
  return NULL;
}

static pjrt_error *list_shardings(const pjrt_shardings *shardings, pjrt_rows_args *args) {
  args->count = shardings->count;
  args->items = shardings->bytes;
  args->lengths = shardings->sizes;
  return NULL;
}

static pjrt_error *parameter_shardings(void *context) {
  pjrt_rows_args *args = context;
  return list_shardings(&((pjrt_executable *)args->self)->parameter_shardings, args);
}

static pjrt_error *result_shardings(void *context) {
  pjrt_rows_args *args = context;
  return list_shardings(&((pjrt_executable *)args->self)->result_shardings, args);
}

static pjrt_error *refuse_descriptors(void *context) {
  (void)context;
  return pjrt_error_from(td_error(TD_UNIMPLEMENTED, "tensord copies between processes only by keys"));
}

static const pjrt_extension cross_host = {
    offsetof(pjrt_extension, slots[4]),
    PJRT_CROSS_HOST_EXTENSION,
    NULL,
    {refuse_descriptors, refuse_descriptors, pjrt_receive_buffers, pjrt_send_buffers}};

static const pjrt_extension shardings = {
    offsetof(pjrt_extension, slots[2]), PJRT_SHARDINGS_EXTENSION, &cross_host, {parameter_shardings, result_shardings}};

const pjrt_extension pjrt_extensions = {
    sizeof pjrt_extensions,
    PJRT_LAYOUTS_EXTENSION,
    &shardings,
    {destroy, serialize, default_layout, buffer_layout, default_layout, result_layouts, parameter_layouts}};
