#include "core/formats/manual.h"

#include "core/hlo/custom_calls.h"
#include "core/verify/verify.h"

static td_status annotate(td_replacer r, td_custom_option kind, const td_sharding *sharding, td_instruction **x) {
  td_arena *arena = td_replacer_arena(r);
  TD_REQUIRE((*x)->shape->type != TD_TUPLE, "a tuple cannot have a sharding of its own");
  TD_TRY(td_sharding_check(sharding, (*x)->shape));
  td_attributes attributes = {.custom_call_target = td_custom_target(TD_CUSTOM_ANNOTATION, kind)};
  *x = td_replacer_emit(r, TD_OP_CUSTOM_CALL, (*x)->shape, &attributes, 1, x);
  (*x)->shardings = TD_COPY(arena, td_sharding, sharding, 1);
  return td_infer_shape(arena, *x, &(*x)->shape);
}

td_status td_constrain(td_replacer r, const td_sharding *sharding, td_instruction **x) {
  return annotate(r, TD_CONSTRAINS, sharding, x);
}

static td_axes free_axes(td_arena *arena, const td_sharding *inside, td_axes axes) {
  TD_VECTOR(td_axis) left = {0};
  for (size_t i = 0; i < axes.count; i++) {
    if (!td_sharding_is_manual(inside, axes.items[i])) TD_PUSH(arena, &left, axes.items[i]);
  }
  return (td_axes){left.count, left.items};
}

static td_status find_inside(td_arena *arena, const td_sharding *outside, td_axes manual, td_sharding *inside) {
  TD_TRY(td_sharding_check(outside, NULL));
  TD_TRY(td_sharding_check(&(td_sharding){.mesh = outside->mesh, .manual = manual}, NULL));
  *inside = *outside;
  inside->manual = manual;
  td_axes *dims = TD_NEW(arena, td_axes, outside->rank);
  for (size_t d = 0; d < outside->rank; d++) dims[d] = free_axes(arena, inside, outside->dims[d]);
  inside->dims = dims;
  inside->replicated = free_axes(arena, inside, outside->replicated);
  inside->unreduced = free_axes(arena, inside, outside->unreduced);
  return NULL;
}

td_status td_enter_manual(td_replacer r, const td_sharding *outside, td_axes manual, td_instruction **x) {
  if ((*x)->shape->type == TD_TOKEN) return NULL;
  td_sharding inside;
  TD_TRY(find_inside(td_replacer_arena(r), outside, manual, &inside));
  TD_TRY(td_constrain(r, outside, x));
  return annotate(r, TD_ENTERS_MANUAL, &inside, x);
}

td_status td_leave_manual(td_replacer r, const td_sharding *outside, td_axes manual, td_instruction **x) {
  if ((*x)->shape->type == TD_TOKEN) return NULL;
  td_sharding inside;
  TD_TRY(find_inside(td_replacer_arena(r), outside, manual, &inside));
  TD_TRY(td_constrain(r, &inside, x));
  return annotate(r, TD_LEAVES_MANUAL, outside, x);
}

const td_sharding *td_manual_call_shardings(td_arena *arena, td_mesh mesh, td_axes manual, const td_shape *result) {
  return td_repeat_sharding(arena, &(td_sharding){.mesh = mesh, .open = UINT64_MAX, .manual = manual}, result);
}
