#include "server/net/certificate.h"

#include <unistd.h>

#include "server/base/folder.h"

enum { VALID_DAYS = 10 * 365, SERIAL_BITS = 127 };

static td_status check_file(const char *folder, const char *name, uid_t owner, bool *is_there) {
  FILE *file = NULL;
  TD_TRY(td_status_prefix(td_open_trusted_in(folder, name, owner, &file), "cannot use the certificate"));
  *is_there = file != NULL;
  if (file) fclose(file);
  return NULL;
}

td_status td_certificate_load(const char *folder, uid_t owner, SSL_CTX **context) {
  td_path certificate = td_path_in(folder, TD_CERTIFICATE_FILE), key = td_path_in(folder, TD_KEY_FILE);
  *context = NULL;
  bool is_there = false;
  TD_TRY(check_file(folder, TD_CERTIFICATE_FILE, owner, &is_there));
  if (!is_there) return NULL;
  TD_TRY(check_file(folder, TD_KEY_FILE, owner, &is_there));
  if (!is_there) return td_error(TD_FAILED_PRECONDITION, "%s has no %s beside it", certificate.text, TD_KEY_FILE);
  TD_TRY(td_tls_context_create(TLS_server_method(), context));
  SSL_CTX_set_default_passwd_cb_userdata(*context, "");  // Nobody is there to type a password.
  const char *unusable = NULL;
  if (!SSL_CTX_use_certificate_chain_file(*context, certificate.text)) {
    unusable = certificate.text;
  } else if (!SSL_CTX_use_PrivateKey_file(*context, key.text, SSL_FILETYPE_PEM) ||
             !SSL_CTX_check_private_key(*context)) {
    unusable = key.text;
  }
  if (!unusable) return NULL;
  SSL_CTX_free(*context);
  *context = NULL;
  return td_tls_error(TD_FAILED_PRECONDITION, unusable);
}

static bool fill_and_sign(X509 *certificate, EVP_PKEY *key) {
  X509_NAME *name = X509_get_subject_name(certificate);
  BIGNUM *serial = BN_new();
  bool has_serial = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                    BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
  BN_free(serial);
  return has_serial && X509_set_version(certificate, X509_VERSION_3) &&
         X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const unsigned char *)"tensord", -1, -1, 0) &&
         X509_set_issuer_name(certificate, name) && X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), VALID_DAYS, 0, NULL) && X509_set_pubkey(certificate, key) &&
         X509_sign(certificate, key, EVP_sha256());
}

static td_status save(const char *folder, const char *name, BIO *text) {
  char *data = NULL;
  long bytes = BIO_get_mem_data(text, &data);
  return td_replace_file(folder, name, (td_bytes){data, (size_t)bytes});
}

td_status td_certificate_make(const char *folder) {
  td_path old_key = td_path_in(folder, TD_KEY_FILE);
  if (access(old_key.text, F_OK) == 0) {
    return td_error(TD_FAILED_PRECONDITION, "%s has no %s beside it: add that, or move the key away to have both made",
                    old_key.text, TD_CERTIFICATE_FILE);
  }
  EVP_PKEY *key = EVP_EC_gen("P-256");
  X509 *certificate = X509_new();
  BIO *key_text = BIO_new(BIO_s_mem()), *certificate_text = BIO_new(BIO_s_mem());
  bool is_made = key && certificate && key_text && certificate_text && fill_and_sign(certificate, key) &&
                 PEM_write_bio_PrivateKey(key_text, key, NULL, NULL, 0, NULL, NULL) &&
                 PEM_write_bio_X509(certificate_text, certificate);
  td_status status =
      is_made ? save(folder, TD_KEY_FILE, key_text) : td_tls_error(TD_INTERNAL, "cannot make a certificate");
  if (!status) status = save(folder, TD_CERTIFICATE_FILE, certificate_text);
  BIO_free(certificate_text);
  BIO_free(key_text);
  X509_free(certificate);
  EVP_PKEY_free(key);
  return status;
}

td_status td_certificate_improvise(SSL_CTX **context) {
  TD_TRY(td_tls_context_create(TLS_server_method(), context));
  EVP_PKEY *key = EVP_EC_gen("P-256");
  X509 *certificate = X509_new();
  bool is_made = key && certificate && fill_and_sign(certificate, key) &&
                 SSL_CTX_use_cert_and_key(*context, certificate, key, NULL, true);
  X509_free(certificate);
  EVP_PKEY_free(key);
  if (is_made) return NULL;
  SSL_CTX_free(*context);
  *context = NULL;
  return td_tls_error(TD_INTERNAL, "cannot make a certificate");
}
