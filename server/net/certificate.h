// The server's certificate and key, in the state folder.
#pragma once

#include "core/wire/tls.h"

#define TD_CERTIFICATE_FILE "certificate.pem"
#define TD_KEY_FILE "key.pem"

// `*context` is NULL if the folder has no certificate. `owner` is the server's user.
TD_MUST_USE td_status td_certificate_load(const char *folder, uid_t owner, SSL_CTX **context);
// One that signs itself, which clients know by its fingerprint. It never replaces a key.
TD_MUST_USE td_status td_certificate_make(const char *folder);
// One that is never stored, for a server that proves itself by its shared token.
TD_MUST_USE td_status td_certificate_improvise(SSL_CTX **context);
