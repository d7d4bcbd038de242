// TLS over a socket to a server.
#pragma once

#include <openssl/types.h>

#include "client/session/pieces.h"
#include "core/wire/address.h"

typedef struct td_session_tls td_session_tls;

// With no fingerprint in the token, an authority must vouch for the host. A shared token is the exception: the server
// may instead prove that it has that token, and on loopback it must. Free `*tls` even after a failure.
TD_MUST_USE td_status td_session_tls_start(int socket, const char *host, const td_token *token, double seconds,
                                           td_session_tls **tls);
// The server's certificate if that proof is due, and otherwise NULL.
const X509 *td_session_tls_unverified(const td_session_tls *tls);
// Accepts NULL.
void td_session_tls_free(td_session_tls *tls);

// It does not wait: `*got` is 0 if nothing has come.
TD_MUST_USE td_status td_session_tls_read(td_session_tls *tls, struct iovec place, size_t *got);
// The socket does not show what TLS holds back.
bool td_session_tls_has_unread(const td_session_tls *tls);
// Encrypts the next of the pieces, into memory that lasts until the next call. Empty when all has been given.
TD_MUST_USE td_status td_session_tls_seal(td_session_tls *tls, td_pieces *plain, struct iovec *sealed);
