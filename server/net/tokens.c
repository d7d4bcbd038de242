#include "server/net/tokens.h"

#include <errno.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/wire/address.h"
#include "server/base/folder.h"

enum { FILE_VERSION = 1 };

// A token that we make has 256 random bits, so its hash needs neither salt nor slowness.
td_status td_token_hash(const char *token, td_key *hash) {
  return EVP_Digest(token, strlen(token), hash->bytes, NULL, EVP_sha256(), NULL) ? NULL : td_out_of_memory();
}

const td_grant *td_tokens_find(const td_tokens *tokens, const td_key *hash) {
  for (size_t i = 0; i < tokens->count; i++) {
    if (CRYPTO_memcmp(&tokens->grants[i].hash, hash, sizeof *hash) == 0) return &tokens->grants[i];
  }
  return tokens->has_shared && CRYPTO_memcmp(&tokens->shared.hash, hash, sizeof *hash) == 0 ? &tokens->shared : NULL;
}

td_status td_tokens_read_shared(td_tokens *tokens, const char *path, bool may_wait) {
  tokens->has_shared = false;
  struct stat about;
  if (!may_wait && stat(path, &about) == 0 && !S_ISREG(about.st_mode)) return td_invalid("%s is no plain file", path);
  FILE *file = NULL;
  TD_TRY(td_status_prefix(td_open_trusted(path, geteuid(), &file), "cannot use --token-file"));
  if (!file) return td_invalid("cannot read the token file %s: %s", path, strerror(ENOENT));
  td_token token;
  td_status status = td_token_read_from(file, path, &token);
  fclose(file);
  TD_TRY(status);
  tokens->shared.user = (td_user_name){TD_SHARED_TOKEN_USER};
  TD_TRY(td_token_hash(token.text, &tokens->shared.hash));
  tokens->has_shared = true;
  return NULL;
}

td_status td_user_name_parse(const char *text, td_user_name *name) {
  size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.@");
  if (!length || text[length] || text[0] == '-' || length >= sizeof name->text) {
    return td_invalid("a user's name has 1 to %zu letters, digits or any of _-.@", sizeof name->text - 1);
  }
  memcpy(name->text, text, length + 1);
  return NULL;
}

static td_status read_grant(json_t *item, td_grant *grant) {
  const char *user = NULL, *hash = NULL, *created = "";
  int is_operator = 0;
  json_error_t error;
  if (json_unpack_ex(item, &error, 0, "{ss ss s?b s?s}", "user", &user, "sha256", &hash, "operator", &is_operator,
                     "created", &created)) {
    return td_invalid("%s", error.text);
  }
  size_t bytes = 0;
  if (!OPENSSL_hexstr2buf_ex(grant->hash.bytes, sizeof grant->hash, &bytes, hash, '\0') ||
      bytes != sizeof grant->hash) {
    return td_invalid("its sha256 is not 64 hexadecimal digits");
  }
  grant->is_operator = is_operator;
  snprintf(grant->created, sizeof grant->created, "%.*s", (int)strspn(created, "0123456789-:TZ"), created);
  return td_user_name_parse(user, &grant->user);
}

static td_status read_grants(json_t *root, td_tokens *tokens) {
  json_t *list = json_object_get(root, "tokens");
  json_int_t version = json_integer_value(json_object_get(root, "version"));
  if (version != FILE_VERSION)
    return td_invalid("it has version %lld, and this tensord reads %d", version, FILE_VERSION);
  if (!json_is_array(list)) return td_invalid("it has no list of tokens");
  if (!(tokens->grants = calloc(json_array_size(list) + 1, sizeof *tokens->grants))) return td_out_of_memory();
  for (size_t i = 0; i < json_array_size(list); i++) {
    TD_TRY(td_status_prefix(read_grant(json_array_get(list, i), &tokens->grants[i]), "token %zu", i + 1));
  }
  tokens->count = json_array_size(list);
  return NULL;
}

static td_status read_file(FILE *file, td_tokens *tokens) {
  // An editor may have put a byte order mark first.
  char mark[3];
  if (!fread(mark, sizeof mark, 1, file) || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0) fseek(file, 0, SEEK_SET);
  json_error_t error;
  json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
  td_status status = root ? read_grants(root, tokens) : td_invalid("line %d is not JSON", error.line);
  json_decref(root);
  return status;
}

td_status td_tokens_load(td_tokens *tokens, const char *folder, uid_t owner) {
  td_tokens_free(tokens);
  FILE *file = NULL;
  TD_TRY(td_status_prefix(td_open_trusted_in(folder, TD_TOKENS_FILE, owner, &file), "cannot use the tokens"));
  if (!file) return NULL;
  tokens->has_file = true;
  td_status status = read_file(file, tokens);
  fclose(file);
  return td_status_prefix(status, "cannot use %s", td_path_in(folder, TD_TOKENS_FILE).text);
}

td_status td_tokens_save(const td_tokens *tokens, const char *folder) {
  json_t *list = json_array();
  for (size_t i = 0; i < tokens->count; i++) {
    const td_grant *grant = &tokens->grants[i];
    json_array_append_new(
        list, json_pack("{ss ss sb ss}", "user", grant->user.text, "sha256", td_hash_text_of(&grant->hash).text,
                        "operator", grant->is_operator, "created", grant->created));
  }
  bool is_whole = json_array_size(list) == tokens->count;
  json_t *root = json_pack("{si so}", "version", FILE_VERSION, "tokens", list);
  char *text = is_whole ? json_dumps(root, JSON_INDENT(2)) : NULL;
  td_status status =
      text ? td_replace_file(folder, TD_TOKENS_FILE, (td_bytes){text, strlen(text)}) : td_out_of_memory();
  free(text);
  json_decref(root);
  return status;
}

void td_tokens_free(td_tokens *tokens) {
  free(tokens->grants);
  tokens->grants = NULL;
  tokens->count = 0;
  tokens->has_file = false;
}
