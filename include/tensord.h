// libtensord: the client library of tensord.
#ifndef TENSORD_H
#define TENSORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TD_API __attribute__((visibility("default")))
#define TD_MUST_USE __attribute__((warn_unused_result))

// ---- Errors ----

// The gRPC codes. TD_INTERNAL is always a fault of tensord itself.
typedef enum td_code {
  TD_OK = 0,
  TD_CANCELLED = 1,
  TD_UNKNOWN = 2,
  TD_INVALID_ARGUMENT = 3,
  TD_DEADLINE_EXCEEDED = 4,
  TD_NOT_FOUND = 5,
  TD_ALREADY_EXISTS = 6,
  TD_PERMISSION_DENIED = 7,
  TD_RESOURCE_EXHAUSTED = 8,
  TD_FAILED_PRECONDITION = 9,
  TD_ABORTED = 10,
  TD_OUT_OF_RANGE = 11,
  TD_UNIMPLEMENTED = 12,
  TD_INTERNAL = 13,
  TD_UNAVAILABLE = 14,
  TD_DATA_LOSS = 15,
  TD_UNAUTHENTICATED = 16,
} td_code;

// NULL on success. Otherwise an error, which the caller owns and frees with td_status_free.
typedef struct td_error *td_status;

// These three accept NULL. The message lives as long as the status.
TD_API td_code td_status_code(td_status status);
TD_API const char *td_status_message(td_status status);
TD_API void td_status_free(td_status status);
// For example "INVALID_ARGUMENT".
TD_API const char *td_code_name(td_code code);

// ---- Types and shapes ----

// The numbers are XLA's. A type narrower than a byte takes one byte for each element, and uses its low bits.
typedef enum td_type {
  TD_INVALID_TYPE = 0,
  TD_PRED = 1,
  TD_S8 = 2,
  TD_S16 = 3,
  TD_S32 = 4,
  TD_S64 = 5,
  TD_U8 = 6,
  TD_U16 = 7,
  TD_U32 = 8,
  TD_U64 = 9,
  TD_F16 = 10,
  TD_F32 = 11,
  TD_F64 = 12,
  TD_TUPLE = 13,
  TD_C64 = 15,
  TD_BF16 = 16,
  TD_TOKEN = 17,
  TD_C128 = 18,
  TD_F8E5M2 = 19,
  TD_F8E4M3FN = 20,
  TD_S4 = 21,
  TD_U4 = 22,
  TD_F8E4M3B11FNUZ = 23,
  TD_F8E5M2FNUZ = 24,
  TD_F8E4M3FNUZ = 25,
  TD_S2 = 26,
  TD_U2 = 27,
  TD_F8E4M3 = 28,
  TD_F8E3M4 = 29,
  TD_F4E2M1FN = 32,
  TD_F8E8M0FNU = 33,
  TD_F6E3M2FN = 35,
  TD_F6E2M3FN = 36,
} td_type;

// As HLO text spells it, for example "f32".
TD_API const char *td_type_name(td_type type);
// Bytes of one element; 0 for a tuple or a token.
TD_API size_t td_type_size(td_type type);

// A list of dimension numbers or sizes.
typedef struct td_ints {
  size_t count;
  const int64_t *items;
} td_ints;

// What this macro and its like make lives until the end of the enclosing block. They are for C, not C++.
#define TD_INTS(...) ((td_ints){TD_LIST_(int64_t, __VA_ARGS__)})
// A count, a comma and an array.
#define TD_LIST_(T, ...) sizeof((T const[]){__VA_ARGS__}) / sizeof(T), ((T const[]){__VA_ARGS__})

// An array, a token or a tuple. A shape only points at its parts: a function that keeps one makes a copy.
typedef struct td_shape {
  td_type type;
  size_t rank;
  const int64_t *dims;
  // The dimensions in the order of memory, fastest first. NULL means row-major.
  const int64_t *minor_to_major;
  size_t tuple_size;
  const struct td_shape *elements;
} td_shape;

// TD_SHAPE(TD_F32, 2, 3) is f32[2,3], and TD_SCALAR(TD_F32) is f32[].
#define TD_SHAPE(type, ...) ((td_shape){type, TD_LIST_(int64_t, __VA_ARGS__), NULL, 0, NULL})
#define TD_SCALAR(type) ((td_shape){type, 0, NULL, NULL, 0, NULL})
#define TD_TUPLE_SHAPE(...) ((td_shape){TD_TUPLE, 0, NULL, NULL, TD_LIST_(td_shape, __VA_ARGS__)})
#define TD_EMPTY_TUPLE_SHAPE TD_SCALAR(TD_TUPLE)
// TD_WITH_LAYOUT(TD_SHAPE(TD_F32, 2, 3), 0, 1) is column-major. Give one number for each dimension.
#define TD_WITH_LAYOUT(array, ...) \
  ((td_shape){(array).type, (array).rank, (array).dims, (const int64_t[]){__VA_ARGS__}, 0, NULL})

// Elements and bytes of an array shape; 0 for a tuple or a token.
TD_API int64_t td_shape_element_count(const td_shape *shape);
TD_API size_t td_shape_bytes(const td_shape *shape);
// Compares types, dimensions and tuple structure, but not layouts.
TD_API bool td_shape_equal(const td_shape *a, const td_shape *b);

// ---- Literals ----

// A value in this process's memory. Like a shape it only points at its parts, so it can describe memory of yours.
typedef struct td_literal {
  td_shape shape;
  // One pointer for each array or token in the shape, depth first. An array is dense, in the order of its layout. A
  // token's pointer is ignored.
  void *const *leaves;
} td_literal;

// TD_LITERAL(TD_SHAPE(TD_F32, 2, 3), values). A tuple takes one pointer for each leaf.
#define TD_LITERAL(shape, ...) ((td_literal){shape, (void *const *)(const void *const[]){__VA_ARGS__}})

// A literal of zeros that owns its shape and memory.
TD_API TD_MUST_USE td_status td_literal_new(td_shape shape, td_literal **literal);
// For a literal that this library made. Accepts NULL.
TD_API void td_literal_free(td_literal *literal);
// A view of one element of a tuple. Its type is TD_INVALID_TYPE if there is no such element.
TD_API td_literal td_literal_element(td_literal tuple, size_t index);
// The address of one element of an array in any layout, or NULL if there is no such element.
TD_API void *td_literal_at(td_literal array, td_ints index);
// The shapes must be equal and the memory disjoint. The layouts may differ.
TD_API TD_MUST_USE td_status td_literal_copy(td_literal to, td_literal from);
// A new literal with the values of `from` and the layouts of `shape`.
TD_API TD_MUST_USE td_status td_literal_relayout(td_literal from, td_shape shape, td_literal **literal);

// These succeed, or fail with FAILED_PRECONDITION and say where the two differ. Layouts do not count, and any NaN
// matches any other. For `equal` the sign of a zero counts. For `near`, floats must meet
// |got - want| <= relative * |want| + absolute, where |want| is the larger part of a complex number.
TD_API TD_MUST_USE td_status td_literal_expect_equal(td_literal got, td_literal want);
TD_API TD_MUST_USE td_status td_literal_expect_near(td_literal got, td_literal want, double relative, double absolute);

// Prints the shape, and the values as NumPy does: to 8 decimals, and abridged if there are more than 1,000.
TD_API TD_MUST_USE td_status td_literal_print(td_literal literal, FILE *file);

// XLA's serialized LiteralProto. Layouts are kept. The bytes are for free().
TD_API TD_MUST_USE td_status td_literal_from_proto(const void *bytes, size_t size, td_literal **literal);
TD_API TD_MUST_USE td_status td_literal_to_proto(td_literal literal, void **bytes, size_t *size);

// Reads a .npy file. If `expected` is not NULL the file must hold that array shape, which also says which type is
// meant by the void items that ml_dtypes saves. A file in Fortran order gives a column-major literal.
TD_API TD_MUST_USE td_status td_literal_read_npy(FILE *file, const td_shape *expected, td_literal **array);
// Writes an array in C order.
TD_API TD_MUST_USE td_status td_literal_write_npy(td_literal array, FILE *file);

// ---- Connecting ----

// A connection to a server. Any number of threads may use one at once. When the server is lost, every pending call
// fails, with UNAVAILABLE unless the server gave another reason. If the server restarts, the next call reconnects.
// Programs and values from td_lookup then come back, and other values fail with DATA_LOSS.
typedef struct td_session td_session;

typedef struct td_connect_options {
  // unix:PATH, HOST:PORT, or "private" for a private server, which td_disconnect stops. The default is $TENSORD_SERVER,
  // or else this user's running server, or else the machine's service.
  const char *address;
  // If no server is named and none is running, starts a private one.
  bool private_by_default;
  // Needed over TCP. The default is $TENSORD_TOKEN_FILE. Nothing is sent until the server has proved who it is: by the
  // fingerprint in the file, by an authority that vouches for its name, or by having the token as its --token-file.
  const char *token_file;
  // For `tensorctl ps` and the log. $TENSORD_CLIENT_NAME overrides it. The default is the name of this program.
  const char *name;
  double timeout_seconds;  // For connecting. The default is 30.
  bool never_reconnects;   // A lost server ends the session. It then keeps no copy of its programs.
} td_connect_options;

// A pointer to options may be NULL, here and below. Zero is the default of every option.
TD_API TD_MUST_USE td_status td_connect(const td_connect_options *options, td_session **session);
// The server cancels and frees all that the session owns. Free its futures and end other threads' calls first.
// Accepts NULL.
TD_API void td_disconnect(td_session *session);
// Closes the connection but frees nothing, so other threads may be using the session. Their calls fail with CANCELLED.
TD_API void td_hang_up(td_session *session);
// Replaces the name that the session connected with. The server keeps its first 63 bytes.
TD_API TD_MUST_USE td_status td_set_client_name(td_session *session, const char *name);

// A tensord of this process's own, on a unix socket. It ends when this process does, however that happens, and no
// sooner: it ignores the signals that a whole job is sent, such as SIGTERM, so the program can still save its arrays.
typedef struct td_private_server td_private_server;

typedef struct td_private_server_options {
  const char *program;           // The default is the tensord that was built or installed with this library.
  const char *const *arguments;  // More flags, ended by NULL.
} td_private_server_options;

// Returns once the server accepts connections.
TD_API TD_MUST_USE td_status td_private_server_start(const td_private_server_options *options,
                                                     td_private_server **server);
TD_API const char *td_private_server_address(const td_private_server *server);
// Stops and frees the server. Fails, with the end of its log, if it did not exit cleanly. Accepts NULL.
// In a forked child it only frees: the server is the parent's.
TD_API TD_MUST_USE td_status td_private_server_stop(td_private_server *server);

// Frees what a call below says it is for. Accepts NULL.
TD_API void td_free(void *answer);

// Devices are numbered from 0, which is the server's fastest.
typedef struct td_device_description {
  const char *kind;  // For example "cpu".
  uint32_t ordinal;  // Among those of its kind.
  const char *description;
  uint64_t memory_limit;  // For this user.
  const char *fault;      // Why it could not work when it was described, or NULL.
} td_device_description;

// By number. The list lives as long as the session.
TD_API const td_device_description *td_list_devices(const td_session *session, size_t *count);
// Adds CPU devices to the list until it has so many, and as many interpreters. They share the CPU's memory and threads,
// and copying between them moves no data. A session starts with $TENSORD_CPU_DEVICES of them, or else with one.
TD_API TD_MUST_USE td_status td_want_cpu_devices(td_session *session, uint32_t count);
// The number of the device called KIND or KIND:ORDINAL.
TD_API TD_MUST_USE td_status td_find_device(td_session *session, const char *name, uint32_t *device);
// Cancels this session's work on the device, frees its values there, and empties and reopens its queues there.
TD_API TD_MUST_USE td_status td_reset_device(td_session *session, uint32_t device);

typedef struct td_server_report {
  const char *version;
  uint32_t clients;     // Open connections other than this one.
  uint64_t live_bytes;  // Held for clients' data, queues and running programs.
  uint64_t memory_limit;
  uint32_t threads;
  double uptime_seconds;
  uint64_t runs, compiles, cache_hits;  // Since the server started.
  uint64_t cache_entries, cache_bytes;  // In memory.
  size_t device_count;
  const td_device_description *devices;
  const char *user;  // Who the server takes this session for.
  bool is_operator;
  // Since the server started, over all GPUs. A fallback is a call that one of NVIDIA's libraries declined or failed.
  uint64_t library_calls, library_fallbacks, graph_hits, graph_misses;
  bool stores_names;               // Otherwise published names end with the server.
  const char *store_fault;         // Why it does not, or NULL if it does or was not meant to.
  uint64_t disk_used, disk_limit;  // Of this user's names. The limit is UINT64_MAX if there is none.
} td_server_report;

// The report is for td_free.
TD_API TD_MUST_USE td_status td_get_server_report(td_session *session, td_server_report **report);

// The bytes of arrays and programs that the session has moved so far. Another thread can show progress with this.
typedef struct td_traffic {
  uint64_t sent, received;
} td_traffic;
TD_API td_traffic td_session_traffic(const td_session *session);

// ---- Who is using the server ----

typedef struct td_job_info {
  uint64_t request;
  const char *call, *state;
  const char *device, *program;  // May be empty. A program is known by the start of the SHA-256 of its bytes.
  double seconds;
  const char *function;  // The start of the name that the program was compiled with. May be empty.
} td_job_info;

typedef struct td_client_info {
  uint64_t number;
  const char *user, *name;
  const char *peer;              // Empty on a unix socket.
  uint32_t pid;                  // 0 over TCP.
  double seconds, busy_seconds;  // Connected, and with a run on a device.
  uint64_t handles, bytes, runs;
  uint64_t requests;  // Unfinished. `jobs` has the oldest few.
  size_t job_count;
  const td_job_info *jobs;
} td_client_info;

typedef struct td_account_info {
  const char *user;
  const char *memory;  // "host", or the name of a GPU.
  uint64_t held, limit;
  uint32_t share;  // The user's weight when users compete for compute.
} td_account_info;

typedef struct td_client_list {
  size_t client_count, account_count;
  const td_client_info *clients;
  const td_account_info *accounts;
} td_client_list;

// This user's other sessions, or everybody's for an operator. The list is for td_free.
TD_API TD_MUST_USE td_status td_list_clients(td_session *session, td_client_list **list);
// Ends one request of a listed client with ABORTED, or with `request` 0 its connection.
TD_API TD_MUST_USE td_status td_kill(td_session *session, uint64_t client, uint64_t request);
// Ends all of a user's connections but this one. NOT_FOUND if there is none.
TD_API TD_MUST_USE td_status td_kill_user(td_session *session, const char *user);

// docs/operating.md says what each figure counts.
typedef struct td_user_usage {
  const char *user;
  uint64_t runs, compiles;
  double cpu_seconds, gpu_seconds, compile_seconds;
  double memory_byte_seconds, gpu_memory_byte_seconds;
  uint64_t peak_memory_bytes, peak_gpu_memory_bytes;
} td_user_usage;

typedef struct td_usage_list {
  size_t count;
  const td_user_usage *items;
} td_usage_list;

// What this user has used, or everybody for an operator. Both days count. They are in UTC, and numbered from 0 for
// 1970-01-01. The list is for td_free.
TD_API TD_MUST_USE td_status td_get_usage(td_session *session, uint32_t first_day, uint32_t last_day,
                                          td_usage_list **list);

// ---- Handles and futures ----
//
// Values and compiled programs on the server are named by handles. A call that makes a handle returns without waiting
// for the server, and the handle can be used at once. If the work fails, the error sticks to the handle and passes to
// whatever consumes it. So upload, execute, execute and download together cost one round trip.
//
// A call that can take long has a last parameter `done`. If that is not NULL, the call returns once the request is
// sent and gives a future; the call's other results must stay writable until the future is ready or freed. If it is
// NULL, the call waits for the server's answer, unless handles are all that it gives.
//
// Memory that a call only reads is yours again when it returns. A call that returns an error leaves nothing to free.

// Never 0. It means nothing to another session.
typedef uint64_t td_handle;

typedef struct td_handles {
  size_t count;
  const td_handle *items;
} td_handles;
#define TD_HANDLES(...) ((td_handles){TD_LIST_(td_handle, __VA_ARGS__)})
#define TD_NO_HANDLES ((td_handles){0, NULL})

// A request whose answer may not have come yet.
typedef struct td_future td_future;

// Waits until a value or a program is ready, and gives its error if it has one.
TD_API TD_MUST_USE td_status td_wait(td_session *session, td_handle handle, td_future **done);
// Frees a handle, a failed one too. Requests that were already made keep what they use. This never waits: frees are
// sent together with the next request, or after a few milliseconds. Accepts 0.
TD_API void td_release(td_session *session, td_handle handle);

// The outcome of the request. May be asked again, and by several threads.
TD_API TD_MUST_USE td_status td_future_wait(td_future *future);
// Whether td_future_wait would return at once, after waiting at most `seconds`, which may be 0.
TD_API bool td_future_is_ready(td_future *future, double seconds);
// Makes the request fail with CANCELLED, unless it ends first.
TD_API void td_future_cancel(td_future *future);
// The same, with an error of the caller's own. It sticks to the request's handles. A message of more than 4,000
// bytes loses its middle.
TD_API void td_future_fail(td_future *future, td_code code, const char *message);
// Does not cancel the request, but none of its results is written from now on. Accepts NULL.
// A request for outfeed that was not seen to be ready is withdrawn, and its entry stays in the queue.
TD_API void td_future_free(td_future *future);

// For waiting on many futures at once. Once the future is ready, td_next_ready gives `tag`, which is not NULL. If it is
// ready already, this returns false instead.
TD_API bool td_future_watch(td_future *future, void *tag);
// Gives each tag once. NULL if there is none within `seconds`, or if none is left and the server is lost.
TD_API void *td_next_ready(td_session *session, double seconds);

// ---- Values ----

// Copies a literal in any layouts to a device.
TD_API TD_MUST_USE td_status td_upload(td_session *session, uint32_t device, td_literal literal, td_handle *value,
                                       td_future **done);
// Waits for a value and gives a new, row-major literal.
TD_API TD_MUST_USE td_status td_download(td_session *session, td_handle value, td_literal **literal, td_future **done);
// The same, into a literal of the value's shape in any layouts.
TD_API TD_MUST_USE td_status td_download_into(td_session *session, td_handle value, td_literal literal,
                                              td_future **done);
// A new handle for the value on `device`. The data does not pass through this process, and is shared if it is there.
TD_API TD_MUST_USE td_status td_copy_to_device(td_session *session, td_handle value, uint32_t device, td_handle *copy,
                                               td_future **done);
// Waits for a value. The shape is for td_free.
TD_API TD_MUST_USE td_status td_get_shape(td_session *session, td_handle value, td_shape **shape, td_future **done);
// A tuple refers to its elements, so these two copy nothing. The handles that go in stay valid.
TD_API TD_MUST_USE td_status td_construct_tuple(td_session *session, uint32_t device, td_handles elements,
                                                td_handle *tuple);
TD_API TD_MUST_USE td_status td_deconstruct_tuple(td_session *session, td_handle tuple, size_t count,
                                                  td_handle *elements);

// ---- Compiling and running ----

typedef struct td_program_options {
  uint32_t device;  // The program runs on every device of this one's kind and compute capability.
  bool bypass_cache;
  // Names of compiler passes, ended by NULL. For dumps, "all" names every pass.
  const char *const *disabled_passes, *const *dumped_passes;
  double timeout_seconds;  // If not 0, a compile that takes longer fails with DEADLINE_EXCEEDED.
  bool profile;            // The program times its steps, and returns that too. See Compile.profile in service.proto.
  uint32_t dumped_capability;  // If not 0, the dumps are for a GPU that need not be there: 80 for sm_80.
  // The numbers of the parameters that get the same values run after run. The server keeps what it prepares from them.
  td_ints weights;
} td_program_options;

// One infeed, outfeed, recv or send instruction.
typedef struct td_program_feed {
  td_shape shape;
  bool to_device;
  int64_t channel;  // 0 for infeed and outfeed.
} td_program_feed;

// The program asks that a donated argument's memory hold a result. Leaves are counted across all parameters.
typedef struct td_alias {
  size_t result_leaf, parameter_leaf;
} td_alias;

// The program as a pass left it.
typedef struct td_pass_dump {
  const char *pass, *text;
  size_t text_bytes;  // The text does not end in a NUL.
} td_pass_dump;

// Which part of an array each partition has: XLA's serialized OpSharding.
typedef struct td_leaf_sharding {
  const void *proto;
  size_t proto_bytes;
  td_ints whole_dims;  // Of the array. Where its tiles do not divide it, the last ones end in padding.
} td_leaf_sharding;

typedef struct td_program_info {
  size_t parameter_count, alias_count, feed_count, dump_count;
  const td_shape *parameters;
  td_shape result;
  const td_alias *aliases;
  const td_program_feed *feeds;
  const td_pass_dump *dumps;
  uint64_t temp_bytes;            // Working memory of one run, without arguments and results.
  double flops, transcendentals;  // Loop bodies count once.
  bool cache_hit;
  double compile_ms;  // In the server.
  // It runs on replica_count * partition_count devices. All shapes and figures above are those of one device.
  uint32_t replica_count, partition_count;
  // If the compiler has partitioned it, one for each leaf of the parameters and of the result. Otherwise none.
  size_t parameter_sharding_count, result_sharding_count;
  const td_leaf_sharding *parameter_shardings, *result_shardings;
  bool has_exchanges;  // If not, its ranks are sure never to wait for each other.
} td_program_info;

// `code` is HLO text, a serialized HloModuleProto or a StableHLO portable artifact. `info` may be NULL; what it gets is
// for td_free.
TD_API TD_MUST_USE td_status td_compile_program(td_session *session, const void *code, size_t code_bytes,
                                                const td_program_options *options, td_handle *program,
                                                td_program_info **info, td_future **done);
// The same, with what the server's error messages and log call the program, such as its function or file. The name may
// be NULL. No cache looks at it. One of more than 255 bytes loses its middle.
TD_API TD_MUST_USE td_status td_compile_named_program(td_session *session, const char *name, const void *code,
                                                      size_t code_bytes, const td_program_options *options,
                                                      td_handle *program, td_program_info **info, td_future **done);

typedef struct td_gang_program_options {
  uint32_t replica_count, partition_count;  // 0 leaves a count as the program has it.
  // The leaves whose sharding the compiler chooses, if the program gives them none.
  td_ints chosen_parameters, chosen_results;
} td_gang_program_options;

// The same, for a program that runs on several devices. One handle serves them all.
TD_API TD_MUST_USE td_status td_compile_gang_program(td_session *session, const char *name, const void *code,
                                                     size_t code_bytes, const td_program_options *options,
                                                     const td_gang_program_options *gang, td_handle *program,
                                                     td_program_info **info, td_future **done);
// Waits for a program. The info has no dumps, and is for td_free.
TD_API TD_MUST_USE td_status td_get_program_info(td_session *session, td_handle program, td_program_info **info,
                                                 td_future **done);

typedef struct td_execute_options {
  uint32_t device;  // The arguments must be there.
  // Releases the arguments, even if the run fails, so that results can take their memory.
  bool donate;
  td_ints kept_arguments;  // The positions that `donate` leaves alone.
  // If not 0, the number of arrays and tokens in the result; `result` then gets a handle for each, depth first.
  size_t result_leaves;
  // If not 0, a run that has not ended after this long, its waiting included, stops with DEADLINE_EXCEEDED.
  double timeout_seconds;
  // With `donate`: the arguments lose their values only once the run goes to its device, so they outlive one that is
  // refused. The caller still releases them.
  bool donate_on_start;
} td_execute_options;

// Runs a program once, with one value for each parameter. A session's runs on one device happen in order. `result`
// may be NULL to discard the result. The future is ready when the result is.
TD_API TD_MUST_USE td_status td_execute(td_session *session, td_handle program, td_handles arguments,
                                        const td_execute_options *options, td_handle *result, td_future **done);
// The same, for a run that matters only for its results. Once they are all released and no request needs them, it
// soon stops with CANCELLED, though it has a future or its program has feeds.
TD_API TD_MUST_USE td_status td_execute_for_results(td_session *session, td_handle program, td_handles arguments,
                                                    const td_execute_options *options, td_handle *result,
                                                    td_future **done);

// A run on several devices is a gang, with a part on each. A part's rank is replica * partition_count + partition.
typedef struct td_gang_options {
  td_ints devices;        // One for each rank.
  bool only_for_results;  // As td_execute_for_results.
  // For a gang across a job: each rank's member, and which of them this is. Otherwise `members` is empty.
  td_ints members;
  uint32_t member;
  // The same for all members. With 0 the run needs no job, and may exchange nothing with other members.
  uint64_t launch;
} td_gang_options;

// `arguments` has a row for each of this session's parts, in the order of their ranks, and `results` gets such rows.
// The options are about one row, and their `device` is ignored. The parts start together, and succeed or fail together.
// Each uses the queues of its own device, for which `*done` is the `run`.
TD_API TD_MUST_USE td_status td_execute_gang(td_session *session, td_handle program, td_handles arguments,
                                             const td_gang_options *gang, const td_execute_options *options,
                                             td_handle *results, td_future **done);

// ---- Jobs ----
//
// A job is several sessions, its members, whose gangs exchange data. They may be with any servers. Each opens the job,
// hands its address to the others by any means, and joins. A session is in at most one job, until it ends.

#define TD_JOB_SECRET_BYTES 32
// Random bytes that all members know, and nobody else.
typedef struct td_job_secret {
  uint8_t bytes[TD_JOB_SECRET_BYTES];
} td_job_secret;

// It may be copied as it is to a process on another host.
typedef struct td_member_address {
  uint32_t size;
  uint8_t bytes[508];
} td_member_address;

// Fails with FAILED_PRECONDITION unless the server has a network for jobs.
TD_API TD_MUST_USE td_status td_open_job(td_session *session, const td_job_secret *secret, uint32_t member,
                                         uint32_t member_count, td_member_address *address);
// Takes the addresses of all members in order, and is done when all have joined. After a failure the session is in no
// job.
TD_API TD_MUST_USE td_status td_join_job(td_session *session, const td_member_address *addresses, size_t count,
                                         td_future **done);

// ---- Feeds ----
//
// A session has a bounded queue in each direction for each device and channel. An entry is one value of any shape,
// and one instruction moves one entry. A run waits while its infeed is empty or its outfeed is full.

typedef struct td_feed_queue {
  uint32_t device;
  int64_t channel;    // 0 is for infeed and outfeed. The others are for recv and send.
  td_future *run;     // May be NULL. A future from td_execute: calls stop waiting when that run has ended.
  bool for_run_only;  // No other run takes what is put, which is dropped with that one. Only its entries are taken.
  double timeout_seconds;  // If not 0, how long td_infeed_put and td_outfeed_take wait before DEADLINE_EXCEEDED.
} td_feed_queue;

// Appends an entry, before or during a run. Waits while the queue is full; ABORTED if `queue.run` ends meanwhile.
TD_API TD_MUST_USE td_status td_infeed_put(td_session *session, td_feed_queue queue, td_literal entry,
                                           td_future **done);
// Waits until `queue.run` needs an entry that has not been put, and gives its shape, which is for td_free. Gives NULL
// once the run has ended.
TD_API TD_MUST_USE td_status td_infeed_wanted(td_session *session, td_feed_queue queue, td_shape **shape);
// No more entries will come, until td_reset_device. A run that wants one more fails with OUT_OF_RANGE.
TD_API TD_MUST_USE td_status td_infeed_close(td_session *session, td_feed_queue queue);
// Waits for the next entry and gives it as a new literal. Gives NULL once `queue.run` has ended, well or not, and all
// its entries are taken. The entry leaves the queue only as the caller gets it: when this returns, or with `done` when
// a call says that the future is ready. After any failure it is still there.
TD_API TD_MUST_USE td_status td_outfeed_take(td_session *session, td_feed_queue queue, td_literal **entry,
                                             td_future **done);
// The same, for a caller that may yet fail to store the entry. The queue keeps it, hidden from other readers, until
// `*receipt` is confirmed. If that is declined, the device is reset or the session ends, the entry returns to its
// place. The receipt is 0 if there is no entry.
TD_API TD_MUST_USE td_status td_outfeed_borrow(td_session *session, td_feed_queue queue, td_literal **entry,
                                               uint64_t *receipt, td_future **done);
// These two wait for the server, and accept 0.
TD_API TD_MUST_USE td_status td_outfeed_confirm(td_session *session, td_feed_queue queue, uint64_t receipt);
TD_API TD_MUST_USE td_status td_outfeed_decline(td_session *session, td_feed_queue queue, uint64_t receipt);

// ---- Publishing ----
//
// A name stands for a value or a queue until it is removed, even after its publisher has gone. It belongs to the
// user, so all of a user's sessions see it. Another user's shared name is written USER:NAME. A server that has a data
// folder stores it there before it answers, so it outlasts a crash. A queue's entries outlast only an orderly restart.

typedef struct td_publish_options {
  bool shared;   // With every user of the server.
  bool replace;  // Otherwise a name in use gives ALREADY_EXISTS.
  // Kept for td_lookup. The names end in NULL, and there is one for each array or token of the value, depth first.
  const char *const *leaf_names;
  const char *metadata;
  bool memory_only;  // Nothing is written, and the name ends with the server.
} td_publish_options;

typedef struct td_published {
  const char *user, *name;
  bool shared, is_queue;
  uint32_t device;
  uint64_t bytes;
  const char *summary;  // For people: the start of the shape, or what the queue holds.
  double seconds;       // Since it was published.
  // From td_lookup of a value only.
  td_shape shape;
  size_t leaf_name_count;
  const char *const *leaf_names;
  const char *metadata;
  bool is_stored;   // Otherwise it ends with the server.
  bool is_damaged;  // Its file is, so td_lookup fails with DATA_LOSS.
} td_published;

typedef struct td_published_list {
  size_t count;
  const td_published *items;
} td_published_list;

// Waits for the value, and until it is stored. The handle stays valid. Nothing can change the value from now on:
// donating it only releases the handle.
TD_API TD_MUST_USE td_status td_publish(td_session *session, const char *name, td_handle value,
                                        const td_publish_options *options);
// Gives a new handle to the one copy of a published value, on the device `(*about)->device`. Either result may be
// NULL; without `value`, the name may be a queue's. What `about` gets is for td_free.
TD_API TD_MUST_USE td_status td_lookup(td_session *session, const char *name, td_handle *value, td_published **about);
// Publishes both directions of one of this session's queues.
TD_API TD_MUST_USE td_status td_publish_queue(td_session *session, const char *name, td_feed_queue queue,
                                              const td_publish_options *options);
// Makes a published queue serve `channel`, which this session has not used on the queue's device, until
// td_reset_device. This session's feed calls and runs then use it, as do those of every other that has attached it.
TD_API TD_MUST_USE td_status td_attach_queue(td_session *session, const char *name, int64_t channel,
                                             td_feed_queue *queue);
// Those who have looked it up keep what they have.
TD_API TD_MUST_USE td_status td_unpublish(td_session *session, const char *name);
// This user's names and the shared ones, or all for an operator, oldest first. The list is for td_free.
TD_API TD_MUST_USE td_status td_list_published(td_session *session, td_published_list **list);

// ---- Building programs ----
//
// No call that adds to a program fails visibly: the builder keeps its first error, later calls do nothing, and
// td_builder_program reports it. A builder copies what it is given. It is for one thread at a time.

typedef struct td_program_builder td_program_builder;
// The result of an op, and a finished sub-computation. Both live as long as their builder.
typedef struct td_op td_op;
typedef struct td_subroutine td_subroutine;

typedef struct td_ops {
  size_t count;
  td_op *const *items;
} td_ops;
#define TD_OPS(...) ((td_ops){TD_LIST_(td_op *, __VA_ARGS__)})
#define TD_NO_OPS ((td_ops){0, NULL})
#define TD_NO_INTS ((td_ints){0, NULL})

// Without memory the result is NULL, which every call accepts and td_builder_program reports.
TD_API td_program_builder *td_builder_new(const char *name);
// For what td_builder_new gave. Frees its nested builders too.
TD_API void td_builder_free(td_program_builder *builder);
// A builder for a sub-computation, which shares the error of `builder`. Its ops cannot use those of another builder.
TD_API td_program_builder *td_builder_nested(td_program_builder *builder, const char *name);
// Ends the nested builder that `root` is from. Any number of ops of the program can call the result.
TD_API td_subroutine *td_builder_finish(td_op *root);
// The subroutine that applies one op to two scalars, for example td_builder_scalar_op(b, TD_F32, td_op_add).
TD_API td_subroutine *td_builder_scalar_op(td_program_builder *builder, td_type type, td_op *op(td_op *, td_op *));
TD_API void td_builder_alias(td_program_builder *builder, td_alias alias);

// XLA's numbers. With TD_OPERANDS_HIGH a GPU may round the f32 operands of a product to TF32. The default keeps all
// their bits, unless the program is run with `tensorctl --tf32`.
typedef enum td_operand_precision { TD_OPERANDS_DEFAULT, TD_OPERANDS_HIGH, TD_OPERANDS_HIGHEST } td_operand_precision;
// For the dots and convolutions that are added to this builder from now on.
TD_API void td_builder_set_precision(td_program_builder *builder, td_operand_precision precision);

// Ends the program, with `root` as its result, and gives it as an HloModuleProto or as HLO text that ends in a NUL.
// Both live as long as the builder. These may be called again with the same root.
TD_API TD_MUST_USE td_status td_builder_program(td_op *root, const void **code, size_t *code_bytes);
TD_API TD_MUST_USE td_status td_builder_text(td_op *root, const char **text);
// td_builder_program, then td_compile_program.
TD_API TD_MUST_USE td_status td_compile_built(td_session *session, td_op *root, const td_program_options *options,
                                              td_handle *program, td_program_info **info, td_future **done);

// After an error, its type is TD_INVALID_TYPE.
TD_API td_shape td_op_shape(const td_op *op);

// ---- Ops ----
//
// Each means what it means in XLA, and its shape is inferred. Where several arrays go in as a td_ops, several come
// out as a tuple.

typedef enum td_direction { TD_DIR_EQ, TD_DIR_NE, TD_DIR_LT, TD_DIR_LE, TD_DIR_GT, TD_DIR_GE } td_direction;
// These have XLA's numbers.
typedef enum td_fft_type { TD_FFT_FORWARD, TD_FFT_INVERSE, TD_FFT_REAL, TD_FFT_INVERSE_REAL } td_fft_type;
typedef enum td_transpose_a { TD_A_PLAIN = 1, TD_A_TRANSPOSE, TD_A_ADJOINT } td_transpose_a;
typedef enum td_distribution { TD_DISTRIBUTION_UNIFORM = 1, TD_DISTRIBUTION_NORMAL } td_distribution;
typedef enum td_rng_algorithm { TD_ALGORITHM_DEFAULT, TD_ALGORITHM_THREE_FRY, TD_ALGORITHM_PHILOX } td_rng_algorithm;

// -- Sources --

// Parameters are numbered from 0, without gaps.
TD_API td_op *td_op_parameter(td_program_builder *builder, size_t number, td_shape shape);
TD_API td_op *td_op_constant(td_program_builder *builder, td_literal literal);
// A float type rounds the value. Any other type must hold it exactly.
TD_API td_op *td_op_scalar(td_program_builder *builder, td_type type, double value);
TD_API td_op *td_op_iota(td_program_builder *builder, td_shape shape, int64_t dimension);
// Uniform in [a, b), or normal with mean a and standard deviation b.
TD_API td_op *td_op_rng(td_distribution distribution, td_op *a, td_op *b, td_ints dims);
// Gives the next state and the bits.
TD_API td_op *td_op_rng_bit_generator(td_rng_algorithm algorithm, td_op *state, td_shape bits);

// -- Elementwise --
// Operands of one op are broadcast against each other: a scalar to any shape, and a dimension of size 1 to any size.
// Any other operand of lower rank needs td_op_along.

// Says which dimensions of the other operands those of `x` lie along, in rising order: XLA's broadcast dimensions.
// td_op_add(matrix, td_op_along(row, TD_INTS(1))) adds a row to each row.
TD_API td_op *td_op_along(td_op *x, td_ints dimensions);

typedef td_op *td_unary_op(td_op *x);
TD_API td_unary_op td_op_abs, td_op_acos, td_op_acosh, td_op_asin, td_op_asinh, td_op_atanh, td_op_cbrt, td_op_ceil,
    td_op_clz, td_op_cos, td_op_cosh, td_op_digamma, td_op_erf, td_op_exp, td_op_exp2, td_op_expm1, td_op_floor,
    td_op_imag, td_op_is_finite, td_op_lgamma, td_op_log, td_op_log1p, td_op_log2, td_op_logistic, td_op_negate,
    td_op_not, td_op_popcnt, td_op_real, td_op_round_away, td_op_round_even, td_op_rsqrt, td_op_sign, td_op_sin,
    td_op_sinh, td_op_sqrt, td_op_tan, td_op_tanh;

typedef td_op *td_binary_op(td_op *x, td_op *y);
TD_API td_binary_op td_op_add, td_op_and, td_op_atan2, td_op_complex, td_op_divide, td_op_maximum, td_op_minimum,
    td_op_mulhi, td_op_multiply, td_op_or, td_op_power, td_op_remainder, td_op_shift_left, td_op_shift_right_arithmetic,
    td_op_shift_right_logical, td_op_subtract, td_op_xor;
TD_API td_binary_op td_op_eq, td_op_ne, td_op_lt, td_op_le, td_op_gt, td_op_ge;
// Any elementwise op that takes only operands, by its name in HLO text. The functions above are short for this.
TD_API td_op *td_op_elementwise(const char *name, td_ops operands);

// In the total order, -NaN < -infinity, -0 < +0 and +infinity < +NaN.
TD_API td_op *td_op_compare(td_op *x, td_op *y, td_direction direction, bool total_order);
TD_API td_op *td_op_select(td_op *predicate, td_op *if_true, td_op *if_false);
TD_API td_op *td_op_clamp(td_op *low, td_op *x, td_op *high);
// x * y + z, rounded once.
TD_API td_op *td_op_fma(td_op *x, td_op *y, td_op *z);
TD_API td_op *td_op_convert(td_op *x, td_type type);
TD_API td_op *td_op_bitcast_convert(td_op *x, td_type type);
TD_API td_op *td_op_reduce_precision(td_op *x, int exponent_bits, int mantissa_bits);

// -- Moving data --

// Puts new dimensions before those of `x`.
TD_API td_op *td_op_broadcast(td_op *x, td_ints new_dims);
// Dimension i of `x` becomes dimension `dimensions[i]` of the result, and has its size or size 1.
TD_API td_op *td_op_broadcast_in_dim(td_op *x, td_ints dims, td_ints dimensions);
TD_API td_op *td_op_reshape(td_op *x, td_ints dims);
TD_API td_op *td_op_transpose(td_op *x, td_ints permutation);
TD_API td_op *td_op_reverse(td_op *x, td_ints dimensions);
TD_API td_op *td_op_concatenate(td_ops arrays, int64_t dimension);
// `strides` and `interior` may be TD_NO_INTS.
TD_API td_op *td_op_slice(td_op *x, td_ints starts, td_ints limits, td_ints strides);
TD_API td_op *td_op_pad(td_op *x, td_op *value, td_ints low, td_ints high, td_ints interior);
// One integer scalar for each dimension, clamped so that the slice fits.
TD_API td_op *td_op_dynamic_slice(td_op *x, td_ops starts, td_ints sizes);
TD_API td_op *td_op_dynamic_update_slice(td_op *x, td_op *update, td_ops starts);

// Gather and scatter mirror each other. The comments give XLA's names for each.
typedef struct td_index_dims {
  td_ints window_dims;            // offset_dims; update_window_dims
  td_ints collapsed_dims;         // collapsed_slice_dims; inserted_window_dims
  td_ints index_map;              // start_index_map; scatter_dims_to_operand_dims
  td_ints operand_batching_dims;  // operand_batching_dims; input_batching_dims
  td_ints indices_batching_dims;  // start_indices_batching_dims; scatter_indices_batching_dims
  int64_t index_vector_dim;
} td_index_dims;

TD_API td_op *td_op_gather(td_op *x, td_op *indices, td_index_dims dims, td_ints slice_sizes);
TD_API td_op *td_op_scatter(td_ops arrays, td_op *indices, td_ops updates, td_subroutine *combine, td_index_dims dims);
// Stable. `less` takes two scalars for each array.
TD_API td_op *td_op_sort(td_ops arrays, td_subroutine *less, int64_t dimension);
// Along the last dimension. Gives the values and their s32 indices.
TD_API td_op *td_op_topk(td_op *x, int64_t k, bool largest);

// -- Reductions and linear algebra --

typedef enum td_padding {
  TD_PADDING_VALID,  // None but `pad_low` and `pad_high`.
  TD_PADDING_SAME,   // As much as gives ceil(size / stride) positions. An odd one goes at the high end.
} td_padding;

// Each list has an entry for each dimension that the window moves in, or is empty for the default.
typedef struct td_window_options {
  td_ints size;  // A convolution takes it from its kernel.
  td_ints stride;
  td_padding padding;
  td_ints pad_low, pad_high, base_dilation, window_dilation;
  td_ints reversal;  // 0 or 1, for a convolution.
} td_window_options;

TD_API td_op *td_op_map(td_ops arrays, td_subroutine *function);
// `combine` takes a scalar for each array, twice over.
TD_API td_op *td_op_reduce(td_ops arrays, td_ops initial, td_subroutine *combine, td_ints dimensions);
TD_API td_op *td_op_reduce_window(td_ops arrays, td_ops initial, td_subroutine *combine, td_window_options window);
// `step` takes a slice of each input along `dimension`, and the carries. It gives a tuple of a slice of each output,
// and the next carries. The result is a tuple of the outputs and the last carries.
TD_API td_op *td_op_scan(td_ops inputs, td_ops carries, td_subroutine *step, int64_t dimension, bool is_reverse);
TD_API td_op *td_op_select_and_scatter(td_op *x, td_op *source, td_op *initial, td_subroutine *select,
                                       td_subroutine *combine, td_window_options window);

typedef struct td_dot_dims {
  td_ints lhs_contracting, rhs_contracting, lhs_batch, rhs_batch;
} td_dot_dims;

// Contracts the last dimension of `x` with the first of `y`. Each is a vector or a matrix.
TD_API td_op *td_op_dot(td_op *x, td_op *y);
// The result's `type` may be TD_INVALID_TYPE for the wider of the operands' types.
TD_API td_op *td_op_dot_general(td_op *x, td_op *y, td_dot_dims dims, td_type type);
// Dimension `ragged` of `x` is cut into groups of these sizes. If it is a free one, `y_group` names the dimension of
// `y` that picks each group's matrix. If it is contracted, `y_group` is TD_NO_INTS, and each group gives its own sum.
TD_API td_op *td_op_ragged_dot(td_op *x, td_op *y, td_op *group_sizes, td_dot_dims dims, int64_t ragged,
                               td_ints y_group);

typedef struct td_convolution_options {
  // As in HLO text: "b01f_01io->b01f" has features last. The default has them first: "bf01_oi01->bf01", and so on.
  const char *labels;
  td_window_options window;
  int64_t feature_groups, batch_groups;  // The default is 1.
  td_type type;                          // As for td_op_dot_general.
} td_convolution_options;

TD_API td_op *td_op_convolution(td_op *input, td_op *kernel, td_convolution_options options);
TD_API td_op *td_op_fft(td_op *x, td_fft_type type, td_ints lengths);
TD_API td_op *td_op_cholesky(td_op *a, bool lower);
// With partial pivoting. Gives both factors in one array, the row that each step swapped in, and the rows' permutation.
TD_API td_op *td_op_lu(td_op *a);
// As LAPACK's geqrf. Gives R with the reflectors below it, and their factors.
TD_API td_op *td_op_qr(td_op *a);
// As LAPACK's orgqr. Gives the first columns of the product of such reflectors, as many as `reflectors` has.
TD_API td_op *td_op_householder_product(td_op *reflectors, td_op *factors);
// Reads one triangle of a Hermitian matrix. Gives the eigenvectors as columns, and the eigenvalues in rising order.
TD_API td_op *td_op_eigh(td_op *a, bool lower);
// Gives the eigenvalues, an empty array and the right eigenvectors, all complex. Only the `cpu` device has this op.
TD_API td_op *td_op_eig(td_op *a, bool with_vectors);

typedef enum td_singular_vectors { TD_VECTORS_NONE, TD_VECTORS_THIN, TD_VECTORS_FULL } td_singular_vectors;
// Gives the singular values in falling order, U and V^H. Vectors that are not wanted are empty, here and above.
TD_API td_op *td_op_svd(td_op *a, td_singular_vectors vectors);

typedef struct td_solve_options {
  bool left_side, lower, unit_diagonal;
  td_transpose_a transpose_a;  // The default is TD_A_PLAIN.
} td_solve_options;

// Solves a x = b with `left_side`, and otherwise x a = b.
TD_API td_op *td_op_triangular_solve(td_op *a, td_op *b, td_solve_options options);

// Training gives (result, mean, variance), and grad the gradients of (x, scale, offset).
TD_API td_op *td_op_batch_norm_inference(td_op *x, td_op *scale, td_op *offset, td_op *mean, td_op *variance,
                                         float epsilon, int64_t feature_dimension);
TD_API td_op *td_op_batch_norm_training(td_op *x, td_op *scale, td_op *offset, float epsilon,
                                        int64_t feature_dimension);
TD_API td_op *td_op_batch_norm_grad(td_op *x, td_op *scale, td_op *mean, td_op *variance, td_op *result_gradient,
                                    float epsilon, int64_t feature_dimension);

// -- Tuples and control flow --

TD_API td_op *td_op_tuple(td_program_builder *builder, td_ops elements);
TD_API td_op *td_op_get_tuple_element(td_op *tuple, size_t index);
TD_API td_op *td_op_call(td_program_builder *builder, td_subroutine *callee, td_ops arguments);
TD_API td_op *td_op_while(td_subroutine *condition, td_subroutine *body, td_op *initial);
// There is one branch for each argument. A pred selects the first of two if true. An s32 selects by number, and the
// last if it is out of range.
TD_API td_op *td_op_conditional(td_op *selector, td_ops arguments, td_subroutine *const *branches);
// Both give their operand, of any shape.
TD_API td_unary_op td_op_copy, td_op_opt_barrier;
TD_API td_op *td_op_after_all(td_program_builder *builder, td_ops tokens);
TD_API td_op *td_op_add_dependency(td_op *x, td_op *token);

// -- Feeds --
// These happen in the order in which they are added, used or not. Infeed and recv give the data, and the others a
// token. A channel is not 0.

TD_API td_op *td_op_infeed(td_program_builder *builder, td_shape shape);
TD_API td_op *td_op_outfeed(td_op *x);
TD_API td_op *td_op_recv(td_program_builder *builder, td_shape shape, int64_t channel);
TD_API td_op *td_op_send(td_op *x, int64_t channel);

// -- Collectives --

// The program is for replicas x partitions devices, and otherwise for one. Say it before the first collective.
// A device's rank is replica * partitions + partition.
TD_API void td_builder_set_devices(td_program_builder *builder, size_t replicas, size_t partitions);

TD_API td_op *td_op_replica_id(td_program_builder *builder);
TD_API td_op *td_op_partition_id(td_program_builder *builder);
// These join all replicas of a partition. The permute sends from replica 0 to itself, and the others get zeros.
TD_API td_op *td_op_all_gather(td_op *x, int64_t dimension);
TD_API td_op *td_op_all_to_all(td_op *x, int64_t dimension);
TD_API td_op *td_op_all_reduce(td_op *x, td_subroutine *combine);
TD_API td_op *td_op_reduce_scatter(td_op *x, td_subroutine *combine, int64_t dimension);
TD_API td_unary_op td_op_collective_broadcast, td_op_collective_permute;

// Lists of ranks, in the order in which an op gathers or reduces. Each rank is in one. No lists at all mean one of all.
typedef struct td_groups {
  size_t count;
  const td_ints *items;
} td_groups;

TD_API td_op *td_op_all_gather_among(td_op *x, int64_t dimension, td_groups groups);
TD_API td_op *td_op_all_to_all_among(td_op *x, int64_t dimension, td_groups groups);
TD_API td_op *td_op_all_reduce_among(td_op *x, td_subroutine *combine, td_groups groups);
TD_API td_op *td_op_reduce_scatter_among(td_op *x, td_subroutine *combine, int64_t dimension, td_groups groups);
// From the first of each group. A rank may be in none, and then gets zeros.
TD_API td_op *td_op_collective_broadcast_among(td_op *x, td_groups groups);
// `pairs` has a source rank, its target, the next source, and so on. A rank that is no target gets zeros.
TD_API td_op *td_op_collective_permute_among(td_op *x, td_ints pairs);
// Sends runs of the rows of `input`, and gives `output` with the rows that came. The four lists have equally many
// entries for each member of the group. `output_offsets` are places in the receivers' outputs.
TD_API td_op *td_op_ragged_all_to_all_among(td_op *input, td_op *output, td_op *input_offsets, td_op *send_sizes,
                                            td_op *output_offsets, td_op *receive_sizes, td_groups groups);

#ifdef __cplusplus
}
#endif

#endif
