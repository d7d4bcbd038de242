// A client says nothing until the server has proved who it is.
#include <netinet/in.h>
#include <openssl/pem.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/session/socket.h"
#include "core/wire/address.h"
#include "core/wire/proof.h"
#include "tests/server/peer.h"

#define SECRET "open-sesame"

static void start_with_token(const char *token) {
  write_file(path_of("server's"), token);
  write_file(path_of("client's"), SECRET "\n");
  start_server(FLAGS("--listen", "127.0.0.1:0", "--token-file", path_of("server's"), "--state-dir", path_of("state")));
}

static td_status visit(const char *address) {
  td_session *remote = NULL;
  TD_TRY(td_connect(&(td_connect_options){address, .token_file = path_of("client's"), .name = "visitor"}, &remote));
  run_scale(remote, CPU, 300000, 3, "telltale");
  td_disconnect(remote);
  return NULL;
}

// ---- TCP ----

// Passes one connection on, and keeps what the client has sent.
typedef struct relay {
  int listener, server;
  size_t size;
  char heard[2 << 20];
} relay;

static void *pass_on(void *context) {
  relay *self = context;
  struct pollfd ends[] = {{accept(self->listener, NULL, NULL), POLLIN}, {self->server, POLLIN}};
  char piece[BUFSIZ];
  while (poll(ends, 2, -1) > 0) {
    bool is_from_server = !ends[0].revents;
    ssize_t bytes = read(ends[is_from_server].fd, piece, sizeof piece);
    if (bytes <= 0 || send(ends[!is_from_server].fd, piece, (size_t)bytes, MSG_NOSIGNAL) != bytes) break;
    if (is_from_server || self->size + (size_t)bytes > sizeof self->heard) continue;
    memcpy(self->heard + self->size, piece, (size_t)bytes);
    self->size += (size_t)bytes;
  }
  close(ends[0].fd);
  return NULL;
}

START_TEST(whoever_relays_a_shared_token_hears_nothing) {
  start_with_token(SECRET);
  static relay middle;
  struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  middle.listener = socket(AF_INET, SOCK_STREAM, 0);
  middle.server = dial_to(tcp_address());
  ck_assert(bind(middle.listener, (struct sockaddr *)&address, sizeof address) == 0 &&
            listen(middle.listener, 1) == 0 &&
            getsockname(middle.listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
  pthread_t thread;
  ck_assert_int_eq(pthread_create(&thread, NULL, pass_on, &middle), 0);
  ASSERT_OK(visit(td_arena_printf(&arena, "127.0.0.1:%d", ntohs(address.sin_port))));
  pthread_join(thread, NULL);
  close(middle.server);
  ck_assert_uint_gt(middle.size, 4 * 300000);
  ck_assert(!memmem(middle.heard, middle.size, SECRET, strlen(SECRET)));
  ck_assert(!memmem(middle.heard, middle.size, "telltale", strlen("telltale")));
  AWAIT(strstr(server_log(), "name=visitor via=tls"));
}

START_TEST(a_direct_connection_on_loopback_leaves_tls) {
  if (_i) ck_assert_int_eq(run_token_command("alice", FLAGS("add", "alice")), 0);
  start_with_token(SECRET);
  ASSERT_OK(visit(tcp_address()));
  AWAIT(strstr(server_log(), "name=visitor via=tcp"));
}

START_TEST(a_server_without_the_token_gets_no_hello) {
  start_with_token("a guess");
  ASSERT_FAILS(visit(tcp_address()), TD_UNAUTHENTICATED, "could not prove");
  AWAIT(strstr(server_log(), "left after its Challenge"));
  ck_assert_ptr_nonnull(strstr(server_log(), " requests=1 "));
}

static X509 *make_certificate(const char *folder) {
  ck_assert_int_eq(run_token_command("out", FLAGS("add", "alice")), 0);
  FILE *file = fopen(path_of("state/certificate.pem"), "re");
  X509 *certificate = PEM_read_X509(file, NULL, NULL, NULL);
  ck_assert(certificate && fclose(file) == 0 && rename(path_of("state"), path_of(folder)) == 0);
  return certificate;
}

static bool agree(const uint8_t *token, const X509 *seen, const uint8_t *servers_token, const X509 *servers) {
  td_exchange client, server;
  td_digest expected, given;
  ASSERT_OK(td_exchange_start(false, token, seen, &client));
  ASSERT_OK(td_exchange_start(true, servers_token, servers, &server));
  ASSERT_OK(td_exchange_finish(&client, (td_bytes){server.share, TD_SHARE_BYTES}, &expected));
  ASSERT_OK(td_exchange_finish(&server, (td_bytes){client.share, TD_SHARE_BYTES}, &given));
  return memcmp(&expected, &given, sizeof given) == 0;
}

START_TEST(a_proof_holds_for_one_token_and_one_certificate) {
  X509 *real = make_certificate("real"), *other = make_certificate("other");
  const uint8_t token[32] = {1}, guess[32] = {2};
  ck_assert(agree(token, real, token, real));
  ck_assert(!agree(token, real, guess, real));
  ck_assert(!agree(token, other, token, real));

  // From -1 to 1, a share would decide the key without the token.
  td_exchange client;
  uint8_t share[TD_SHARE_BYTES] = {0};
  ASSERT_OK(td_exchange_start(false, token, real, &client));
  for (int i = 0; i < 5; i++) {
    BIGNUM *number = i < 2 ? BN_new() : BN_get_rfc3526_prime_2048(NULL);
    ck_assert(BN_add_word(number, i) && BN_sub_word(number, i < 2 ? 0 : 3) &&
              BN_bn2binpad(number, share, sizeof share) > 0);
    BN_free(number);
    ASSERT_FAILS(td_exchange_finish(&client, (td_bytes){share, sizeof share}, &(td_digest){0}), TD_UNAUTHENTICATED,
                 "proves nothing");
  }
  ASSERT_FAILS(td_exchange_finish(&client, (td_bytes){share, 1}, &(td_digest){0}), TD_UNAUTHENTICATED, "has 1 bytes");
  X509_free(real);
  X509_free(other);
}

START_TEST(plain_frames_on_loopback_can_say_hello_but_not_challenge) {
  start_with_token(SECRET);
  int peer = dial_to(tcp_address());
  ASSERT_FAILS(call(peer, NEW_CALL(challenge), NO_BYTES, NULL), TD_FAILED_PRECONDITION, "over TLS");
  expect_end(peer);
  Td__Request *request = NEW_CALL(hello);
  request->hello->version = TD_PROTOCOL_VERSION;
  request->hello->token = SECRET;
  ASSERT_OK(call(peer = dial_to(tcp_address()), request, NO_BYTES, NULL));
  close(peer);
}

// ---- Unix sockets ----

enum { CLIENT = 54321, STRANGER = 54322, TEAM = 54323 };

static const struct {
  const char *socket, *named;
  uid_t user;
  gid_t group;
  mode_t mode;
  bool is_believed;
} listeners[] = {
    {"public/s", NULL, CLIENT, CLIENT, 0600, true},
    {"public/s", NULL, 0, 0, 0666, true},
    {"public/s", NULL, STRANGER, TEAM, 0660, true},
    {"home/s", NULL, STRANGER, STRANGER, 0666, true},
    {"home/s", "public/own link", STRANGER, STRANGER, 0666, true},
    {"public/s", NULL, STRANGER, STRANGER, 0666, false},
    {"public/s", NULL, STRANGER, TEAM, 0666, false},
    {"public/planted/s", NULL, STRANGER, STRANGER, 0666, false},
    {"home/s", "public/planted link/s", STRANGER, STRANGER, 0666, false},
    {"home/s", "link/s", STRANGER, STRANGER, 0666, false},
    {"public/tensord.sock", NULL, STRANGER, TEAM, 0660, false},  // The default address.
};

static void make_folder(const char *name, uid_t owner, mode_t mode) {
  ck_assert(mkdir(path_of(name), 0) == 0 && chmod(path_of(name), mode) == 0 && chown(path_of(name), owner, owner) == 0);
}

static void make_link(const char *name, const char *target, uid_t owner) {
  ck_assert(symlink(target, path_of(name)) == 0 && lchown(path_of(name), owner, owner) == 0);
}

START_TEST(a_socket_that_anybody_could_have_made_is_refused) {
  ck_assert_int_eq(chmod(path_of("."), 0755), 0);
  make_folder("public", 0, 01777);
  make_folder("public/planted", STRANGER, 0755);
  make_folder("home", STRANGER, 0755);
  make_link("public/own link", "../home/s", CLIENT);
  make_link("public/planted link", path_of("home"), STRANGER);
  make_link("link", "public/planted link/", 0);
  setenv("XDG_RUNTIME_DIR", path_of("public"), 1);
  td_address bound;
  ASSERT_OK(td_address_parse(td_arena_printf(&arena, "unix:%s", path_of(listeners[_i].socket)), &bound));
  int listener = socket(AF_UNIX, SOCK_STREAM, 0), peer = -1;
  ck_assert(bind(listener, (struct sockaddr *)&bound.local, sizeof bound.local) == 0 &&
            chown(bound.local.sun_path, listeners[_i].user, listeners[_i].group) == 0 &&
            chmod(bound.local.sun_path, listeners[_i].mode) == 0);
  ck_assert(seteuid(listeners[_i].user) == 0 && listen(listener, 2) == 0 && seteuid(0) == 0);

  const char *name = listeners[_i].named ? listeners[_i].named : listeners[_i].socket;
  const char *address = td_arena_printf(&arena, "unix:%s", path_of(name));
  ck_assert(setegid(TEAM) == 0 && seteuid(CLIENT) == 0);
  if (!listeners[_i].is_believed) {
    ASSERT_FAILS(td_connect(&(td_connect_options){address}, &(td_session *){0}), TD_PERMISSION_DENIED, "uid is 54322");
    ck_assert_int_eq(read(accept(listener, NULL, NULL), &(char){0}, 1), 0);
    setenv("TENSORD_SERVER_UID", "54322", 1);
  }
  ASSERT_OK(td_dial(address, TD_NAMED_SOCKET, 10, &peer));
  ck_assert(seteuid(0) == 0 && setegid(0) == 0);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("identity");
  TCase *tests = add_case(suite, "identity");
  tcase_add_test(tests, whoever_relays_a_shared_token_hears_nothing);
  tcase_add_loop_test(tests, a_direct_connection_on_loopback_leaves_tls, 0, 2);
  tcase_add_test(tests, a_server_without_the_token_gets_no_hello);
  tcase_add_test(tests, a_proof_holds_for_one_token_and_one_certificate);
  tcase_add_test(tests, plain_frames_on_loopback_can_say_hello_but_not_challenge);
  // Only root can listen as somebody else.
  if (geteuid() == 0)
    tcase_add_loop_test(tests, a_socket_that_anybody_could_have_made_is_refused, 0, TD_COUNT(listeners));
  return suite;
}
