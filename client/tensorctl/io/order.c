#include "client/tensorctl/io/order.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/io/progress.h"
#include "core/base/plain_text.h"

// Moves both past what they have in common. 0 unless they then differ in a number.
static int compare_numbers(const char **a, const char **b) {
  for (;;) {
    if (strspn(*a, CTL_DIGITS) && strspn(*b, CTL_DIGITS)) {
      *a += strspn(*a, "0");
      *b += strspn(*b, "0");
      size_t a_digits = strspn(*a, CTL_DIGITS), b_digits = strspn(*b, CTL_DIGITS);
      int order = a_digits == b_digits ? memcmp(*a, *b, a_digits) : a_digits < b_digits ? -1 : 1;
      if (order) return order;
      *a += a_digits;
      *b += b_digits;
    }
    if (!**a || **a != **b) return 0;
    ++*a;
    ++*b;
  }
}

int ctl_compare_names(const char *a, const char *b) {
  const char *a_rest = a, *b_rest = b;
  int order = compare_numbers(&a_rest, &b_rest);
  if (!order) order = (unsigned char)*a_rest - (unsigned char)*b_rest;
  return order ? order : strcmp(a, b);
}

static int by_text(const void *a, const void *b) {
  return ctl_compare_names(*(const char *const *)a, *(const char *const *)b);
}

void ctl_sort_names(td_strings names) {
  if (names.count) qsort((void *)names.items, names.count, sizeof *names.items, by_text);
}

static int by_name(const void *a, const void *b) {
  return ctl_compare_names(((const ctl_tensor *)a)->name, ((const ctl_tensor *)b)->name);
}

void ctl_sort_tensors(ctl_tensors tensors) {
  if (tensors.count) qsort(tensors.items, tensors.count, sizeof *tensors.items, by_name);
}

static bool are_in_one_folder(const char *a, const char *b) {
  size_t length = (size_t)(basename(a) - a);
  return basename(b) == b + length && memcmp(a, b, length) == 0;
}

// How many of the first files are in one folder and in alphabetical order.
static size_t count_listed(const char **paths, size_t count, int (*compare)(const char *, const char *)) {
  size_t listed = 1;
  while (listed < count && paths[listed - 1][0] != '@' && paths[listed][0] != '@' &&
         are_in_one_folder(paths[0], paths[listed]) && compare(paths[listed - 1], paths[listed]) < 0) {
    listed++;
  }
  return listed;
}

static void mend_stretch(td_arena *arena, td_strings paths) {
  for (size_t i = 1; i < paths.count; i++) {
    const char *first = paths.items[i - 1], *second = paths.items[i];
    if (compare_numbers(&(const char *){first}, &(const char *){second}) <= 0) continue;
    const char *note = td_arena_printf(arena, "%s before %s", second, first);
    ctl_hide_progress();
    fprintf(stderr, "tensorctl: taking the files in the order of their numbers, %s\n", td_plain_text(arena, note));
    fflush(stderr);
    ctl_allow_progress();
    ctl_sort_names(paths);
    return;
  }
}

td_strings ctl_mend_shell_order(td_arena *arena, td_strings paths, size_t shortest) {
  if (paths.count < TD_MAX(shortest, 2)) return paths;
  const char **mended = TD_COPY(arena, const char *, paths.items, paths.count);
  // Some shells sort by bytes, and others by the user's language.
  setlocale(LC_COLLATE, "");
  for (size_t start = 0, count = 0; start < paths.count; start += count) {
    size_t by_bytes = count_listed(mended + start, paths.count - start, strcmp);
    size_t by_language = count_listed(mended + start, paths.count - start, strcoll);
    count = TD_MAX(by_bytes, by_language);
    if (count >= shortest) mend_stretch(arena, (td_strings){mended + start, count});
  }
  return (td_strings){mended, paths.count};
}
