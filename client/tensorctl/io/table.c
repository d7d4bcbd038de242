#include "client/tensorctl/io/table.h"

#include <limits.h>
#include <string.h>

#include "client/tensorctl/io/text.h"

// A wider cell sticks out, and leaves the other rows as they are.
enum { MOST_COLUMN_WIDTH = 120 };

void ctl_add_row(td_arena *arena, ctl_table *table, size_t count, const ctl_cell *cells) {
  table->columns = count;
  for (size_t i = 0; i < count; i++) TD_PUSH(arena, &table->cells, td_plain_text(arena, cells[i]));
}

void ctl_print_table_within(td_arena *arena, const ctl_table *table, size_t most_rows, int width) {
  size_t columns = table->columns, count = TD_MIN(table->cells.count / columns, most_rows) * columns;
  const char **cells = TD_COPY(arena, const char *, table->cells.items, count);
  int *widths = TD_NEW(arena, int, columns);
  for (size_t i = 0; i < count; i++) {
    if (i < columns && cells[i][0] == '>') cells[i]++;
    size_t bytes = strlen(cells[i]);
    if (bytes <= MOST_COLUMN_WIDTH) widths[i % columns] = TD_MAX(widths[i % columns], (int)bytes);
  }
  for (size_t row = 0; row < count; row += columns) {
    td_text line = {TD_NEW(arena, char, 1)};
    for (size_t i = 0; i < columns; i++) {
      td_text_printf(arena, &line, "%*s  ", table->cells.items[i][0] == '>' ? widths[i] : -widths[i], cells[row + i]);
    }
    while (line.count && line.items[line.count - 1] == ' ') line.count--;
    size_t shown = TD_MIN(line.count, (size_t)width);
    while (td_is_within_character(line.items + shown)) shown--;
    printf("%.*s\n", (int)shown, line.items);
  }
}

void ctl_print_table(td_arena *arena, const ctl_table *table) {
  ctl_print_table_within(arena, table, SIZE_MAX, INT_MAX);
}
