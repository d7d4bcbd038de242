// Where a server listens, and the token that opens it over TCP.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "core/base/status.h"

typedef struct td_address {
  bool is_unix;
  struct sockaddr_un local;  // If is_unix: ready for bind and connect.
  char host[256], port[6];   // Otherwise: ready for getaddrinfo.
} td_address;

// Takes unix:PATH, HOST:PORT or [IPV6]:PORT.
TD_MUST_USE td_status td_address_parse(const char *text, td_address *address);

// Where a server listens when given no address: tensord.sock in $XDG_RUNTIME_DIR, or else /tmp/tensord-UID.sock.
// Anyone can make a file in /tmp, so a client that uses this address checks that the peer's uid is its own or root's.
// Use as td_default_address().text.
typedef struct td_address_text {
  char text[512];
} td_address_text;
td_address_text td_default_address(void);
// As packaging/tensord.service.in has it.
#define TD_SERVICE_ADDRESS "unix:/run/tensord/tensord.sock"
// What a client is given in place of an address, so that it starts a private server.
#define TD_PRIVATE_ADDRESS "private"

bool td_is_loopback(const struct sockaddr *address);

// The SHA-256 of a certificate, as `openssl x509 -fingerprint -sha256` prints it.
typedef struct td_fingerprint {
  char text[3 * 32];
} td_fingerprint;
#define TD_FINGERPRINT_LABEL "fingerprint"

#define TD_MAX_TOKEN_BYTES 1024
typedef struct td_token {
  char text[TD_MAX_TOKEN_BYTES + 1];
  td_fingerprint fingerprint;  // Of the server that it is for. May be empty.
} td_token;

// `tensord token add` makes tokens of this and 64 hexadecimal digits.
#define TD_PERSONAL_TOKEN_PREFIX "tensord-"
bool td_token_is_personal(const td_token *token);

// The file holds one line of text, and then perhaps a line with TD_FINGERPRINT_LABEL and the fingerprint. A byte order
// mark and white space around the lines do not count.
TD_MUST_USE td_status td_token_read(const char *path, td_token *token);
TD_MUST_USE td_status td_token_read_from(FILE *file, const char *path, td_token *token);
