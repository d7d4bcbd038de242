// The tokens that open the server over TCP. Only their hashes are kept, in memory and in the state folder.
#pragma once

#include <sys/types.h>

#include "server/base/key.h"

#define TD_TOKENS_FILE "tokens.json"
// Whoever shows the token of --token-file. No token of the state folder can have this name.
#define TD_SHARED_TOKEN_USER "+token-file"

typedef struct td_user_name {
  char text[64];
} td_user_name;

typedef struct td_grant {
  td_key hash;
  td_user_name user;
  bool is_operator;
  char created[24];
} td_grant;

// Zero-initialize to start.
typedef struct td_tokens {
  bool has_file, has_shared;
  size_t count;
  td_grant *grants, shared;
} td_tokens;

TD_MUST_USE td_status td_token_hash(const char *token, td_key *hash);
// NULL if there is none.
const td_grant *td_tokens_find(const td_tokens *tokens, const td_key *hash);
// There is no shared token after a failure. Only with `may_wait` can the file be a pipe.
TD_MUST_USE td_status td_tokens_read_shared(td_tokens *tokens, const char *path, bool may_wait);
// Replaces the grants. A missing file has none, and none are left after a failure. `owner` is the server's user.
TD_MUST_USE td_status td_tokens_load(td_tokens *tokens, const char *folder, uid_t owner);
TD_MUST_USE td_status td_tokens_save(const td_tokens *tokens, const char *folder);
// Keeps the shared token.
void td_tokens_free(td_tokens *tokens);

TD_MUST_USE td_status td_user_name_parse(const char *text, td_user_name *name);
