// The part of the PJRT C ABI, version 0.114, that this plugin uses. Only the layouts are PJRT's.
//
// Each call takes one struct. A caller's struct may be older, and so shorter: see PJRT_HAS.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PJRT_MAJOR = 0, PJRT_MINOR = 114, PJRT_SLOTS = 138 };

typedef struct pjrt_error pjrt_error;
typedef struct pjrt_event pjrt_event;
typedef struct pjrt_client pjrt_client;
typedef struct pjrt_device pjrt_device;  // Its own description too.
typedef struct pjrt_memory pjrt_memory;
typedef struct pjrt_buffer pjrt_buffer;
typedef struct pjrt_executable pjrt_executable;  // Loaded or not.
typedef struct pjrt_stream pjrt_stream;

typedef struct pjrt_head {
  size_t size;
  const void *extensions;
} pjrt_head;

#define PJRT_HAS(args, field) ((args)->head.size >= offsetof(__typeof__(*(args)), field) + sizeof((args)->field))

typedef struct pjrt_text {
  const char *bytes;
  size_t size;
} pjrt_text;

typedef struct pjrt_list {
  const void *items;
  size_t count;
} pjrt_list;

typedef struct pjrt_ints {
  const int64_t *items;
  size_t count;
} pjrt_ints;

// Frees what a call gave.
typedef struct pjrt_owner {
  void *object;
  void (*free)(void *object);
} pjrt_owner;

typedef pjrt_error *pjrt_function(void *args);

typedef struct pjrt_api {
  pjrt_head head;
  struct {
    pjrt_head head;
    int major, minor;
  } version;
  pjrt_function *slots[PJRT_SLOTS];
} pjrt_api;

typedef struct pjrt_named_value {
  pjrt_head head;
  pjrt_text name;
  enum { PJRT_STRING, PJRT_INT64, PJRT_INT64_LIST, PJRT_FLOAT, PJRT_BOOL } type;
  union {
    const char *string;
    int64_t integer;
    const int64_t *list;
    float number;
    bool truth;
  };
  size_t count;
} pjrt_named_value;

// ---- Calls that take one object, and give at most one thing ----

#define PJRT_QUERY(name, ...) \
  typedef struct name {       \
    pjrt_head head;           \
    void *self;               \
    __VA_ARGS__               \
  } name

PJRT_QUERY(pjrt_object_args, );
PJRT_QUERY(pjrt_bool_args, bool out;);
PJRT_QUERY(pjrt_int_args, int out;);
PJRT_QUERY(pjrt_size_args, size_t out;);
PJRT_QUERY(pjrt_pointer_args, void *out;);
PJRT_QUERY(pjrt_text_args, pjrt_text out;);
PJRT_QUERY(pjrt_list_args, pjrt_list out;);
PJRT_QUERY(pjrt_counted_args, size_t count; const void *items;);
PJRT_QUERY(pjrt_owned_args, pjrt_list out; pjrt_owner owner;);
// The items of `count` rows, and the length of each row.
PJRT_QUERY(pjrt_rows_args, size_t count; const void *items; const size_t *lengths;);

// ---- Errors and events ----

// An error begins with a pointer to this.
typedef struct pjrt_error_calls {
  size_t size, instance_size;
  const void *extensions;
  void (*destroy)(pjrt_error *error);
  void (*message)(const pjrt_error *error, const char **bytes, size_t *size);
  int (*code)(const pjrt_error *error);
  void (*visit_payloads)(const pjrt_error *error, void *visitor, void *user);
} pjrt_error_calls;

typedef pjrt_error *(*pjrt_error_maker)(int code, const char *message, size_t size);

typedef struct pjrt_on_ready_args {
  pjrt_head head;
  pjrt_event *event;
  void (*callback)(pjrt_error *error, void *user);
  void *user;
} pjrt_on_ready_args;

// ---- Clients, devices and memories ----

typedef struct pjrt_attributes_args {
  pjrt_head head;
  pjrt_list out;
} pjrt_attributes_args;

typedef struct pjrt_get_args {
  pjrt_head head;
  pjrt_text key;
  int timeout_ms;
  pjrt_error_maker *make_error;
  void *user;
  pjrt_text value;
  void (*free)(char *value);
} pjrt_get_args;

typedef struct pjrt_put_args {
  pjrt_head head;
  pjrt_text key, value;
  pjrt_error_maker *make_error;
  void *user;
} pjrt_put_args;

// The keys and values that the processes of a distributed job share.
typedef struct pjrt_store {
  pjrt_error *(*get)(pjrt_get_args *args);
  void *get_user;
  pjrt_error *(*put)(pjrt_put_args *args);
  void *put_user;
} pjrt_store;

typedef struct pjrt_create_args {
  pjrt_head head;
  pjrt_list options;
  pjrt_store store;
  pjrt_client *out;
} pjrt_create_args;

typedef struct pjrt_lookup_args {
  pjrt_head head;
  pjrt_client *client;
  int id;
  pjrt_device *out;
} pjrt_lookup_args;

typedef struct pjrt_assignment_args {
  pjrt_head head;
  pjrt_client *client;
  int replicas, partitions;
  size_t room;
  int *ids;
} pjrt_assignment_args;

typedef struct pjrt_figure {
  int64_t value;
  bool is_set;
} pjrt_figure;

typedef struct pjrt_memory_stats_args {
  pjrt_head head;
  pjrt_device *device;
  int64_t bytes_in_use;
  pjrt_figure peak_bytes_in_use, allocations, largest_allocation, bytes_limit;
  pjrt_figure others[7];
} pjrt_memory_stats_args;

// A memory begins with a pointer to this.
typedef struct pjrt_memory_calls {
  pjrt_head head;
  size_t instance_size;
  void *(*get)(pjrt_memory *memory, const void *key);
  void (*set)(pjrt_memory *memory, const void *key, void *data, void (*destroy)(void *data));
} pjrt_memory_calls;

// ---- Buffers ----

typedef struct pjrt_layout {
  pjrt_head head;
  struct {
    pjrt_head head;
    pjrt_ints numbers;  // Minor to major, or byte strides.
    const void *tile_dims, *tile_ranks;
    size_t tile_count;
  } body;
  enum { PJRT_TILED, PJRT_STRIDED } kind;
} pjrt_layout;

typedef struct pjrt_upload_args {
  pjrt_head head;
  pjrt_client *client;
  const void *data;
  int type;
  pjrt_ints dims, byte_strides;
  int semantics;
  pjrt_device *device;
  pjrt_memory *memory;
  const pjrt_layout *layout;
  pjrt_event *done_with_data;
  pjrt_buffer *out;
} pjrt_upload_args;

typedef struct pjrt_download_args {
  pjrt_head head;
  pjrt_buffer *buffer;
  const pjrt_layout *layout;
  void *data;
  size_t size;
  pjrt_event *out;
} pjrt_download_args;

typedef struct pjrt_copy_args {
  pjrt_head head;
  pjrt_buffer *buffer;
  void *place;  // A device or a memory.
  pjrt_buffer *out;
} pjrt_copy_args;

// ---- Executables ----

typedef struct pjrt_program {
  pjrt_head head;
  pjrt_text code, format;
} pjrt_program;

// Asked first for the size, and then with room for the code.
PJRT_QUERY(pjrt_program_args, pjrt_program *program;);

typedef struct pjrt_compile_args {
  pjrt_head head;
  pjrt_client *client;
  const pjrt_program *program;
  pjrt_text options;
  pjrt_executable *out;
} pjrt_compile_args;

typedef struct pjrt_deserialize_args {
  pjrt_head head;
  pjrt_client *client;
  pjrt_text bytes;
  pjrt_executable *out;
  pjrt_text options;  // In place of the saved ones.
} pjrt_deserialize_args;

typedef struct pjrt_program_memory {
  int64_t code, arguments, results, aliased, temp;
} pjrt_program_memory;

typedef struct pjrt_compiled_memory_args {
  pjrt_head head;
  pjrt_executable *executable;
  pjrt_program_memory device, host;
  int64_t peak;
} pjrt_compiled_memory_args;

typedef struct pjrt_chunk {
  void *data;
  size_t size;
  void (*free)(void *data, void *owner);
  void *owner;
} pjrt_chunk;

typedef struct pjrt_host_call {
  int64_t channel;
  void *user;
  union {
    pjrt_error *(*send)(pjrt_chunk *chunk, pjrt_error_maker *make_error, size_t total_bytes, bool is_last, void *user);
    void (*receive)(pjrt_stream *stream, void *user);
  };
} pjrt_host_call;

typedef struct pjrt_add_chunk_args {
  pjrt_head head;
  pjrt_stream *stream;
  pjrt_chunk *chunk;
  pjrt_event *out;
} pjrt_add_chunk_args;

// Lists of lists, here and below, have a list for each device.
typedef struct pjrt_execute_options {
  pjrt_head head;
  const pjrt_host_call *const *sends, *const *receives;
  size_t send_count, receive_count;
  int launch_id;
  pjrt_ints not_donated;
} pjrt_execute_options;

typedef struct pjrt_execute_args {
  pjrt_head head;
  pjrt_executable *executable;
  const pjrt_execute_options *options;
  pjrt_buffer *const *const *arguments;
  size_t device_count, argument_count;
  pjrt_buffer **const *results;
  pjrt_event **done;
  pjrt_device *device;
} pjrt_execute_args;

// ---- Extensions ----

enum { PJRT_LAYOUTS_EXTENSION = 4, PJRT_CROSS_HOST_EXTENSION = 12, PJRT_SHARDINGS_EXTENSION = 19 };

typedef struct pjrt_extension {
  size_t size;
  int type;
  const void *next;
  pjrt_function *slots[7];  // As many as `size` covers.
} pjrt_extension;

typedef struct pjrt_default_layout_args {
  pjrt_head head;
  void *self;
  int type;
  pjrt_ints dims;
  const void *out;
} pjrt_default_layout_args;

// Each list of these two has `count` items. The two processes of a copy give it the same key.
typedef struct pjrt_send_args {
  pjrt_head head;
  pjrt_client *client;
  size_t count;
  pjrt_buffer *const *buffers;
  const int *targets;
  const int64_t *keys;
  pjrt_event **done;
} pjrt_send_args;

typedef struct pjrt_receive_args {
  pjrt_head head;
  pjrt_client *client;
  size_t count;
  const size_t *ranks;
  const int64_t *const *dims;
  const int *types;
  const void *layouts;
  pjrt_device *device;
  const int *sources;
  const int64_t *keys;
  pjrt_buffer **out;
} pjrt_receive_args;
