// A kernel puts two tiles in shared memory: 16 rows that are one mma deep, and 8 columns that are two deep. It loads
// each with one ldmatrix, and adds the products of the rows with both halves of the columns. Its output is the two
// fragments and the sums, so a layout that both instructions get wrong in the same way shows too.
#include "devices/cuda/worker/probes/products.h"

#include <assert.h>
#include <string.h>

#include "core/base/types.h"

enum { ROWS, COLUMNS };
enum { LINE_BYTES = 16, DEPTH_BYTES = 32, TILE_BYTES = 1024 };
// A lane's input is its part of the tiles and then its two addresses. Its output is three fragments.
enum { TILE_WORDS = 2 * TILE_BYTES / TD_PROBE_LANES / 4, FRAGMENT_WORDS = 4, FIRST_SUM = 2 * FRAGMENT_WORDS };

static_assert(TD_PROBE_WORDS % 4 == 0, "cp.async needs each lane's input aligned");

typedef struct product {
  const char *name, *mma;
  td_cuda_probe probe;
  td_type type;
  bool is_transposed;
} product;

static const product products[] = {
    {"f16", "m16n8k16.row.col.f32.f16.f16.f32", TD_PROBE_F16, TD_F16},
    {"f16_transposed", "m16n8k16.row.col.f32.f16.f16.f32", TD_PROBE_F16, TD_F16, true},
    {"bf16", "m16n8k16.row.col.f32.bf16.bf16.f32", TD_PROBE_BF16, TD_BF16},
    {"bf16_transposed", "m16n8k16.row.col.f32.bf16.bf16.f32", TD_PROBE_BF16, TD_BF16, true},
    {"tf32", "m16n8k8.row.col.f32.tf32.tf32.f32", TD_PROBE_TF32, TD_F32},
    {"s8", "m16n8k32.row.col.s32.s8.s8.s32", TD_PROBE_S8, TD_S8},
};

// ---- The kernels ----

static void write_product(td_arena *arena, td_text *ptx, const product *p) {
  td_probe_begin_kernel(arena, ptx, p->name);
  td_text_printf(arena, ptx,
                 "  .shared .align 16 .b8 tiles[%d];\n"
                 "  .reg .b64 %%tiles, %%at;\n"
                 "  mov.u64 %%tiles, tiles;\n"
                 "  mul.wide.u32 %%at, %%lane, %d;\n"
                 "  add.s64 %%at, %%at, %%tiles;\n",
                 2 * TILE_BYTES, 4 * TILE_WORDS);
  for (int i = 0; p->type == TD_F32 && i < TILE_WORDS; i++)
    td_text_printf(arena, ptx, "  cvt.rna.tf32.f32 %%i%d, %%i%d;\n  st.shared.u32 [%%at+%d], %%i%d;\n", i, i, 4 * i, i);
  for (int byte = 0; p->type != TD_F32 && byte < 4 * TILE_WORDS; byte += LINE_BYTES)
    td_text_printf(arena, ptx, "  cp.async.cg.shared.global [%%at+%d], [%%data+%d], 16, 16;\n", byte, byte);
  td_text_printf(arena, ptx, "  cp.async.wait_all;\n  bar.sync 0;\n");
  for (int tile = ROWS; tile <= COLUMNS; tile++) {
    td_text_printf(arena, ptx,
                   "  cvt.u64.u32 %%at, %%i%d;\n"
                   "  add.s64 %%at, %%at, %%tiles;\n"
                   "  ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 {%s}, [%%at];\n",
                   TILE_WORDS + tile, p->is_transposed ? ".trans" : "",
                   tile == ROWS ? "%o0, %o1, %o2, %o3" : "%o4, %o5, %o6, %o7");
  }
  for (int half = 0; half < 2; half++) {
    td_text_printf(arena, ptx,
                   "  mma.sync.aligned.%s {%%o8, %%o9, %%o10, %%o11}, {%%o0, %%o1, %%o2, %%o3}, {%s},\n"
                   "      {%%o8, %%o9, %%o10, %%o11};\n",
                   p->mma, half ? "%o6, %o7" : "%o4, %o5");
  }
  td_probe_end_kernel(arena, ptx);
}

void td_probe_write_products(td_arena *arena, td_text *ptx) {
  for (size_t i = 0; i < TD_COUNT(products); i++) write_product(arena, ptx, &products[i]);
}

// ---- The input ----

static size_t point_count(size_t tile) {
  return tile == ROWS ? 16 : 8;
}

static size_t step_count(const product *p, size_t tile) {
  return (tile == ROWS ? 1 : 2) * DEPTH_BYTES / td_type_size(p->type);
}

static uint32_t code_of(td_type type, double value) {
  return td_type_is(type, TD_CLASS_FLOAT) ? (uint32_t)td_float_encode(type, value) : (uint32_t)(int32_t)value;
}

static size_t offset_of(const product *p, size_t tile, size_t point, size_t step) {
  size_t size = td_type_size(p->type);
  size_t pitch = ((p->is_transposed ? point_count(tile) : step_count(p, tile)) * size) | LINE_BYTES;
  return tile * TILE_BYTES + (p->is_transposed ? step * pitch + point * size : point * pitch + step * size);
}

// Lane 8i + k names line k of square i.
static uint32_t address_of(const product *p, size_t tile, size_t lane) {
  size_t square = lane / 8, line = lane % 8;
  size_t point = tile == ROWS ? 8 * (square % 2) : 0;
  size_t step = (tile == ROWS ? square / 2 : square) * LINE_BYTES / td_type_size(p->type);
  return (uint32_t)(p->is_transposed ? offset_of(p, tile, point, step + line) : offset_of(p, tile, point + line, step));
}

static void fill_input(const product *p, td_probe_data *data) {
  uint32_t tiles[TD_PROBE_LANES][TILE_WORDS] = {0};
  // Only rounding to the nearest TF32 makes these whole again.
  double scale = p->type == TD_F32 ? 1 - 0x1p-13 : 1;
  for (size_t tile = ROWS; tile <= COLUMNS; tile++) {
    for (size_t i = 0; i < point_count(tile) * step_count(p, tile); i++) {
      size_t point = i % point_count(tile), step = i / point_count(tile);
      td_store_bits(p->type, (char *)tiles + offset_of(p, tile, point, step), 0,
                    code_of(p->type, scale * td_probe_number(tile, point, step)));
    }
  }
  for (size_t lane = 0; lane < TD_PROBE_LANES; lane++) {
    memcpy(data->words[lane], tiles[lane], sizeof tiles[lane]);
    for (size_t tile = ROWS; tile <= COLUMNS; tile++) data->words[lane][TILE_WORDS + tile] = address_of(p, tile, lane);
  }
}

// ---- The answer ----

static uint32_t word_at(const product *p, size_t tile, size_t point, size_t byte) {
  uint32_t word = 0;
  size_t size = td_type_size(p->type);
  for (size_t i = 0; i < sizeof word / size; i++)
    td_store_bits(p->type, &word, (int64_t)i, code_of(p->type, td_probe_number(tile, point, byte / size + i)));
  return word;
}

static uint32_t sum_at(const product *p, size_t row, size_t column) {
  int sum = 0;
  for (size_t step = 0; step < step_count(p, COLUMNS); step++)
    sum += td_probe_number(ROWS, row, step % step_count(p, ROWS)) * td_probe_number(COLUMNS, column, step);
  return code_of(p->type == TD_S8 ? TD_S32 : TD_F32, sum);
}

static td_status check_lane(const product *p, size_t lane, const uint32_t *got) {
  const char *load = p->is_transposed ? "ldmatrix.trans" : p->type == TD_F32 ? "ldmatrix after cvt" : "ldmatrix";
  size_t group = lane / 4, member = lane % 4;
  for (size_t i = 0; i < FRAGMENT_WORDS; i++) {
    TD_TRY(td_probe_expect(load, lane, got[i], word_at(p, ROWS, group + i % 2 * 8, 4 * member + i / 2 * LINE_BYTES)));
    TD_TRY(
        td_probe_expect(load, lane, got[FRAGMENT_WORDS + i], word_at(p, COLUMNS, group, 4 * member + i * LINE_BYTES)));
  }
  for (size_t i = 0; i < FRAGMENT_WORDS; i++)
    TD_TRY(td_probe_expect("mma", lane, got[FIRST_SUM + i], sum_at(p, group + i / 2 * 8, 2 * member + i % 2)));
  return NULL;
}

td_status td_probe_check_products(td_gpu_module *module, td_cuda_probe probe) {
  for (const product *p = products; p < products + TD_COUNT(products); p++) {
    if (p->probe != probe) continue;
    td_probe_data data = {0};
    fill_input(p, &data);
    TD_TRY(td_probe_run(module, p->name, &data));
    for (size_t lane = 0; lane < TD_PROBE_LANES; lane++) TD_TRY(check_lane(p, lane, data.words[lane]));
  }
  return NULL;
}
