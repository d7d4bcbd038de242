#include "devices/host/memory.h"

#include <malloc.h>

#include "core/base/arena.h"
#include "tests/devices/mappings.h"
#include "tests/support/testing.h"

enum { MIB = 1 << 20 };

static char *allocate(size_t bytes) {
  static void *data;  // GCC takes a local for the array itself, and warns.
  ASSERT_OK(td_host_allocate(bytes, &data));
  return data;
}

START_TEST(pieces_are_aligned_and_apart) {
  td_host_memory_keep(64 * MIB);
  for (size_t power = 1; power <= 4 * MIB; power *= 2) {
    size_t sizes[] = {power - 1, power, power + 1, power + power / 8, power + power / 8 + 1};
    char *pieces[TD_COUNT(sizes)];
    for (size_t i = 0; i < TD_COUNT(sizes); i++) {
      pieces[i] = allocate(sizes[i]);
      memset(pieces[i], (int)i, sizes[i]);
      ck_assert_uint_eq((uintptr_t)pieces[i] % 64, 0);
    }
    for (size_t i = 0; i < TD_COUNT(sizes); i++) {
      if (sizes[i]) ck_assert(pieces[i][0] == (char)i && pieces[i][sizes[i] - 1] == (char)i);
      td_host_release(pieces[i]);
    }
  }
  td_host_memory_trim();
  ck_assert_uint_eq(td_host_memory_measure().resident, 0);
}

START_TEST(large_pieces_are_kept_within_a_bound) {
  td_host_memory_keep(4 * MIB);
  char *pieces[10];
  for (size_t i = 0; i < TD_COUNT(pieces); i++) pieces[i] = memset(allocate(MIB), 1, MIB);
  for (size_t i = 0; i < TD_COUNT(pieces); i++) td_host_release(pieces[i]);
  ck_assert_uint_le(td_host_memory_measure().resident, 4 * MIB);
  // One that is too large to keep does not push the others out.
  td_host_release(allocate(8 * MIB));
  ck_assert_uint_ge(td_host_memory_measure().resident, 3 * MIB);
  char *again = allocate(MIB - 100);
  ck_assert_ptr_eq(again, pieces[9]);
  td_host_release(again);
  td_host_memory_trim();
}

START_TEST(spare_pages_give_way_to_a_ceiling) {
  enum { BYTES = 2 * MIB + MIB / 4, COUNT = 8 };
  td_host_memory_keep(64 * MIB);
  td_host_release(memset(allocate(8 * MIB), 1, 8 * MIB));
  char *pieces[COUNT];
  for (int i = 0; i < COUNT; i++) {
    if (i == COUNT / 2) td_host_memory_set_ceiling(0);
    pieces[i] = memset(allocate(BYTES), i + 1, BYTES);
  }
  td_piece_bytes bytes = td_host_memory_measure();
  ck_assert_uint_eq(bytes.resident, bytes.needed);
  ck_assert_uint_le(bytes.needed, COUNT * (BYTES + td_host_padding(BYTES)));
  for (int i = 0; i < COUNT; i++) {
    ck_assert(pieces[i][0] == i + 1 && pieces[i][BYTES - 1] == i + 1);
    td_host_release(pieces[i]);
  }
}

#ifndef __SANITIZE_ADDRESS__  // Its malloc maps each large chunk.
// With gaps between them, so that the system cannot merge their mappings.
START_TEST(pieces_take_a_bounded_number_of_mappings) {
  enum { COUNT = 400, MOST = 60 };
  td_host_memory_limit_mappings(MOST);
  mallopt(M_MMAP_MAX, 0);
  size_t before = count_mappings();
  char *pieces[COUNT];
  for (int i = 0; i < COUNT; i++) pieces[i] = allocate(i < COUNT / 2 ? TD_SMALLEST_PIECE_BYTES : 2 * MIB);
  for (int i = 0; i < COUNT; i += 2) td_host_release(pieces[i]);
  ck_assert_uint_le(count_mappings(), before + MOST);
  for (int i = 1; i < COUNT; i += 2) td_host_release(pieces[i]);
  ck_assert_uint_eq(td_host_memory_measure().needed, 0);
}
#endif

START_TEST(too_much_is_an_error) {
  td_host_memory_keep(0);
  ASSERT_FAILS(td_host_allocate(SIZE_MAX, &(void *){0}), TD_RESOURCE_EXHAUSTED, "no memory");
  ASSERT_FAILS(td_host_allocate(SIZE_MAX / 8, &(void *){0}), TD_RESOURCE_EXHAUSTED, "no memory");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("memory");
  TCase *tests = tcase_create("memory");
  tcase_add_test(tests, pieces_are_aligned_and_apart);
  tcase_add_test(tests, large_pieces_are_kept_within_a_bound);
  tcase_add_test(tests, spare_pages_give_way_to_a_ceiling);
#ifndef __SANITIZE_ADDRESS__
  tcase_add_test(tests, pieces_take_a_bounded_number_of_mappings);
#endif
  tcase_add_test(tests, too_much_is_an_error);
  suite_add_tcase(suite, tests);
  return suite;
}
