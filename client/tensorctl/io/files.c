#include "client/tensorctl/io/files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "client/tensorctl/io/order.h"
#include "core/wire/frame.h"

td_status ctl_file_error(const char *action, const char *path) {
  td_code code = errno == ENOENT ? TD_NOT_FOUND : errno == EACCES ? TD_PERMISSION_DENIED : TD_FAILED_PRECONDITION;
  return td_error(code, "cannot %s %s: %s", action, path, strerror(errno));
}

td_status ctl_read_file(td_arena *arena, const char *path, td_bytes *contents) {
  FILE *file = fopen(path, "rbe");
  if (!file) return ctl_file_error("open", path);
  struct stat about;
  size_t known = fstat(fileno(file), &about) == 0 ? (size_t)about.st_size : 0;
  td_text text = {0};
  while (TD_MAX(known, text.count) <= TD_MAX_PROGRAM_BYTES && !feof(file) && !ferror(file)) {
    text.items = td_arena_reserve(arena, text.items, text.count, &text.capacity, text.count ? 1 : known + BUFSIZ, 1);
    text.count += fread(TD_END(text), 1, text.capacity - text.count, file);
  }
  td_status status = ferror(file) ? ctl_file_error("read", path) : NULL;
  if (!status && TD_MAX(known, text.count) > TD_MAX_PROGRAM_BYTES) {
    status = td_error(TD_RESOURCE_EXHAUSTED, "%s is over the limit of %d bytes", path, TD_MAX_PROGRAM_BYTES);
  }
  (void)fclose(file);
  *contents = (td_bytes){text.items, text.count};
  return status;
}

td_status ctl_make_folder(td_arena *arena, const char *path) {
  char *partial = td_arena_printf(arena, "%s/", path);
  for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(partial, 0777) && errno != EEXIST) return ctl_file_error("create", partial);
    *slash = '/';
  }
  // With its closing slash, only a folder is found.
  return stat(partial, &(struct stat){0}) ? ctl_file_error("use", path) : NULL;
}

td_status ctl_list_folder(td_arena *arena, const char *folder, const char *pattern, td_strings *paths) {
  DIR *files = opendir(*folder ? folder : ".");
  if (!files) return ctl_file_error("list", folder);
  const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
  for (const struct dirent *file; (file = readdir(files));) {
    if (fnmatch(pattern, file->d_name, FNM_PERIOD) == 0)
      TD_PUSH(arena, paths, td_arena_printf(arena, "%s%s%s", folder, slash, file->d_name));
  }
  closedir(files);
  ctl_sort_names(*paths);
  return NULL;
}

const char *ctl_beside(td_arena *arena, const char *path, const char *name) {
  return td_arena_printf(arena, "%.*s%s", (int)(basename(path) - path), path, name);
}

const char *ctl_stem(td_arena *arena, const char *name) {
  const char *dot = strrchr(name, '.');
  return td_arena_printf(arena, "%.*s", (int)(dot ? (size_t)(dot - name) : strlen(name)), name);
}

bool ctl_has_suffix(const char *path, const char *suffix) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, suffix) == 0;
}
