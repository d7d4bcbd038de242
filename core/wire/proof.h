// How a server proves that it has a shared token, so that neither end gives a stranger anything to test guesses on.
// It is SPEKE (IEEE 1363.2): Diffie-Hellman on a base that the token decides. OpenSSL's own way, a pre-shared key,
// would hand whoever has the port a MAC made from the token. docs/protocol.md has the steps.
#pragma once

#include <openssl/sha.h>
#include <openssl/x509.h>

#include "core/base/arena.h"

#define TD_SHARE_BYTES 256

typedef struct td_digest {
  uint8_t bytes[SHA256_DIGEST_LENGTH];
} td_digest;

typedef struct td_exchange {
  bool is_server;
  uint8_t exponent[32];
  uint8_t share[TD_SHARE_BYTES];  // For the other end.
} td_exchange;

// The certificate is the server's on this connection, so a proof is of no use to one who relays it.
TD_MUST_USE td_status td_exchange_start(bool is_server, const uint8_t token_hash[SHA256_DIGEST_LENGTH],
                                        const X509 *certificate, td_exchange *exchange);
// Both ends get the same proof if they began with the same token and certificate.
TD_MUST_USE td_status td_exchange_finish(const td_exchange *exchange, td_bytes other_share, td_digest *proof);

// Names a TCP connection on loopback among all connections of all machines. Two ends that get the same name have no
// relay between them. False if it is not on loopback, or the system does not say enough.
bool td_name_loopback_route(int socket, bool is_server, td_digest *route);
