#include "server/base/config.h"

#include <errno.h>
#include <grp.h>
#include <ini.h>
#include <libgen.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/cli/values.h"

enum { MOST_FILE_BYTES = 4 << 20 };
#define BLANKS " \t\r"

static const td_option keys[TD_SETTING_COUNT] = {
    [TD_SET_MEMORY] = {"memory", .parse = td_parse_bytes, .least = 1, .most = UINT64_MAX},
    [TD_SET_GPU_MEMORY] = {"gpu-memory", .parse = td_parse_bytes, .least = 1, .most = UINT64_MAX},
    [TD_SET_DISK] = {"disk", .parse = td_parse_bytes, .most = UINT64_MAX},
    [TD_SET_SHARE] = {"share", .parse = td_parse_count, .least = 1, .most = TD_MAX_SHARE},
};

// ---- Reading ----

// inih holds nothing while it calls back, so the arena may leave through it.
typedef struct reader {
  td_config config;
  FILE *file;
  char *rest;  // Of the file's text.
  int line;
  td_config_section *section;
  td_status failure;  // The first, which ends the reading.
} reader;

static td_status parse_heading(char *words, td_config_section *section) {
  char *rest = NULL;
  const char *kind = strtok_r(words, BLANKS, &rest), *name = rest ? rest + strspn(rest, BLANKS) : "";
  *section = (td_config_section){TD_FOR_ALL, name};
  if (kind && strcmp(kind, "default") == 0 && !*name) return NULL;
  TD_REQUIRE(kind && *name && (strcmp(kind, "user") == 0 || strcmp(kind, "group") == 0),
             "a heading is [default], [user NAME] or [group NAME]");
  section->kind = strcmp(kind, "user") == 0 ? TD_FOR_USER : TD_FOR_GROUP;
  if (section->kind == TD_FOR_USER) {
    TD_REQUIRE(!strpbrk(name, ",*"), "a heading names one user, not '%s'", name);
    return NULL;
  }
  const struct group *group = getgrnam(name);
  TD_REQUIRE(group, "the system knows no group '%s'", name);
  section->group = group->gr_gid;
  return NULL;
}

static void trim_end(char *text) {
  for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);) text[--length] = '\0';
}

// inih would cut a long name, and pass over a heading that has no key after it or has more on its line.
static td_status begin_section(reader *self, char *line) {
  char *end = strchr(line, ']');
  TD_REQUIRE(end && !end[1], "a heading ends in ], and has a line to itself");
  *end = '\0';
  trim_end(line);
  td_config_section added;
  TD_TRY(parse_heading(line + 1, &added));
  td_config *config = &self->config;
  for (const td_config_section *other = config->sections.items; other < TD_END(config->sections); other++) {
    TD_REQUIRE(other->kind != added.kind || strcmp(other->name, added.name) != 0, "the file has this heading already");
  }
  TD_PUSH(&config->arena, &config->sections, added);
  self->section = TD_END(config->sections) - 1;
  return NULL;
}

// Without its comment, and without the indent that inih would take for the rest of the line before.
static char *next_line(char *buffer, int room, void *context) {
  reader *self = context;
  if (self->failure || !self->rest) return NULL;
  char *line = strsep(&self->rest, "\n");
  self->line++;
  line[strcspn(line, "#;")] = '\0';
  line += strspn(line, BLANKS);
  trim_end(line);
  bool is_heading = *line == '[';
  if (is_heading) self->failure = begin_section(self, line);
  if (snprintf(buffer, (size_t)room, "%s\n", is_heading ? "" : line) >= room) {
    self->failure = td_invalid("the line is too long");
  }
  return self->failure ? NULL : buffer;
}

static td_status set(td_config_section *section, const char *name, const char *value) {
  TD_REQUIRE(section, "%s needs a heading before it, such as [default]", name);
  for (td_setting i = 0; i < TD_SETTING_COUNT; i++) {
    if (strcmp(name, keys[i].name) != 0) continue;
    TD_REQUIRE(!section->settings.is_given[i], "%s is given twice under this heading", name);
    section->settings.is_given[i] = true;
    return td_status_prefix(keys[i].parse((td_given_option){&keys[i], value, &section->settings.values[i]}), "%s",
                            name);
  }
  return td_invalid("'%s' is not one of: memory, gpu-memory, disk, share", name);
}

static int on_key(void *context, const char *heading, const char *name, const char *value) {
  (void)heading;
  reader *self = context;
  self->failure = set(self->section, name, value);
  return !self->failure;
}

static td_status read_sections(void *context) {
  reader *self = context;
  struct stat about;
  if (fstat(fileno(self->file), &about) != 0 || about.st_size > MOST_FILE_BYTES) return td_invalid("it is over 4 MiB");
  char *text = TD_NEW(&self->config.arena, char, (size_t)about.st_size + 1);
  size_t bytes = fread(text, 1, (size_t)about.st_size, self->file);
  if (ferror(self->file)) return td_error(TD_FAILED_PRECONDITION, "%s", strerror(errno));
  TD_REQUIRE(strlen(text) == bytes, "it has a NUL, so it is not text in UTF-8");
  self->rest = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
  int bad_line = ini_parse_stream(next_line, self, on_key, self);
  if (bad_line < 0) return td_out_of_memory();
  if (bad_line && (!self->failure || bad_line < self->line)) {
    return td_invalid("line %d: it is neither a [heading] nor KEY = VALUE", bad_line);
  }
  return td_status_prefix(td_status_clone(self->failure), "line %d", self->line);
}

// `*file` is NULL if there is none, and need be none.
static td_status open_file(const td_options *options, FILE **file) {
  td_path copy, name;
  snprintf(copy.text, sizeof copy.text, "%s", options->config);
  name = copy;
  const char *folder = dirname(copy.text);
  struct stat about;
  if (stat(options->config, &about) != 0) {
    int error = errno;
    // A folder that is there and cannot be read may have limits in it.
    bool is_absent = error == ENOENT || access(folder, F_OK) != 0;
    return is_absent && options->is_config_default ? NULL : td_error(TD_FAILED_PRECONDITION, "%s", strerror(error));
  }
  TD_REQUIRE(S_ISREG(about.st_mode), "it is no plain file");
  TD_TRY(td_open_trusted_in(folder, basename(name.text), geteuid(), file));
  return *file ? NULL : td_error(TD_FAILED_PRECONDITION, "it was removed while it was opened");
}

td_status td_config_load(td_config *config, const td_options *options) {
  reader self = {0};
  td_status status = options->config ? open_file(options, &self.file) : NULL;
  if (self.file) {
    status = td_arena_guard(&self.config.arena, read_sections, &self);
    fclose(self.file);
  }
  td_status_free(self.failure);
  td_config_free(status ? &self.config : config);
  if (!status) *config = self.config;
  return td_status_prefix(status, "cannot use %s", options->config);
}

void td_config_free(td_config *config) {
  td_arena_free(&config->arena);
  *config = (td_config){0};
}

// ---- Finding a user's settings ----

typedef struct groups {
  int count;
  gid_t *items;
} groups;

// A user who has only a token is in none.
static td_status list_groups(const char *user, groups *list) {
  struct passwd entry, *found = NULL;
  char texts[16 << 10];
  int error = getpwnam_r(user, &entry, texts, sizeof texts, &found), count = 0;
  if (error && error != ENOENT) return td_error(TD_UNAVAILABLE, "cannot look up %s: %s", user, strerror(error));
  if (!found) return NULL;
  getgrouplist(user, entry.pw_gid, &(gid_t){0}, &count);
  if (!(list->items = calloc((size_t)count, sizeof *list->items))) return td_out_of_memory();
  if (getgrouplist(user, entry.pw_gid, list->items, &count) < 0) {
    return td_error(TD_UNAVAILABLE, "the groups of %s changed while they were read", user);
  }
  list->count = count;
  return NULL;
}

static bool covers(const td_config_section *section, const char *user, groups joined) {
  if (section->kind != TD_FOR_GROUP) return section->kind == TD_FOR_ALL || strcmp(section->name, user) == 0;
  for (int i = 0; i < joined.count; i++) {
    if (joined.items[i] == section->group) return true;
  }
  return false;
}

static void fill_in(td_settings *settings, const td_settings *more) {
  for (td_setting i = 0; i < TD_SETTING_COUNT; i++) {
    settings->values[i] = td_setting_or(settings, i, more->values[i]);
    settings->is_given[i] |= more->is_given[i];
  }
}

td_status td_config_find(const td_config *config, const char *user, td_settings *settings) {
  const td_config_section *first = config->sections.items, *end = TD_END(config->sections);
  bool has_groups = false;
  for (const td_config_section *section = first; section < end; section++) has_groups |= section->kind == TD_FOR_GROUP;
  groups joined = {0};
  td_status status = has_groups ? list_groups(user, &joined) : NULL;
  *settings = (td_settings){0};
  for (unsigned kind = TD_FOR_USER; kind <= TD_FOR_ALL; kind++) {
    for (const td_config_section *section = first; section < end; section++) {
      if (section->kind == kind && covers(section, user, joined)) fill_in(settings, &section->settings);
    }
  }
  free(joined.items);
  return status;
}
