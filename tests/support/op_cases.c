#include "tests/support/op_cases.h"

#include <inttypes.h>
#include <string.h>

#include "core/hlo/ops.h"

#define ON_TWO(name, type, body) name " {\n a = " type "[] parameter(0)\n b = " type "[] parameter(1)\n" body "\n}\n"
static const char callees[] = ON_TWO("sum", "f32", "r = f32[] add(a, b)")                                       //
    ON_TWO("custom", "f32", "s = f32[] sine(a)\n r = f32[] add(s, b)")                                          //
    ON_TWO("less", "f32", "r = pred[] compare(a, b), direction=LT")                                             //
    ON_TWO("by_key", "f32", "r = pred[] compare(a, b), direction=LT, type=TOTALORDER")                          //
    ON_TWO("by_sine", "f32", "s = f32[] sine(a)\n t = f32[] sine(b)\n r = pred[] compare(s, t), direction=LT")  //
    "step {\n a = f32[$R] parameter(0)\n b = f32[$R] parameter(1)\n c = f32[$R] add(a, b)\n"
    " r = (f32[$R], f32[$R]) tuple(c, c)\n}\n"
    "turn {\n a = f32[$S] parameter(0)\n r = f32[$S] reverse(a), dimensions={1}\n}\n"
    "always {\n a = f32[$S] parameter(0)\n r = pred[] constant(true)\n}\n";

#define X "x = f32[$S] parameter(0)\n z = f32[] constant(0)\n"
#define INDICES X "i = s32[$S,2] parameter(1)\n"
#define FEATURES X "v = f32[$C] parameter(1)\n"
#define TOKEN "t = token[] after-all()\n"
#define PRODUCT(type)                                                               \
  "a = " type "[$Q,$Q] parameter(0)\n b = " type "[$Q,$Q] parameter(1)\n r = " type \
  "[$Q,$Q] "                                                                        \
  "dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
#define SQUARE "x = f32[$Q,$Q] parameter(0)\n"

// $R and $C are the rows and columns, $S is both, $N their product and $Q its root. $r and $c are one less. The root
// of each names it.
static const char *const bodies[] = {
    X "r = pred[$S] compare(x, x), direction=LT",
    X "r = pred[$S] is-finite(x)",
    X "r = f8e4m3fn[$S] convert(x)",
    X "r = f32[$S] reduce-precision(x), exponent_bits=5, mantissa_bits=3",
    X "c = c64[$S] complex(x, x)\n a = f32[$S] real(c)\n b = f32[$S] imag(c)\n r = f32[$S] atan2(a, b)",
    X "p = pred[$S] parameter(1)\n y = f32[$S] negate(x)\n r = f32[$S] select(p, x, y)",
    "a = f64[$S] parameter(0)\n h = f64[] constant(1e-300)\n b = f64[$S] broadcast(h), dimensions={}\n"
    "c = f64[$S] divide(a, b)\n r = f64[$S] remainder(c, b)",
    "a = c64[$S] parameter(0)\n r = c64[$S] power(a, a)",
    "p = u32[] partition-id()\n q = u32[] replica-id()\n s = u32[] add(p, q)\n r = u32[$S] broadcast(s), dimensions={}",
    "r = f32[$S] iota(), iota_dimension=1",
    X "r = f32[$C,$R]{0,1} bitcast(x)",
    X "r = u8[$S,4] bitcast-convert(x)",
    X "a = f32[1,$S] reshape(x)\n r = f32[2,$S] concatenate(a, a), dimensions={0}",
    X
    "i = s32[] parameter(1)\n a = f32[$R,$c] dynamic-slice(x, i, i), dynamic_slice_sizes={$R,$c}\n"
    "r = f32[$S] dynamic-update-slice(x, a, i, i)",
    X "a = f32[$R,$c] slice(x), slice={[0:$R], [1:$C]}\n r = f32[$S] pad(a, z), padding=0_0x0_1",
    X "r = f32[$C,$R] transpose(x), dimensions={1,0}",
    INDICES
    "r = f32[$S] gather(x, i), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0,1}, "
    "index_vector_dim=2, slice_sizes={1,1}",
    INDICES
    "r = f32[$S] scatter(x, i, x), update_window_dims={}, inserted_window_dims={0,1}, "
    "scatter_dims_to_operand_dims={0,1}, index_vector_dim=2, to_apply=custom",
    X "r = f32[$S] sort(x), dimensions={1}, to_apply=by_key",
    X "r = f32[$S] sort(x), dimensions={0}, to_apply=by_key",
    X "r = f32[$S] sort(x), dimensions={1}, to_apply=less",
    X "r = f32[$S] sort(x), dimensions={0}, to_apply=by_sine",
    X "r = (f32[$R,2], s32[$R,2]) topk(x), k=2, largest=true",
    X "r = (f32[$R,$c], s32[$R,$c]) topk(x), k=$c, largest=true",
    FEATURES "r = (f32[$S], f32[$C], f32[$C]) batch-norm-training(x, v, v), epsilon=0.001, feature_index=1",
    FEATURES "r = f32[$S] batch-norm-inference(x, v, v, v, v), epsilon=0.001, feature_index=1",
    FEATURES "r = (f32[$S], f32[$C], f32[$C]) batch-norm-grad(x, v, v, v, x), epsilon=0.001, feature_index=1",
    X "r = f32[$R] reduce(x, z), dimensions={1}, to_apply=sum",
    X "r = f32[$C] reduce(x, z), dimensions={0}, to_apply=sum",
    X "r = f32[$R] reduce(x, z), dimensions={1}, to_apply=custom",
    X "r = f32[$C] reduce(x, z), dimensions={0}, to_apply=custom",
    X "r = f32[] reduce(x, z), dimensions={0,1}, to_apply=custom",
    X "r = f32[$S] reduce-window(x, z), window={size=1x$C pad=0_0x$c_0}, to_apply=sum",
    X "r = f32[$S] reduce-window(x, z), window={size=1x$C pad=0_0x$c_0}, to_apply=custom",
    X "r = f32[$R,2] reduce-window(x, z), window={size=1x$c}, to_apply=custom",
    X
    "s = f32[$R,2] parameter(1)\n r = f32[$S] select-and-scatter(x, s, z), window={size=1x$c}, select=less, "
    "scatter=sum",
    X "v = f32[$R] parameter(1)\n r = (f32[$S], f32[$R]) scan(x, v), dimensions={1}, num_carries=1, to_apply=step",
    X "r = f32[$S] map(x, x), dimensions={0,1}, to_apply=custom",
    X
    "r = f32[$R] dot(x, x), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    "a = f32[16,$N] iota(), iota_dimension=1\n r = f32[16,16] dot(a, a), lhs_contracting_dims={1}, "
    "rhs_contracting_dims={1}",
    PRODUCT("f32"),
    PRODUCT("bf16"),
    PRODUCT("s64"),
    PRODUCT("c64"),
    "x = f32[1,1,$S] parameter(0)\n"
    "r = f32[1,1,$R,2] convolution(x, x), window={size=$Rx$C pad=0_$rx0_1}, dim_labels=bf01_oi01->bf01",
    "x = f32[$Q,$Q,1] parameter(0)\n r = f32[$Q,$Q,1] convolution(x, x), window={size=1}, dim_labels=bf0_oi0->bf0",
    SQUARE
    "w = f32[1,$Q,$Q] parameter(1)\n n = s32[1] constant({$Q})\n r = f32[$Q,$Q] ragged-dot(x, w, n), "
    "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}",
    SQUARE "r = f32[$Q,$Q] cholesky(x), lower=true",
    SQUARE "r = f32[$Q,$Q] triangular-solve(x, x), left_side=true, lower=true, transpose_a=NO_TRANSPOSE",
    SQUARE "r = (f32[$Q,$Q], s32[$Q], s32[$Q]) custom-call(x), custom_call_target=\"LuDecomposition\"",
    SQUARE "r = (f32[$Q,$Q], f32[$Q]) custom-call(x), custom_call_target=\"Qr\"",
    SQUARE "r = (f32[$Q], f32[$Q,0], f32[0,$Q]) custom-call(x), custom_call_target=\"Svd\"",
    SQUARE "r = (f32[$Q,$Q], f32[$Q]) custom-call(x), custom_call_target=\"Eigh\", backend_config=\"1,1,100,1e-6\"",
    "x = c64[$S] parameter(0)\n r = c64[$S] fft(x), fft_type=FFT, fft_length={$C}",
    X "r = f32[$S] rng(z, z), distribution=rng_normal",
    "s = u64[2] rng-get-and-update-state(), delta=1\n r = (u64[2], u32[$S]) rng-bit-generator(s), algorithm=rng_philox",
    X
    "a = f32[$S] call(x), to_apply=turn\n b = f32[$S] opt-barrier(a)\n c = f32[$S] fusion(b), kind=kLoop, calls=turn\n"
    "p = pred[] parameter(1)\n d = f32[$S] conditional(p, c, x), true_computation=turn, false_computation=turn\n"
    "r = f32[$S] while(d), condition=always, body=turn",
    X
    "a = f32[$S] all-gather(x), replica_groups={}, dimensions={0}\n"
    "b = f32[$S] all-reduce(a), replica_groups={}, to_apply=sum\n"
    "c = f32[$S] reduce-scatter(b), replica_groups={}, dimensions={0}, to_apply=sum\n"
    "d = f32[$S] collective-broadcast(c), replica_groups={{0}}\n"
    "e = f32[$S] collective-permute(d), source_target_pairs={{0,0}}\n f = f32[$S] copy(e)\n"
    "o = s32[2] constant({0, 1})\n g = f32[$S] ragged-all-to-all(f, x, o, o, o, o), replica_groups={}\n"
    "r = (f32[$S]) all-to-all(g), replica_groups={{0}}",
    X TOKEN
    "y = f32[$S] add-dependency(x, t)\n o = token[] outfeed(y, t), outfeed_shape=f32[$S]\n"
    "s = (f32[$S], u32[], token[]) send(x, o), channel_id=1, is_host_transfer=true\n"
    "r = token[] send-done(s), channel_id=1, is_host_transfer=true",
    TOKEN
    "a = (f32[$S], token[]) infeed(t)\n u = token[] get-tuple-element(a), index=1\n"
    "b = (f32[$S], u32[], token[]) recv(u), channel_id=1, is_host_transfer=true\n"
    "r = (f32[$S], token[]) recv-done(b), channel_id=1, is_host_transfer=true",
};

static void fill_in(td_arena *arena, td_text *text, const char *pattern, int64_t rows, int64_t side) {
  int64_t columns = side * side / rows;
  for (const char *mark; (mark = strchr(pattern, '$')); pattern = mark + 2) {
    td_text_append(arena, text, pattern, (size_t)(mark - pattern));
    static const char letters[] = "RrCcNQS";
    const int64_t numbers[] = {rows, rows - 1, columns, columns - 1, side * side, side, rows};
    td_text_printf(arena, text, "%" PRId64, numbers[strchr(letters, mark[1]) - letters]);
    if (mark[1] == 'S') td_text_printf(arena, text, ",%" PRId64, columns);
  }
  td_text_printf(arena, text, "%s", pattern);
}

static void add_case(td_arena *arena, td_op_cases *cases, const char *body, int64_t rows, int64_t side) {
  td_text text = {0}, name = {0};
  td_text_printf(arena, &text, "HloModule m\n");
  fill_in(arena, &text, td_arena_printf(arena, "%sENTRY main {\n%s\n}\n", callees, body), rows, side);
  const char *root = body;
  for (const char *line = body; (line = strstr(line, "r = ")); line++) root = line + strlen("r = ");
  fill_in(arena, &name, td_arena_printf(arena, "%s, of $Rx$C", root), rows, side);
  TD_PUSH(arena, cases, (td_op_case){name.items, text.items});
}

// NULL unless the op's operands and result are all of one type.
static const char *elementwise_body(td_arena *arena, td_opcode opcode) {
  const td_op_info *op = td_op_of(opcode);
  if (!td_op_is(opcode, TD_IS_ELEMENTWISE)) return NULL;
  for (size_t i = 0; i < TD_COUNT(bodies); i++) {
    if (strstr(bodies[i], td_arena_printf(arena, "] %s(", op->name))) return NULL;
  }
  const char *type = op->type_classes & TD_CLASS_FLOAT ? "f32" : "s32";
  return td_arena_printf(arena, "x = %s[$S] parameter(0)\n r = %s[$S] %s(%s)", type, type, op->name,
                         &"x, x, x"[3 * (size_t)(3 - op->arity)]);
}

td_op_cases td_list_op_cases(td_arena *arena, int64_t side) {
  enum { FEW = 8 };
  const int64_t row_counts[] = {1, FEW, side, side * side / FEW};
  td_op_cases cases = {0};
  for (size_t i = 0; i < TD_COUNT(bodies); i++) {
    bool has_one_shape = !strstr(bodies[i], "$S");
    for (size_t k = 0; k < (has_one_shape ? 1 : TD_COUNT(row_counts)); k++)
      add_case(arena, &cases, bodies[i], has_one_shape ? side : row_counts[k], side);
  }
  for (td_opcode opcode = 0; opcode < TD_OPCODE_COUNT; opcode++) {
    const char *body = elementwise_body(arena, opcode);
    if (body) add_case(arena, &cases, body, side, side);
  }
  return cases;
}
