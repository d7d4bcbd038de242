#include "server/arrays/prepared.h"

#include <stdlib.h>
#include <string.h>

// A form that was used this recently does not give way to another, or two models would take turns at being packed.
enum { RECENT_MS = 5000 };

static td_block *weight_of(const td_pins *pins, const td_preparation *preparation, size_t number) {
  return pins->copies[preparation->weights[number]]->block;
}

// The largest weight keeps the form.
static td_block *find_keeper(const td_pins *pins, const td_preparation *preparation) {
  td_block *keeper = weight_of(pins, preparation, 0);
  for (size_t i = 1; i < preparation->weight_count; i++) {
    if (weight_of(pins, preparation, i)->bytes > keeper->bytes) keeper = weight_of(pins, preparation, i);
  }
  return keeper;
}

static bool has_recipe(const td_copy *copy, const td_place *place, const td_preparation *preparation) {
  return copy->device == place->device && copy->form->bytes == preparation->bytes &&
         copy->form->weight_count == preparation->weight_count &&
         memcmp(copy->form->recipe, preparation->recipe, TD_RECIPE_BYTES) == 0;
}

static bool is_current(const td_form *form, const td_pins *pins, const td_preparation *preparation) {
  for (size_t i = 0; i < form->weight_count; i++) {
    if (form->editions[i] != weight_of(pins, preparation, i)->edition) return false;
  }
  return true;
}

// One that was made with other weights, and is not in use, goes.
static td_copy *find_form(const td_pins *pins, const td_place *place, const td_preparation *preparation) {
  for (td_copy *copy = find_keeper(pins, preparation)->prepared, *next; copy; copy = next) {
    next = copy->next_of_block;
    if (!has_recipe(copy, place, preparation)) continue;
    if (is_current(copy->form, pins, preparation)) return copy;
    if (!copy->occupant.pins) td_copy_drop(copy);
  }
  return NULL;
}

// Only other forms are dropped for one.
static void make_room(const td_place *place, uint64_t bytes) {
  uint64_t now = uv_now(place->arrays->loop);
  td_memory *account = place->memory;
  for (td_occupant *idle = account->whole->idle_occupants, *next;
       idle && now - idle->used_ms >= RECENT_MS && !td_memory_has_room(account, bytes); idle = next) {
    next = idle->next;
    if (!idle->is_image && idle->account == account && ((td_copy *)idle)->form) td_copy_drop((td_copy *)idle);
  }
}

// NULL if there is no memory.
static td_copy *add_form(const td_pins *pins, const td_place *place, const td_preparation *preparation) {
  td_form *form = malloc(sizeof *form + preparation->weight_count * sizeof *form->editions);
  if (!form) return NULL;
  *form = (td_form){.bytes = preparation->bytes, .weight_count = preparation->weight_count};
  memcpy(form->recipe, preparation->recipe, TD_RECIPE_BYTES);
  for (size_t i = 0; i < form->weight_count; i++) form->editions[i] = weight_of(pins, preparation, i)->edition;
  td_copy *copy = NULL;
  td_status_free(td_copy_create_prepared(find_keeper(pins, preparation), form, place, &copy));
  return copy;
}

static void pin_at(td_pins *pins, size_t position, td_copy *copy) {
  pins->copies[position] = td_copy_pin(copy);
  pins->buffers[position] = copy ? copy->buffer : NULL;
}

void td_prepared_pin(td_pins *pins, const td_place *place, const td_program *program, uint64_t spared_bytes) {
  size_t first = pins->count - 2 * program->preparation_count;
  uint64_t missing_bytes = 0;
  for (size_t i = 0; i < program->preparation_count; i++) {
    td_copy *found = find_form(pins, place, &program->preparations[i]);
    if (found && !found->is_arriving) pin_at(pins, first + 2 * i, found);
    if (!found) missing_bytes = td_saturating_add(missing_bytes, td_copy_cost(program->preparations[i].bytes));
  }
  if (!missing_bytes || place->memory->whole->claims) return;
  make_room(place, td_saturating_add(missing_bytes, spared_bytes));
  for (size_t i = 0; i < program->preparation_count; i++) {
    const td_preparation *preparation = &program->preparations[i];
    bool fits = td_memory_has_room(place->memory, td_saturating_add(td_copy_cost(preparation->bytes), spared_bytes));
    if (fits && !find_form(pins, place, preparation))
      pin_at(pins, first + 2 * i + 1, add_form(pins, place, preparation));
  }
}

void td_prepared_settle(const td_pins *pins, const td_program *program, bool has_succeeded) {
  for (size_t i = 0; i < program->preparation_count; i++) {
    td_copy *filled = pins->copies[pins->count - 1 - 2 * i];
    if (filled && has_succeeded) filled->is_arriving = false;
    if (filled && !has_succeeded) td_copy_drop(filled);
  }
}
