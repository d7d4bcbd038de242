#include "tests/support/networks.h"

#include <inttypes.h>

#define DIMS(lhs, rhs) ", lhs_contracting_dims={" #lhs "}, rhs_contracting_dims={" #rhs "}\n"

typedef struct writer {
  td_arena *arena;
  td_text text;
  const char *narrow, *wide, *weights;  // Shapes.
} writer;

#define WRITE(w, ...) td_text_printf((w)->arena, &(w)->text, __VA_ARGS__)

// From `input`, the values whose names end in `tag`: h, its sign s, and the activation v.
static void write_activation(writer *w, int layer, const char *input, const char *tag) {
  WRITE(w, "h%s = %s dot(%s, a%d)" DIMS(1, 0), tag, w->wide, input, layer);
  WRITE(w, "s%s = %s sign(h%s)\n", tag, w->wide, tag);
  WRITE(w, "m%s = %s multiply(h%s, s%s)\n", tag, w->wide, tag, tag);
  WRITE(w, "v%s = %s maximum(m%s, s%s)\n", tag, w->wide, tag, tag);
}

static void write_backward(writer *w, int i, bool has_checkpoint, const char *tag) {
  const char *later = td_arena_printf(w->arena, "g%d", i + 1);
  if (has_checkpoint) {
    WRITE(w, "t%d = (%s, %s) tuple(x%d, %s)\n", i, w->narrow, w->narrow, i, later);
    WRITE(w, "o%d = (%s, %s) opt-barrier(t%d)\n", i, w->narrow, w->narrow, i);
    WRITE(w, "y%d = %s get-tuple-element(o%d), index=0\n", i, w->narrow, i);
    WRITE(w, "k%d = %s get-tuple-element(o%d), index=1\n", i, w->narrow, i);
    write_activation(w, i, td_arena_printf(w->arena, "y%d", i), tag);
    later = td_arena_printf(w->arena, "k%d", i);
  }
  WRITE(w, "d%d = %s dot(%s, b%d)" DIMS(1, 0), i, w->wide, later, i);
  WRITE(w, "e%d = %s multiply(d%d, s%s)\n f%d = %s minimum(e%d, m%s)\n", i, w->wide, i, tag, i, w->wide, i, tag);
  WRITE(w, "c%d = %s minimum(f%d, h%s)\n", i, w->wide, i, tag);
  WRITE(w, "u%d = %s dot(c%d, a%d)" DIMS(1, 1) "g%d = %s sign(u%d)\n", i, w->narrow, i, i, i, w->narrow, i);
}

const char *td_write_gradient(td_arena *arena, td_network n) {
  writer w = {arena, .narrow = td_arena_printf(arena, "f32[%" PRId64 ",%" PRId64 "]", n.rows, n.width),
              .wide = td_arena_printf(arena, "f32[%" PRId64 ",%" PRId64 "]", n.rows, n.hidden),
              .weights = td_arena_printf(arena, "f32[%" PRId64 ",%" PRId64 "]", n.width, n.hidden)};
  const char **tags = TD_NEW(arena, const char *, (size_t)n.layers);
  WRITE(&w, "x0 = %s parameter(0)\n", w.narrow);
  for (int i = 0; i < n.layers; i++) {
    WRITE(&w, "a%d = %s parameter(%d)\n b%d = %s parameter(%d)\n", i, w.weights, 2 * i + 1, i, w.weights, 2 * i + 2);
    write_activation(&w, i, td_arena_printf(arena, "x%d", i), td_arena_printf(arena, "%d", i));
    WRITE(&w, "p%d = %s dot(v%d, b%d)" DIMS(1, 1) "x%d = %s sign(p%d)\n", i, w.narrow, i, i, i + 1, w.narrow, i);
    tags[i] = td_arena_printf(arena, n.has_checkpoints ? "%d.again" : "%d", i);
  }
  WRITE(&w, "g%d = %s negate(x%d)\n", n.layers, w.narrow, n.layers);
  for (int i = n.layers; i--;) write_backward(&w, i, n.has_checkpoints, tags[i]);
  for (int i = 0; i < n.layers; i++) {
    WRITE(&w, "da%d = %s dot(x%d, c%d)" DIMS(0, 0), i, w.weights, i, i);
    WRITE(&w, "db%d = %s dot(g%d, v%s)" DIMS(0, 0), i, w.weights, i + 1, tags[i]);
  }
  if (n.has_updates) WRITE(&w, "half = f32[] constant(0.5)\n rate = %s broadcast(half), dimensions={}\n", w.weights);
  for (int i = 0; n.has_updates && i < 2 * n.layers; i++) {
    const char *name = td_arena_printf(arena, "%c%d", "ab"[i % 2], i / 2);
    WRITE(&w, "r%s = %s multiply(d%s, rate)\n n%s = %s subtract(%s, r%s)\n", name, w.weights, name, name, w.weights,
          name, name);
  }
  char result = n.has_updates ? 'n' : 'd';
  if (n.is_flattened) WRITE(&w, "r = f32[%" PRId64 ",%" PRId64 "] concatenate(", 2 * n.width * n.layers, n.hidden);
  for (int i = 0; !n.is_flattened && i < n.layers; i++)
    WRITE(&w, "%s%s, %s%s", i ? ", " : "r = (", w.weights, w.weights, i + 1 < n.layers ? "" : ") tuple(");
  for (int i = 0; i < n.layers; i++) WRITE(&w, "%s%ca%d, %cb%d", i ? ", " : "", result, i, result, i);
  WRITE(&w, ")%s", n.is_flattened ? ", dimensions={0}" : "");
  return w.text.items;
}
