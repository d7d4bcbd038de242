#include "client/session/tls.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "client/session/socket.h"
#include "core/wire/tls.h"

enum { RECORDS_PER_WRITE = 8, BUFFER_BYTES = (RECORDS_PER_WRITE + 1) * TD_TLS_RECORD_BYTES };

struct td_session_tls {
  int socket;
  SSL_CTX *context;
  SSL *ssl;
  td_fingerprint expected, met;
  char record[TD_TLS_RECORD_BYTES], outgoing[BUFFER_BYTES], incoming[BUFFER_BYTES];
};

// Takes the place of the search for an authority. OpenSSL still checks that the server has the certificate's key.
static int check_fingerprint(X509_STORE_CTX *store, void *context) {
  td_session_tls *tls = context;
  tls->met = td_certificate_fingerprint(X509_STORE_CTX_get0_cert(store));
  if (strcasecmp(tls->met.text, tls->expected.text) == 0) return 1;
  X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
  return 0;
}

static bool is_on_loopback(int socket) {
  struct sockaddr_storage peer = {0};
  getpeername(socket, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
  return td_is_loopback((struct sockaddr *)&peer);
}

static td_status prepare(td_session_tls *tls, const char *host, const td_token *token) {
  TD_TRY(td_tls_context_create(TLS_client_method(), &tls->context));
  // Even without SSL_VERIFY_PEER, the server must have the certificate's key, and the verdict on it is kept.
  bool is_shared = !tls->expected.text[0] && !td_token_is_personal(token);
  SSL_CTX_set_verify(tls->context, is_shared ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
  if (tls->expected.text[0]) {
    SSL_CTX_set_cert_verify_callback(tls->context, check_fingerprint, tls);
  } else if (!(is_shared && is_on_loopback(tls->socket)) && !SSL_CTX_set_default_verify_paths(tls->context)) {
    return td_tls_error(TD_UNAVAILABLE, "cannot read the system's authorities");
  }
  TD_TRY(td_tls_create(tls->context, &tls->ssl));
  SSL_set_connect_state(tls->ssl);
  // This takes an IP address too, which may not be sent as a name.
  bool is_named = SSL_set1_host(tls->ssl, host) && (!X509_VERIFY_PARAM_get0_host(SSL_get0_param(tls->ssl), 0) ||
                                                    SSL_set_tlsext_host_name(tls->ssl, host));
  return is_named ? NULL : td_tls_error(TD_INVALID_ARGUMENT, "cannot use the host's name");
}

// Takes `failure`.
static td_status explain(const td_session_tls *tls, td_status failure) {
  long verdict = SSL_get_verify_result(tls->ssl);
  if (verdict == X509_V_OK || SSL_get_verify_mode(tls->ssl) == SSL_VERIFY_NONE)
    return td_status_prefix(failure,
                            "TLS was not set up, perhaps since the server is an older one that has no certificate");
  td_status_free(failure);
  if (tls->expected.text[0]) {
    return td_error(TD_UNAUTHENTICATED, "the server's certificate has the fingerprint %s, not that in the token file",
                    tls->met.text);
  }
  return td_error(TD_UNAUTHENTICATED,
                  "the server's certificate is not trusted (%s), and the token file has no fingerprint",
                  X509_verify_cert_error_string(verdict));
}

// The server sends nothing of its own before Hello, so no plain byte is lost.
static td_status shake_hands(td_session_tls *tls, double seconds) {
  for (double deadline = td_monotonic_seconds() + seconds;;) {
    td_status status = td_session_tls_read(tls, (struct iovec){&(char){0}, 1}, &(size_t){0});
    if (status) return explain(tls, status);
    size_t bytes = TD_MIN(td_tls_outgoing_bytes(tls->ssl), sizeof tls->outgoing);
    td_tls_give_out(tls->ssl, tls->outgoing, bytes);
    if (bytes && send(tls->socket, tls->outgoing, bytes, MSG_NOSIGNAL) != (ssize_t)bytes) {
      return td_server_lost(strerror(errno));
    }
    if (SSL_is_init_finished(tls->ssl)) return NULL;
    double left = deadline - td_monotonic_seconds();
    if (left <= 0) return td_error(TD_DEADLINE_EXCEEDED, "no answer to TLS in %g seconds", seconds);
    td_socket_is_ready(tls->socket, POLLIN, TD_MIN(left, 1));
  }
}

td_status td_session_tls_start(int socket, const char *host, const td_token *token, double seconds,
                               td_session_tls **started) {
  td_session_tls *tls = *started = calloc(1, sizeof *tls);
  if (!tls) return td_out_of_memory();
  tls->socket = socket;
  tls->expected = token->fingerprint;
  TD_TRY(prepare(tls, host, token));
  TD_TRY(shake_hands(tls, seconds));
  return SSL_get0_peer_certificate(tls->ssl) ? NULL
                                             : td_error(TD_UNAUTHENTICATED, "the server has shown no certificate");
}

const X509 *td_session_tls_unverified(const td_session_tls *tls) {
  return SSL_get_verify_result(tls->ssl) == X509_V_OK ? NULL : SSL_get0_peer_certificate(tls->ssl);
}

void td_session_tls_free(td_session_tls *tls) {
  if (!tls) return;
  SSL_free(tls->ssl);
  SSL_CTX_free(tls->context);
  free(tls);
}

td_status td_session_tls_read(td_session_tls *tls, struct iovec place, size_t *got) {
  for (;;) {
    TD_TRY(td_tls_read(tls->ssl, place.iov_base, place.iov_len, got));
    size_t bytes = 0;
    if (!*got)
      TD_TRY(td_socket_read(tls->socket, NULL, NULL, (struct iovec){tls->incoming, sizeof tls->incoming}, &bytes));
    if (!bytes) return NULL;
    TD_TRY(td_tls_take_in(tls->ssl, (td_bytes){tls->incoming, bytes}));
  }
}

bool td_session_tls_has_unread(const td_session_tls *tls) {
  return SSL_pending(tls->ssl) || BIO_ctrl_pending(SSL_get_rbio(tls->ssl));
}

td_status td_session_tls_seal(td_session_tls *tls, td_pieces *plain, struct iovec *sealed) {
  while (td_pieces_are_left(plain) && td_tls_outgoing_bytes(tls->ssl) < RECORDS_PER_WRITE * TD_TLS_RECORD_BYTES) {
    TD_TRY(td_tls_write(tls->ssl, (td_bytes){tls->record, td_gather_pieces(plain, tls->record, sizeof tls->record)}));
  }
  *sealed = (struct iovec){tls->outgoing, TD_MIN(td_tls_outgoing_bytes(tls->ssl), sizeof tls->outgoing)};
  if (sealed->iov_len) td_tls_give_out(tls->ssl, sealed->iov_base, sealed->iov_len);
  return NULL;
}
