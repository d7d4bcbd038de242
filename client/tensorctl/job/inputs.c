#include "client/tensorctl/job/inputs.h"

#include <string.h>
#include <sys/stat.h>

#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/progress.h"

void ctl_show_inputs(ctl_job *job, td_strings files) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < files.count; i++) {
    struct stat about;
    if (stat(files.items[i], &about) == 0) bytes += (uint64_t)about.st_size;
  }
  ctl_show_transfer("uploading", job->session, bytes);
}

td_status ctl_open_input(ctl_job *job, const char *path) {
  if (job->input) fclose(job->input);
  return (job->input = fopen(path, "rbe")) ? NULL : ctl_file_error("open", path);
}

td_status ctl_read_array(ctl_job *job, FILE *file, const char *name, td_type void_type) {
  td_literal_free(job->literal);
  td_status status = td_literal_read_any_npy(file, void_type, &job->literal);
  bool lacks_type = status && !void_type && strstr(td_status_message(status), "void items");
  return td_status_prefix(status, "%s%s", name, lacks_type ? " needs --type" : "");
}

td_status ctl_read_input_array(ctl_job *job, const char *path, td_type known_type) {
  td_type type = job->options->type;
  TD_TRY(ctl_read_array(job, job->input, path, known_type ? known_type : type));
  TD_REQUIRE(!type || job->literal->shape.type == type, "%s: it holds %s, not %s", path,
             td_shape_brief(&job->literal->shape).text, td_type_name(type));
  return NULL;
}
