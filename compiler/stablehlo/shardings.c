#include "compiler/stablehlo/shardings.h"

#include "core/base/message.h"
#include "core/formats/sharding_proto.h"
#include "core/formats/sharding_text.h"

// ---- Shardy's ----

static td_axes read_axes(shlo_importer *im, const shlo_mesh *mesh, mlir_cursor *c) {
  return shlo_axes_of(im, mesh, mlir_read_attributes(c));
}

// A dimension's priority only orders the spreading of shardings, and is not read.
static void read_dimensions(shlo_importer *im, mlir_entries given, shlo_sharding *made) {
  MLIR_REQUIRE(&im->file, given.count <= TD_MAX_RANK, "a sharding has more than %d dimensions", TD_MAX_RANK);
  td_axes *dims = TD_NEW(im->file.arena, td_axes, given.count);
  for (size_t d = 0; d < given.count; d++) {
    mlir_cursor c = mlir_sdy_payload(given.items[d], SDY_DIMENSION);
    dims[d] = read_axes(im, made->mesh, &c);
    if (!mlir_byte(&c)) made->sharding.open |= UINT64_C(1) << d;
  }
  made->sharding.rank = given.count;
  made->sharding.dims = dims;
}

const shlo_sharding *shlo_sharding_of(shlo_importer *im, mlir_entry *attribute) {
  bool names_op = mlir_is_sdy(attribute, SDY_SHARDING_WITH_REDUCTION);
  bool has_unreduced = names_op || mlir_is_sdy(attribute, SDY_UNREDUCED_SHARDING);
  mlir_cursor c = mlir_sdy_payload(attribute, names_op        ? SDY_SHARDING_WITH_REDUCTION
                                              : has_unreduced ? SDY_UNREDUCED_SHARDING
                                                              : SDY_SHARDING);
  if (attribute->decoded) return attribute->decoded;
  im->has_shardings = true;
  shlo_sharding made = {.mesh = shlo_mesh_of(im, mlir_read_attribute(&c))};
  td_sharding *sharding = &made.sharding;
  sharding->mesh = made.mesh->grid;
  read_dimensions(im, mlir_read_attributes(&c), &made);
  sharding->replicated = read_axes(im, made.mesh, &c);
  if (has_unreduced) sharding->unreduced = read_axes(im, made.mesh, &c);
  uint64_t op = names_op ? (uint64_t)mlir_signed_varint(&c) : TD_PENDING_SUM;  // Shardy numbers them as we do.
  MLIR_SUPPORT(c.file, op <= TD_PENDING_MIN, "a sharding has the unknown reduction %" PRIu64, op);
  sharding->pending = (td_pending_op)op;
  if (made.mesh->only_device >= 0) *sharding = (td_sharding){TD_ON_ONE_DEVICE, made.mesh->only_device};
  mlir_try(c.file, td_sharding_check(sharding, NULL));
  return attribute->decoded = TD_COPY(im->file.arena, shlo_sharding, &made, 1);
}

static bool is_list(const mlir_entry *attribute) {
  return mlir_is_sdy(attribute, SDY_SHARDINGS) || mlir_is_sdy(attribute, SDY_UNREDUCED_SHARDINGS);
}

static mlir_entries read_list(const mlir_entry *attribute) {
  mlir_cursor c =
      mlir_sdy_payload(attribute, mlir_is_sdy(attribute, SDY_SHARDINGS) ? SDY_SHARDINGS : SDY_UNREDUCED_SHARDINGS);
  return mlir_read_attributes(&c);
}

mlir_entries shlo_sharding_list(const mlir_entry *attribute, size_t count) {
  mlir_entries list = read_list(attribute);
  MLIR_REQUIRE(attribute->file, list.count == count, "it has %zu shardings for %zu values", list.count, count);
  return list;
}

// ---- XLA's ----

// It is HLO text, or a serialized message.
const Td__OpSharding *shlo_xla_sharding(shlo_importer *im, const mlir_entry *dictionary) {
  const mlir_entry *attribute = im->is_partitioned ? mlir_lookup(dictionary, "mhlo.sharding") : NULL;
  if (!attribute) return NULL;
  im->has_shardings = true;
  td_bytes given = mlir_string_bytes(attribute);
  mlir_charge(&im->file, given.size);
  if (*(const char *)given.data != '{') {
    ProtobufCMessage *message = NULL;
    mlir_try(&im->file, td_message_unpack(im->file.arena, &td__op_sharding__descriptor, given, &message));
    return (Td__OpSharding *)message;
  }
  td_scanner scanner = td_scanner_of(im->file.arena, given);
  const Td__OpSharding *sharding = td_scan_sharding(&scanner);
  if (scanner.error) mlir_fail(&im->file, td_status_prefix(scanner.error, "mhlo.sharding"));
  return sharding;
}

// ---- Either ----

const td_sharding *shlo_stated_sharding(shlo_importer *im, const mlir_entry *dictionary, size_t index,
                                        const td_shape *shape) {
  if (!im->is_partitioned || !dictionary || shape->type == TD_TUPLE) return NULL;
  mlir_entry *attribute = mlir_lookup(dictionary, "sdy.sharding");
  if (attribute && is_list(attribute)) {
    mlir_entries list = read_list(attribute);
    attribute = index < list.count ? list.items[index] : NULL;
  }
  if (attribute) return &shlo_sharding_of(im, attribute)->sharding;
  const Td__OpSharding *proto = shlo_xla_sharding(im, dictionary);
  if (proto && proto->n_tuple_shardings)
    proto = index < proto->n_tuple_shardings ? proto->tuple_shardings[index] : NULL;
  td_sharding *sharding = NULL;
  if (proto) mlir_try(&im->file, td_shardings_from_proto(im->file.arena, proto, shape, &sharding));
  return sharding;
}
