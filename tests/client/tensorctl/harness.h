// The programs as a user runs them. They are in PATH, and each test works in a folder of its own.
#pragma once

#include <sys/types.h>

#include "tests/support/fixture.h"

#define F32(...) TD_SHAPE(TD_F32, __VA_ARGS__)

// The tests share a server, which is $TENSORD_SERVER. The folder has negate.hlo, which takes pair.npy; one.npy; and
// echo.hlo, which puts the negation of one f32[2] of infeed on outfeed. It is also the home and the runtime folder.
// What a test publishes is removed after it.
TCase *add_command_case(Suite *suite, const char *name);

void write_text(const char *path, const char *text);
void write_array(const char *path, td_literal array);
// Frees the builder.
void write_program(const char *path, td_program_builder *builder, td_op *root);
void expect_array(const char *path, td_literal want);

// Of the last command, with its errors.
extern char output[1 << 18];
void expect_exit(int want, const char *words, const char *const *command);
#define TENSORCTL_GIVES(exit, words, ...) expect_exit(exit, words, (const char *[]){"tensorctl", __VA_ARGS__, NULL})
#define SHELL_GIVES(exit, words, line) expect_exit(exit, words, (const char *[]){"sh", "-c", line, NULL})

// A shell command in the foreground of a terminal of 80 columns.
typedef struct terminal {
  pid_t pid;
  int master;
  size_t length, seen;
  char screen[1 << 16];  // All that it has written.
} terminal;

void start_on_terminal(terminal *self, const char *line);
void type_on(const terminal *self, const char *keys);
// Waits until the words follow those that were last waited for. Returns where they are.
const char *await_on(terminal *self, const char *words);
// Reads the rest, and returns the status from waitpid.
int finish_on(terminal *self);
