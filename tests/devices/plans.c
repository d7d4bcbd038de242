#include "tests/devices/plans.h"

#include <stdio.h>
#include <sys/stat.h>

#include "core/base/message.h"

td_arena plan_arena;

#define NEW_MESSAGE(name) td_message_new(&plan_arena, &td__##name##__descriptor)
// To a repeated field.
#define APPEND(message, field, item)                                                                                \
  do {                                                                                                              \
    (message)->field =                                                                                              \
        (__typeof__((message)->field))td_arena_reserve(&plan_arena, (void *)(message)->field, (message)->n_##field, \
                                                       &(size_t){(message)->n_##field}, 1, sizeof(item));           \
    (message)->field[(message)->n_##field++] = item;                                                                \
  } while (0)

static ProtobufCBinaryData read_object(int variant) {
  FILE *file = fopen(td_arena_printf(&plan_arena, "%s/kernels%d.o", OBJECT_FOLDER, variant), "re");
  ck_assert_ptr_nonnull(file);
  struct stat about;
  ck_assert_int_eq(fstat(fileno(file), &about), 0);
  ProtobufCBinaryData object = {(size_t)about.st_size, TD_NEW(&plan_arena, uint8_t, (size_t)about.st_size)};
  ck_assert_uint_eq(fread(object.data, 1, object.len, file), object.len);
  fclose(file);
  return object;
}

Td__Executable *new_executable(int variant, int64_t words) {
  Td__Executable *executable = NEW_MESSAGE(executable);
  Td__Signature *signature = executable->signature = NEW_MESSAGE(signature);
  signature->result = td_shape_to_proto(&plan_arena, &TD_SHAPE(TD_S32, words));
  APPEND(signature, parameters, signature->result);
  signature->temp_bytes = 64;
  executable->code_case = TD__EXECUTABLE__CODE_PLAN;
  executable->plan = NEW_MESSAGE(plan);
  APPEND(executable->plan, objects, read_object(variant));
  return executable;
}

uint32_t add_kernel(Td__Executable *executable, const char *symbol, uint64_t tile_count, double tile_cost) {
  Td__Kernel *kernel = NEW_MESSAGE(kernel);
  kernel->symbol = (char *)symbol;
  kernel->tile_count = tile_count;
  kernel->tile_cost = tile_cost;
  kernel->scratch_bytes = 4;
  APPEND(executable->plan, kernels, kernel);
  return (uint32_t)executable->plan->n_kernels - 1;
}

uint32_t add_constant(Td__Executable *executable, const void *data, size_t bytes) {
  ProtobufCBinaryData constant = {bytes, TD_COPY(&plan_arena, uint8_t, data, bytes)};
  APPEND(executable->plan, constants, constant);
  return (uint32_t)executable->plan->n_constants - 1;
}

uint32_t add_feed(Td__Executable *executable, const td_shape *shape, bool to_device) {
  Td__Signature__Feed *feed = NEW_MESSAGE(signature__feed);
  feed->shape = td_shape_to_proto(&plan_arena, shape);
  feed->to_device = to_device;
  APPEND(executable->signature, feeds, feed);
  return (uint32_t)executable->signature->n_feeds - 1;
}

uint32_t add_preparation(Td__Executable *executable) {
  Td__Preparation *preparation = NEW_MESSAGE(preparation);
  preparation->recipe = (ProtobufCBinaryData){16, TD_NEW(&plan_arena, uint8_t, 16)};
  APPEND(preparation, weights, UINT32_C(0));
  APPEND(executable->plan, preparations, preparation);
  return (uint32_t)executable->plan->n_preparations - 1;
}

Td__Step *add_step(Td__Executable *executable, Td__Step__Kind kind, uint32_t kernel_or_feed) {
  Td__Step *step = NEW_MESSAGE(step);
  step->kind = kind;
  step->kernel = step->feed = kernel_or_feed;
  APPEND(executable->plan, steps, step);
  return step;
}

void add_slice(Td__Step *step, Td__Slice__Space space, uint32_t index, uint64_t offset, uint64_t bytes) {
  Td__Slice *slice = NEW_MESSAGE(slice);
  slice->space = space;
  slice->index = index;
  slice->offset = offset;
  slice->bytes = bytes;
  APPEND(step, slices, slice);
}

void set_targets(Td__Step *step, td_ints targets) {
  for (size_t i = 0; i < targets.count; i++) APPEND(step, targets, (uint32_t)targets.items[i]);
}
