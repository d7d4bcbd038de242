// The files that put reads and get writes: their formats, their order, and models in shards.
#include "tests/client/tensorctl/harness.h"

// Of u8 scalars, whose values count up from `first`.
static void write_shard(const char *path, const char *metadata, char first, const char *const *names) {
  char header[1000] = "{";
  size_t count = 0, length = 1;
  for (; names[count]; count++) {
    length += (size_t)sprintf(header + length, "\"%s\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[%zu,%zu]},",
                              names[count], count, count + 1);
  }
  length += (size_t)sprintf(header + length, "\"__metadata__\":{%s}}", metadata);
  FILE *file = fopen(path, "w");
  fwrite(&(uint64_t){length}, sizeof(uint64_t), 1, file);
  fputs(header, file);
  for (size_t i = 0; i < count; i++) fputc(first + (int)i, file);
  ck_assert_int_eq(fclose(file), 0);
}
#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})
#define EXPECT_ORDER(name, words) \
  SHELL_GIVES(0, "<" words " >", "echo \"<$(tensorctl get " name " | sed 's/ u8..//' | tr '\\n' ' ')>\"")

static void write_series(void) {
  for (uint8_t i = 0; i < 12; i++) {
    char path[16];
    snprintf(path, sizeof path, "w%d.npy", i);
    write_array(path, TD_LITERAL(TD_SCALAR(TD_U8), &i));
  }
}

START_TEST(tensors_are_sorted_by_their_numbers) {
  write_shard("a.safetensors", "", 1, NAMES("l.10.w", "l.2.w", "l"));
  write_shard("b.safetensors", "", 4, NAMES("l.09.w", "l.2.b", "l.100000000000000000000"));
  TENSORCTL_GIVES(0, "", "put", "m", "a.safetensors", "b.safetensors", "--replace");
  EXPECT_ORDER("m", "l: 3 l.2.b: 5 l.2.w: 2 l.09.w: 4 l.10.w: 1 l.100000000000000000000: 6");
  SHELL_GIVES(1, "", "tensorctl get m c.safetensors && grep tensord c.safetensors");
}
END_TEST

START_TEST(only_the_order_of_a_shell_is_mended) {
  write_series();
  SHELL_GIVES(0, "w2.npy before w11.npy", "tensorctl put m w1*.npy w2.npy --replace");
  EXPECT_ORDER("m", "w1: 1 w2: 2 w10: 10 w11: 11");
  TENSORCTL_GIVES(0, "", "put", "m", "w2.npy", "w10.npy", "w3.npy", "--replace");
  EXPECT_ORDER("m", "w2: 2 w10: 10 w3: 3");
  TENSORCTL_GIVES(0, "", "put", "m", "./w10.npy", "w2.npy", "--replace");
  EXPECT_ORDER("m", "w10: 10 w2: 2");
  write_text("third.hlo",
             "ENTRY e { p = (u8[], u8[], u8[], u8[], u8[], u8[], u8[], u8[], u8[], u8[], u8[], u8[]) "
             "parameter(0) ROOT x = u8[] get-tuple-element(p), index=2 }");
  SHELL_GIVES(0, "u8[] 2\n", "tensorctl run third.hlo w*.npy");
}
END_TEST

static const char *const round_trips[] = {
    "tensorctl get nested x.safetensors && tensorctl put back x.safetensors --replace",
    "tensorctl get nested x.npz && tensorctl put back x.npz --replace",
    "tensorctl get nested --out . && tensorctl put back . --replace",
    "tensorctl get nested --out x && tensorctl put back x/* --replace",
};

START_TEST(a_value_comes_back_from_its_files) {
  td_shape inner = TD_TUPLE_SHAPE(TD_SHAPE(TD_BF16, 1), TD_SCALAR(TD_TOKEN), TD_EMPTY_TUPLE_SHAPE);
  td_literal value = TD_LITERAL(TD_TUPLE_SHAPE(F32(2), inner, F32(1)), F32S(1, 2), &(uint16_t){0x3fc0}, NULL, F32S(3));
  td_publish_options how = {.replace = true, .leaf_names = NAMES("z", "z", "token", ""), .metadata = "not JSON"};
  td_handle handle = 0;
  ASSERT_OK(td_upload(session, 0, value, &handle, NULL));
  ASSERT_OK(td_publish(session, "nested", handle, &how));
  SHELL_GIVES(0, "", round_trips[_i]);
  td_published *about = NULL;
  td_literal *got = NULL;
  ASSERT_OK(td_lookup(session, "back", &handle, &about));
  ASSERT_OK(td_download(session, handle, &got, NULL));
  ASSERT_OK(td_literal_expect_equal(*got, value));
  ck_assert_str_eq(about->metadata, how.metadata);
  ck_assert_uint_eq(about->leaf_name_count, 4);
  for (size_t i = 0; i < about->leaf_name_count; i++) ck_assert_str_eq(about->leaf_names[i], how.leaf_names[i]);
  td_literal_free(got);
  td_free(about);
}
END_TEST

START_TEST(a_manifest_must_fit_its_files) {
#define MANIFEST(tree) "\"tensord\":\"{\\\"tree\\\":" tree "}\""
  write_shard("a.safetensors", MANIFEST("[\\\"z\\\",\\\"y\\\"]"), 1, NAMES("y", "z"));
  write_shard("b.safetensors", "", 3, NAMES("b", "a"));
  TENSORCTL_GIVES(0, "", "put", "m", "a.safetensors", "b.safetensors", "--replace");
  EXPECT_ORDER("m", "z: 2 y: 1 a: 4 b: 3");
  write_shard("a.safetensors", MANIFEST("[\\\"z\\\",\\\"z\\\"]"), 1, NAMES("y", "z"));
  TENSORCTL_GIVES(1, "their order is not known", "put", "m", "a.safetensors", "--replace");
  write_shard("a.safetensors", MANIFEST("[3]"), 1, NAMES("y"));
  TENSORCTL_GIVES(1, "is damaged", "put", "m", "a.safetensors", "--replace");
  write_array("half.npy", TD_LITERAL(TD_SHAPE(TD_BF16, 1), &(uint16_t){0x3fc0}));
  SHELL_GIVES(1, "x/out1.npy is missing",
              "tensorctl put m half.npy half.npy --type bf16 --replace && tensorctl get m --out x && rm x/out1.npy && "
              "tensorctl put m x --replace");
}
END_TEST

START_TEST(the_index_says_what_a_model_needs) {
  SHELL_GIVES(0, "",
              "mkdir blobs m && ln -s ../blobs/1 m/first.safetensors && ln -s ../blobs/2 m/last.safetensors && "
              "ln -s ../blobs/0 m/model.safetensors.index.json && touch m/consolidated.safetensors");
  write_text("blobs/0", "\xef\xbb\xbf{\"weight_map\": {\"a\": \"last.safetensors\",\r\n\"b\": \"first.safetensors\"}}");
  write_shard("blobs/1", "", 1, NAMES("b"));
  static const char *const ways[] = {"m", "m/model.safetensors.index.json", "m/first.safetensors"};
  for (size_t i = 0; i < LENGTH(ways); i++)
    TENSORCTL_GIVES(1, "m/last.safetensors is missing", "put", "model", ways[i]);
  write_shard("blobs/2", "", 2, NAMES("c"));
  TENSORCTL_GIVES(1, "the tensor a, which no shard holds", "put", "model", "m");
  write_shard("blobs/2", "", 2, NAMES("a"));
  TENSORCTL_GIVES(1, "you left out m/last.safetensors", "put", "model", "m/first.safetensors");
  static const char *const whole[] = {"tensorctl put m m/ --replace", "cd m && tensorctl put m *.json --replace",
                                      "tensorctl put m m/[flm]* --replace",
                                      "tensorctl put m ./m/first.safetensors m/last.safetensors --replace"};
  for (size_t i = 0; i < LENGTH(whole); i++) {
    SHELL_GIVES(0, "", whole[i]);
    EXPECT_ORDER("m", "a: 2 b: 1");
  }
  write_text("blobs/0", "{\"weight_map\": {\"a\": \"../blobs/2\"}}");
  TENSORCTL_GIVES(1, "no file in its folder", "put", "model", "m");
  write_text("blobs/0", "{\"weight_map\": {\"a\": ");
  TENSORCTL_GIVES(1, "malformed", "put", "model", "m");
  SHELL_GIVES(1, "may hold several models", "rm m/*.json && tensorctl put model m");
  TENSORCTL_GIVES(1, "has no .safetensors", "put", "model", "blobs");
}
END_TEST

START_TEST(without_an_index_the_names_count) {
  static const char *const shards[][2] = {{"m-00001-of-000002.safetensors", "m-00002-of-000002.safetensors"},
                                          {"m-00000-of-00001.safetensors", "m-00001-of-00001.safetensors"},
                                          {"part_1_of_2.fp16.safetensors", "part_2_of_2.fp16.safetensors"}};
  write_shard(shards[_i][0], "", 1, NAMES("a"));
  TENSORCTL_GIVES(1, "is missing", "put", "m", ".", "--replace");
  write_shard(shards[_i][1], "", 2, NAMES("b"));
  TENSORCTL_GIVES(0, "", "put", "m", ".", "--replace");
  EXPECT_ORDER("m", "a: 1 b: 2");
}
END_TEST

START_TEST(a_file_has_the_format_of_its_name) {
  write_array("x.npy", TD_LITERAL(F32(2, 2), F32S(0.1F, -0.0F, 3e38F, 7)));
  SHELL_GIVES(0, "0.10000000149011612,-0\n3.0000000054977558e+38,7\n",
              "tensorctl put x x.npy --replace && tensorctl get x x.CSV && cat x.CSV");
  write_array("x.npy", TD_LITERAL(TD_SHAPE(TD_S64, 2), (int64_t[]){INT64_MIN, 3}));
  SHELL_GIVES(0, "-9223372036854775808\n3\n", "tensorctl put x x.npy --replace && tensorctl get x x.csv && cat x.csv");
  SHELL_GIVES(0, "", "tensorctl get x /dev/stdout | cmp - x.npy");
  TENSORCTL_GIVES(1, "cannot write .txt files", "get", "x", "x.txt");
  write_array("x.npy", TD_LITERAL(F32(1, 1, 1), F32S(1)));
  SHELL_GIVES(1, "more than two dimensions", "tensorctl put x x.npy --replace && tensorctl get x y.csv");
  SHELL_GIVES(0, "PK", "test ! -e x.txt && test ! -e y.csv && tensorctl get x x.npz && head -c 2 x.npz");
  SHELL_GIVES(1, "x.npz: x: cannot read", "LC_ALL=C sed -i 's/\\x80?/\\x81?/' x.npz && tensorctl put y x.npz");
  SHELL_GIVES(1, "as a zip archive", "truncate -s 100 x.npz && tensorctl put y x.npz");
  SHELL_GIVES(1, "No space left", "ln -s /dev/full full.npz && tensorctl get x full.npz");
}
END_TEST

START_TEST(errors_show_no_control_characters) {
  SHELL_GIVES(
      1, "a\\u202e\\u0085\\u2028\\U000e0041\\xff\\x1b\u00e9",
      "tensorctl put x $(printf 'a\\342\\200\\256\\302\\205\\342\\200\\250\\363\\240\\201\\201\\377\\033\u00e9')");
  write_shard("a.safetensors", "", 1, NAMES("a\\nb\\u2066"));
  TENSORCTL_GIVES(1, "a?b? is in two", "put", "x", "a.safetensors", "a.safetensors", "--replace");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tensorctl");
  TCase *tests = add_command_case(suite, "files");
  tcase_add_test(tests, tensors_are_sorted_by_their_numbers);
  tcase_add_test(tests, only_the_order_of_a_shell_is_mended);
  tcase_add_loop_test(tests, a_value_comes_back_from_its_files, 0, LENGTH(round_trips));
  tcase_add_test(tests, a_manifest_must_fit_its_files);
  tcase_add_test(tests, the_index_says_what_a_model_needs);
  tcase_add_loop_test(tests, without_an_index_the_names_count, 0, 3);
  tcase_add_test(tests, a_file_has_the_format_of_its_name);
  tcase_add_test(tests, errors_show_no_control_characters);
  return suite;
}
