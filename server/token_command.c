#include "server/token_command.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "server/base/folder.h"
#include "server/net/certificate.h"
#include "server/net/tokens.h"

// A token is known by the start of its hash.
enum { ID_DIGITS = 12 };

// Root runs these commands for the server's user, whose folder it is.
static uid_t owner_of(const char *folder) {
  struct stat about;
  return geteuid() == 0 && stat(folder, &about) == 0 ? about.st_uid : geteuid();
}

// Empty for an authority's certificate, since a renewal would lock out those who had its fingerprint.
static td_status find_fingerprint(const char *folder, td_fingerprint *fingerprint) {
  SSL_CTX *context = NULL;
  TD_TRY(td_certificate_load(folder, owner_of(folder), &context));
  if (!context) {
    TD_TRY(td_certificate_make(folder));
    fprintf(stderr, "Made a certificate, %s/%s.\n", folder, TD_CERTIFICATE_FILE);
    TD_TRY(td_certificate_load(folder, owner_of(folder), &context));
  }
  X509 *certificate = SSL_CTX_get0_certificate(context);
  bool has_authority = X509_self_signed(certificate, 0) == 0;
  *fingerprint = has_authority ? (td_fingerprint){""} : td_certificate_fingerprint(certificate);
  SSL_CTX_free(context);
  return has_authority || fingerprint->text[0] ? NULL : td_out_of_memory();
}

static td_status add(const td_options *options, td_tokens *tokens) {
  td_grant *grant = &tokens->grants[tokens->count++];
  *grant = (td_grant){.is_operator = options->is_operator};
  TD_TRY(td_user_name_parse(options->subject, &grant->user));
  strftime(grant->created, sizeof grant->created, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
  td_key secret;
  if (RAND_priv_bytes(secret.bytes, sizeof secret) != 1) return td_tls_error(TD_UNAVAILABLE, "no random bytes");
  td_token token;
  snprintf(token.text, sizeof token.text, TD_PERSONAL_TOKEN_PREFIX "%s", td_hash_text_of(&secret).text);
  TD_TRY(td_token_hash(token.text, &grant->hash));
  TD_TRY(find_fingerprint(options->state_dir, &token.fingerprint));
  TD_TRY(td_tokens_save(tokens, options->state_dir));
  char host[256] = "HOST";
  gethostname(host, sizeof host - 1);
  fprintf(stderr,
          "Made the token %.*s for %s. It is not kept, so save the output as a file that only that user can "
          "read,\nand with the server's port use:\n  tensorctl --server %s:PORT --token-file FILE status\n",
          ID_DIGITS, td_hash_text_of(&grant->hash).text, grant->user.text, host);
  if (options->state_dir == options->default_state_dir.text) {
    fprintf(stderr,
            "It is for servers whose state folder is %s. For the systemd service, add --state-dir /var/lib/tensord.\n",
            options->state_dir);
  }
  puts(token.text);
  if (token.fingerprint.text[0]) printf(TD_FINGERPRINT_LABEL " %s\n", token.fingerprint.text);
  return NULL;
}

static td_status revoke_tokens(const td_options *options, td_tokens *tokens) {
  size_t count = tokens->count;
  tokens->count = 0;
  for (size_t i = 0; i < count; i++) {
    td_hash_text id = td_hash_text_of(&tokens->grants[i].hash);
    id.text[ID_DIGITS] = '\0';
    if (strcmp(options->subject, id.text) != 0 && strcmp(options->subject, tokens->grants[i].user.text) != 0) {
      tokens->grants[tokens->count++] = tokens->grants[i];
    }
  }
  if (tokens->count == count) {
    return td_error(TD_NOT_FOUND, "no token in %s has that user or id: `tensord token list` shows them",
                    options->state_dir);
  }
  TD_TRY(td_tokens_save(tokens, options->state_dir));
  printf("Revoked %zu token%s.\n", count - tokens->count, count - tokens->count == 1 ? "" : "s");
  return NULL;
}

static void list(const td_tokens *tokens) {
  printf("%-*s  %-20s  %-8s  USER\n", ID_DIGITS, "ID", "CREATED", "ROLE");
  for (size_t i = 0; i < tokens->count; i++) {
    const td_grant *grant = &tokens->grants[i];
    printf("%.*s  %-20s  %-8s  %s\n", ID_DIGITS, td_hash_text_of(&grant->hash).text, grant->created,
           grant->is_operator ? "operator" : "user", grant->user.text);
  }
}

static td_status obey(const td_options *options, td_tokens *tokens) {
  TD_TRY(td_check_folder(options->state_dir, owner_of(options->state_dir)));
  TD_TRY(td_tokens_load(tokens, options->state_dir, owner_of(options->state_dir)));
  if (options->command == TD_REVOKE_TOKEN) return revoke_tokens(options, tokens);
  if (options->command == TD_LIST_TOKENS) {
    list(tokens);
    return NULL;
  }
  td_grant *longer = reallocarray(tokens->grants, tokens->count + 1, sizeof *longer);
  if (!longer) return td_out_of_memory();
  tokens->grants = longer;
  return add(options, tokens);
}

static td_status folder_error(const char *path) {
  const char *advice = errno == ENOENT ? "No token has been made there. Name the server's folder with --state-dir, or "
                                         "make a token with `tensord token add USER`."
                                       : "Run this as the server's user, or name another folder with --state-dir.";
  return td_error(TD_FAILED_PRECONDITION, "cannot use the state folder %s: %s\n%s", path, strerror(errno), advice);
}

td_status td_token_command(const td_options *options) {
  const char *path = options->state_dir;
  if (!path) return td_invalid("there is no home folder, so give --state-dir");
  bool is_there = options->command != TD_ADD_TOKEN || td_make_folders(path);
  int folder = is_there ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  // The lock keeps two such commands from losing one another's change.
  bool is_locked = folder >= 0 && flock(folder, LOCK_EX) == 0;
  td_tokens tokens = {0};
  td_status status = is_locked ? obey(options, &tokens) : folder_error(path);
  td_tokens_free(&tokens);
  if (folder >= 0) close(folder);
  if (!status && fflush(stdout) != 0) return td_error(TD_DATA_LOSS, "cannot print: %s", strerror(errno));
  return status;
}
