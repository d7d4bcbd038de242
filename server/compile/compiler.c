#include "server/compile/compiler.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/message.h"
#include "server/compile/cache.h"
#include "server/compile/disk.h"

struct td_compiler {
  td_pool *pool;
  td_disk *disk;  // May be NULL.
  td_cache cache;
  td_key build;
  struct td_compile_job *shareable;  // By first key.
  size_t job_count;
  uint64_t compiles, cache_hits;
};

typedef struct td_compile_job {
  td_compiler *compiler;
  const td_place *place;
  td_compilation *wishes;
  bool uses_cache, is_shareable;
  bool is_busy;  // A disk read or a load is out, so it cannot be freed yet.
  bool is_over;
  bool awaits_memory;       // To load the executable, which it has.
  bool has_linked_on_disk;  // The first key's file was there.
  size_t received_bytes;
  EVP_MD_CTX *hash;  // Of the program, taken as it comes so that the loop is never held up.
  td_key settings, first, second;
  td_source source;
  td_work work;
  td_disk_read read;
  td_load load;
  UT_hash_handle hh;
} job;

// Sets what the wish pays.
static void charge(td_compilation *wish, size_t bytes) {
  td_memory_refund(wish->account, TD_LIVE, wish->charged_bytes);
  td_memory_charge(wish->account, TD_LIVE, wish->charged_bytes = bytes);
}

// ---- Ending ----

static void free_job(job *self) {
  self->compiler->job_count--;
  EVP_MD_CTX_free(self->hash);
  if (self->awaits_memory) free((void *)self->load.executable.data);
  free((void *)self->work.options.data);
  free((void *)self->work.program.data);
  free(self);
}

// Takes `error`.
static void end_job(job *self, td_status error, td_executable *executable) {
  td_compiler *compiler = self->compiler;
  self->is_over = true;
  if (self->is_shareable) HASH_DELETE(hh, compiler->shareable, self);
  td_pool_withdraw(compiler->pool, &self->work);
  for (td_source source = self->source; self->wishes; source = TD_MAX(source, TD_SOURCE_SHARED)) {
    td_compilation *wish = self->wishes;
    DL_DELETE(self->wishes, wish);
    wish->job = NULL;
    charge(wish, 0);
    wish->error = td_status_clone(error);
    wish->executable = executable ? td_executable_retain(executable) : NULL;
    wish->source = source;
    if (executable) ++*(source == TD_SOURCE_COMPILER ? &compiler->compiles : &compiler->cache_hits);
    wish->done(wish);
  }
  td_status_free(error);
  if (!self->is_busy) free_job(self);
}

// For when a disk read or a load comes back. False if the job has ended meanwhile, and then it is gone.
static bool resume_job(job *self) {
  self->is_busy = false;
  if (!self->is_over) return true;
  free_job(self);
  return false;
}

static void succeed(job *self, td_executable *executable) {
  td_compiler *compiler = self->compiler;
  if (self->uses_cache) {
    td_cache_link(&compiler->cache, &self->first, &self->second);
    td_cache_add(&compiler->cache, &self->second, executable);
    // The same program under other names may have got there first. Only runs of one executable can go in step.
    td_executable *cached = td_cache_find(&compiler->cache, &self->second);
    if (cached) executable = cached;
  }
  // A job that no worker had found its link in one of the caches.
  bool is_new_link = self->uses_cache && compiler->disk && !self->has_linked_on_disk && !self->work.program.data;
  td_key *link = is_new_link ? malloc(sizeof *link) : NULL;
  if (link) td_disk_put(compiler->disk, &self->first, memcpy(link, &self->second, sizeof *link), sizeof *link);
  end_job(self, NULL, executable);
}

// ---- Loading ----

static void on_loaded(td_command *command) {
  job *self = TD_CONTAINER(command, job, load.command);
  td_status error = command->status;
  td_executable *executable = error ? NULL : td_executable_create(self->place, self->load.program);
  void *packed = (void *)self->load.executable.data;
  if (executable && self->uses_cache && self->compiler->disk && self->source == TD_SOURCE_COMPILER) {
    td_disk_put(self->compiler->disk, &self->second, packed, self->load.executable.size);
  } else {
    free(packed);
  }
  if (!resume_job(self)) {
    td_status_free(error);
  } else if (executable) {
    succeed(self, executable);
  } else {
    end_job(self, error ? error : td_out_of_memory(), NULL);
  }
  if (executable) td_executable_release(executable);
}

// What the device will make beside the executable. A short program can ask for any amount.
static size_t table_bytes(td_bytes packed) {
  enum { SIGNATURE_FIELD = 1, TABLE_BYTES_FIELD = 9 };
  uint64_t bytes = td_message_peek(packed, SIGNATURE_FIELD, TABLE_BYTES_FIELD);
  return TD_MIN(bytes, (uint64_t)TD_MAX_ARRAY_BYTES);
}

// What the wish pays while the job loads. A large executable is there three times: packed, decoded and loaded.
static size_t load_charge(const job *self, const td_compilation *wish) {
  enum { COPIES = 3 };
  size_t bytes = COPIES * self->load.executable.size + (self->work.program.data ? self->work.program.size : 0);
  return TD_MAX(bytes + table_bytes(self->load.executable), wish->charged_bytes);
}

static void start_load(job *self) {
  self->awaits_memory = false;
  self->is_busy = true;
  self->wishes->device->calls->load(self->wishes->device, &self->load);
}

// The oldest wish finds the memory. If it cannot, it leaves, and the next is asked.
static void ask_for_memory(job *self) {
  td_compilation *wish = self->wishes;
  charge(wish, TD_MAX(wish->charged_bytes, self->load.executable.size));
  wish->done(wish);
}

// Takes `packed`.
static void load(job *self, td_bytes packed, td_source source) {
  enum { SMALL_BYTES = 1 << 20 };
  td_pool_withdraw(self->compiler->pool, &self->work);
  self->source = source;
  self->load = (td_load){{on_loaded}, packed};
  self->awaits_memory = packed.size + table_bytes(packed) > SMALL_BYTES;
  (self->awaits_memory ? ask_for_memory : start_load)(self);
}

bool td_compilation_wants_memory(const td_compilation *compilation, size_t *bytes) {
  const job *self = compilation->job;
  if (!self || !self->awaits_memory || self->wishes != compilation) return false;
  *bytes = load_charge(self, compilation) - compilation->charged_bytes;
  return true;
}

void td_compilation_load(td_compilation *compilation) {
  charge(compilation, load_charge(compilation->job, compilation));
  start_load(compilation->job);
}

// ---- Looking in the caches ----

static void compile(job *self) {
  if (self->work.worker) {
    td_pool_go_on(&self->work);
  } else {
    td_pool_submit(self->compiler->pool, &self->work);
  }
}

static void read_disk(job *self, const td_key *key, void (*done)(td_disk_read *read)) {
  self->is_busy = true;
  td_disk_get(self->compiler->disk, key, &self->read, done);
}

static void on_executable_read(td_disk_read *read) {
  job *self = TD_CONTAINER(read, job, read);
  td_bytes packed = {read->data, read->size};
  if (!resume_job(self)) {
    free((void *)packed.data);
  } else if (packed.data) {
    load(self, packed, TD_SOURCE_DISK);
  } else {
    compile(self);
  }
}

// Or the files of the programs that are used most would be the first to go.
static void touch_files(const job *self, td_executable *executable) {
  const uint64_t interval_ns = UINT64_C(60000000000), now = uv_hrtime();
  if (!self->compiler->disk || now < executable->next_touch_time) return;
  executable->next_touch_time = now + interval_ns;
  td_disk_touch(self->compiler->disk, &self->first);
  td_disk_touch(self->compiler->disk, &self->second);
}

static void look_up_second_key(job *self) {
  td_executable *cached = td_cache_find(&self->compiler->cache, &self->second);
  if (cached) {
    self->source = TD_SOURCE_MEMORY;
    touch_files(self, cached);
    succeed(self, td_executable_retain(cached));
    td_executable_release(cached);
  } else if (self->compiler->disk) {
    read_disk(self, &self->second, on_executable_read);
  } else {
    compile(self);
  }
}

static void on_link_read(td_disk_read *read) {
  job *self = TD_CONTAINER(read, job, read);
  self->has_linked_on_disk = read->data && read->size == sizeof self->second;
  if (self->has_linked_on_disk) memcpy(&self->second, read->data, sizeof self->second);
  free(read->data);
  if (!resume_job(self)) return;
  (self->has_linked_on_disk ? look_up_second_key : compile)(self);
}

static void look_up_first_key(job *self) {
  const td_key *second = td_cache_second_key(&self->compiler->cache, &self->first);
  if (second) {
    self->second = *second;
    look_up_second_key(self);
  } else if (self->compiler->disk) {
    read_disk(self, &self->first, on_link_read);
  } else {
    compile(self);
  }
}

// ---- Hearing from the worker ----

typedef struct dump_note {
  td_dumps *dumps;
  td_bytes bytes;
} dump_note;

static td_status add_dump(void *context) {
  const dump_note *note = context;
  td_dumps *dumps = note->dumps;
  const char *pass = note->bytes.data;
  size_t start = TD_MIN(strlen(pass) + 1, note->bytes.size);
  Td__Compiled__Dump *dump = td_message_new(&dumps->arena, &td__compiled__dump__descriptor);
  dump->pass = td_arena_printf(&dumps->arena, "%s", pass);
  dump->bytes = note->bytes.size - start;
  td_text_append(&dumps->arena, &dumps->text, pass + start, dump->bytes);
  TD_PUSH(&dumps->arena, &dumps->list, dump);
  return NULL;
}

// A job that dumps is not shared, so it has one wish.
static td_status take_dump(job *self, td_bytes bytes) {
  TD_TRY(td_memory_check(self->wishes->account, bytes.size, "the dump"));
  td_memory_charge(self->wishes->account, TD_LIVE, bytes.size);
  self->wishes->dumps.charged_bytes += bytes.size;
  return td_arena_guard(&self->wishes->dumps.arena, add_dump, &(dump_note){&self->wishes->dumps, bytes});
}

static void on_note(td_work *work, td_note_kind kind, td_bytes bytes) {
  job *self = TD_CONTAINER(work, job, work);
  if (kind == TD_NOTE_EXECUTABLE) {
    load(self, bytes, TD_SOURCE_COMPILER);
    return;
  }
  td_status error = kind == TD_NOTE_KEY ? TD_KEY_OF(&self->second, {&self->settings, sizeof self->settings}, bytes)
                                        : take_dump(self, bytes);
  free((void *)bytes.data);
  if (error) {
    end_job(self, error, NULL);
  } else if (kind == TD_NOTE_KEY) {
    look_up_second_key(self);
  }
}

static void on_failure(td_work *work, td_status error) {
  end_job(TD_CONTAINER(work, job, work), error, NULL);
}

// ---- Compilations ----

static td_status prepare_job(job *self, const Td__Compile *call, size_t program_bytes) {
  // Only what bears on the outcome.
  Td__Compile options = TD__COMPILE__INIT;
  options.bypass_cache = call->bypass_cache || call->n_dumped_passes || call->profile;
  options.profile = call->profile;
  options.n_disabled_passes = call->n_disabled_passes;
  options.disabled_passes = call->disabled_passes;
  options.n_weights = call->n_weights;
  options.weights = call->weights;
  options.replica_count = call->replica_count;
  options.partition_count = call->partition_count;
  options.n_chosen_parameters = call->n_chosen_parameters;
  options.chosen_parameters = call->chosen_parameters;
  options.n_chosen_results = call->n_chosen_results;
  options.chosen_results = call->chosen_results;
  options.n_dumped_passes = call->n_dumped_passes;
  options.dumped_passes = call->dumped_passes;
  options.dumped_capability = call->n_dumped_passes ? call->dumped_capability : 0;
  const td_place *place = self->place;
  self->work.is_for_gpu = place->target->kind == TD_TARGET_CUDA || options.dumped_capability;
  options.default_to_tf32 = call->default_to_tf32 && self->work.is_for_gpu;
  size_t option_bytes = sizeof(td_target) + td__compile__get_packed_size(&options);
  self->uses_cache = self->work.expects_key = !options.bypass_cache;

  uint8_t *packed = malloc(option_bytes);
  self->work.options = (td_bytes){packed, option_bytes};
  self->work.program.size = program_bytes;
  if (!packed) return td_out_of_memory();
  charge(self->wishes, option_bytes);
  memcpy(packed, place->target, sizeof(td_target));
  td__compile__pack(&options, packed + sizeof(td_target));
  self->hash = EVP_MD_CTX_new();
  if (!self->hash || !EVP_DigestInit(self->hash, EVP_sha256())) return td_out_of_memory();
  // An executable is loaded on one device, so two GPUs of one kind have different keys. A program may subvert its
  // worker, so two users have different keys too.
  return TD_KEY_OF(&self->settings, {&self->compiler->build, sizeof(td_key)}, {place->name, strlen(place->name)},
                   {self->work.user, strlen(self->work.user)}, self->work.options);
}

td_status td_compilation_open(td_compilation *compilation, td_compiler *compiler, const td_place *place,
                              const Td__Compile *call, size_t program_bytes) {
  job *self = compilation->job = malloc(sizeof *self);
  if (!self) return td_out_of_memory();
  *self = (job){.compiler = compiler,
                .place = place,
                .work = {compilation->account->user, compilation->share, .on_note = on_note, .on_failure = on_failure}};
  compiler->job_count++;
  DL_APPEND(self->wishes, compilation);
  return prepare_job(self, call, program_bytes);
}

td_status td_compilation_reserve(td_compilation *compilation) {
  td_bytes *program = &compilation->job->work.program;
  charge(compilation, compilation->charged_bytes + program->size);
  return (program->data = malloc(program->size + 1)) ? NULL : td_out_of_memory();
}

void td_compilation_add(td_compilation *compilation, td_bytes piece) {
  job *self = compilation->job;
  // The client can still change a piece that lies in its ring, so the key is over the copy.
  const void *copy = memcpy((char *)self->work.program.data + self->received_bytes, piece.data, piece.size);
  self->received_bytes += piece.size;
  EVP_DigestUpdate(self->hash, copy, piece.size);
}

static td_status find_first_key(job *self, td_program_label *label) {
  td_key digest;
  if (!EVP_DigestFinal(self->hash, digest.bytes, NULL)) return td_out_of_memory();
  snprintf(label->text, sizeof label->text, "%.*s", (int)sizeof label->text - 1, td_hash_text_of(&digest).text);
  // One part more than a second key has, so that no program can be made whose first key is another's second.
  return TD_KEY_OF(&self->first, {&self->settings, sizeof self->settings}, {&digest, sizeof digest}, {"", 0});
}

void td_compilation_submit(td_compilation *compilation) {
  job *self = compilation->job, *equal = NULL;
  td_compiler *compiler = self->compiler;
  td_status error = find_first_key(self, &compilation->label);
  if (error) {
    end_job(self, error, NULL);
    return;
  }
  if (!self->uses_cache) {
    compile(self);
    return;
  }
  HASH_FIND(hh, compiler->shareable, &self->first, sizeof self->first, equal);
  if (equal) {
    free_job(self);
    compilation->job = equal;
    DL_APPEND(equal->wishes, compilation);
    return;
  }
  HASH_ADD(hh, compiler->shareable, first, sizeof self->first, self);
  self->is_shareable = TD_WAS_ADDED(self);
  look_up_first_key(self);
}

const char *td_compilation_state(const td_compilation *compilation) {
  return compilation->job && compilation->job->work.prev ? "queued" : "compiling";
}

void td_compilation_close(td_compilation *compilation) {
  job *self = compilation->job;
  if (self) {
    bool was_oldest = self->wishes == compilation;
    DL_DELETE(self->wishes, compilation);
    if (!self->wishes) {
      end_job(self, NULL, NULL);
    } else if (was_oldest && self->awaits_memory) {
      ask_for_memory(self);
    }
  }
  if (compilation->executable) td_executable_release(compilation->executable);
  td_status_free(compilation->error);
  size_t charged_bytes = compilation->charged_bytes + compilation->dumps.charged_bytes;
  if (charged_bytes) td_memory_refund(compilation->account, TD_LIVE, charged_bytes);
  td_arena_free(&compilation->dumps.arena);
}

// ---- The compiler ----

td_status td_compiler_create(uv_loop_t *loop, const td_options *options, bool has_gpu, td_compiler **compiler) {
  td_compiler *self = *compiler = calloc(1, sizeof *self);
  if (!self) return td_out_of_memory();
  self->cache.limit = options->cache_limit;
  TD_TRY(td_pool_create(loop, options, has_gpu, &self->pool));
  td_status status =
      options->cache_dir ? td_disk_open(loop, options->cache_dir, options->cache_dir_limit, &self->disk) : NULL;
  if (status && !options->is_cache_dir_default) return status;
  if (status) TD_LOG(TD_WARNING, "cache", TD_LOG_TEXT("message", td_status_message(status)));
  td_status_free(status);
  return td_key_of_build(&self->build);
}

bool td_compiler_is_idle(const td_compiler *compiler) {
  return compiler->job_count == 0;
}

bool td_compiler_forget(td_compiler *compiler, uint64_t bytes) {
  return td_cache_shrink(&compiler->cache, bytes);
}

td_compiler_counts td_compiler_count(const td_compiler *compiler) {
  return (td_compiler_counts){compiler->compiles, compiler->cache_hits, HASH_COUNT(compiler->cache.executables),
                              compiler->cache.bytes};
}

void td_compiler_stop(td_compiler *compiler) {
  if (compiler->pool) td_pool_stop(compiler->pool);
  td_cache_clear(&compiler->cache);
}

void td_compiler_free(td_compiler *compiler) {
  if (compiler->disk) td_disk_close(compiler->disk);
  free(compiler->pool);
  free(compiler);
}
