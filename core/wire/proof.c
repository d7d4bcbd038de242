#include "core/wire/proof.h"

#include <netdb.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <string.h>
#include <sys/stat.h>

#include "core/wire/tls.h"

// Modulo the 2,048-bit prime of RFC 3526, whose only small subgroup is 1 and -1.
static td_status raise_to(const td_exchange *exchange, td_bytes base, uint8_t result[TD_SHARE_BYTES]) {
  BN_CTX *context = BN_CTX_new();
  BIGNUM *prime = BN_get_rfc3526_prime_2048(NULL), *number = BN_bin2bn(base.data, (int)base.size, NULL),
         *exponent = BN_bin2bn(exchange->exponent, sizeof exchange->exponent, NULL), *power = BN_new();
  bool is_done = context && prime && number && exponent && power &&
                 BN_mod_exp_mont_consttime(power, number, exponent, prime, context, NULL) &&
                 BN_bn2binpad(power, result, TD_SHARE_BYTES) == TD_SHARE_BYTES;
  // The exponent is even, so every base that makes the power predictable makes it one of these.
  bool is_trivial = is_done && (BN_is_zero(power) || BN_is_one(power));
  BN_clear_free(power);
  BN_clear_free(exponent);
  BN_clear_free(number);
  BN_free(prime);
  BN_CTX_free(context);
  if (!is_done) return td_tls_error(TD_RESOURCE_EXHAUSTED, "cannot compute the proof of the token");
  return is_trivial ? td_error(TD_UNAUTHENTICATED, "the peer's share proves nothing") : NULL;
}

td_status td_exchange_start(bool is_server, const uint8_t token_hash[SHA256_DIGEST_LENGTH], const X509 *certificate,
                            td_exchange *exchange) {
  static const char label[] = "tensord token proof";
  td_digest fingerprint;
  uint8_t base[TD_SHARE_BYTES - 1];  // So it is below the prime.
  EVP_MD_CTX *hash = EVP_MD_CTX_new();
  bool is_ready =
      hash && X509_digest(certificate, EVP_sha256(), fingerprint.bytes, NULL) && EVP_DigestInit(hash, EVP_shake256()) &&
      EVP_DigestUpdate(hash, label, strlen(label)) && EVP_DigestUpdate(hash, token_hash, SHA256_DIGEST_LENGTH) &&
      EVP_DigestUpdate(hash, &fingerprint, sizeof fingerprint) && EVP_DigestFinalXOF(hash, base, sizeof base) &&
      RAND_priv_bytes(exchange->exponent, sizeof exchange->exponent) == 1;
  EVP_MD_CTX_free(hash);
  if (!is_ready) return td_tls_error(TD_RESOURCE_EXHAUSTED, "cannot compute the proof of the token");
  exchange->is_server = is_server;
  // An odd power would show whether the base is a square, and so rule out half of all guesses.
  exchange->exponent[sizeof exchange->exponent - 1] &= 0xfe;
  return raise_to(exchange, (td_bytes){base, sizeof base}, exchange->share);
}

td_status td_exchange_finish(const td_exchange *exchange, td_bytes other_share, td_digest *proof) {
  if (other_share.size != TD_SHARE_BYTES) {
    return td_error(TD_UNAUTHENTICATED, "the peer's share has %zu bytes, not %d", other_share.size, TD_SHARE_BYTES);
  }
  uint8_t key[TD_SHARE_BYTES], shares[2][TD_SHARE_BYTES];
  TD_TRY(raise_to(exchange, other_share, key));
  memcpy(shares[exchange->is_server], exchange->share, TD_SHARE_BYTES);
  memcpy(shares[!exchange->is_server], other_share.data, TD_SHARE_BYTES);
  if (HMAC(EVP_sha256(), key, sizeof key, (const uint8_t *)shares, sizeof shares, proof->bytes, NULL)) return NULL;
  return td_tls_error(TD_RESOURCE_EXHAUSTED, "cannot compute the proof of the token");
}

// ---- Routes ----

typedef struct endpoint {
  char host[INET6_ADDRSTRLEN], port[8];
} endpoint;

static bool find_endpoint(int socket, bool is_peer, endpoint *found) {
  static const char mapped[] = "::ffff:";  // How a listener on [::] sees IPv4.
  struct sockaddr_storage storage = {0};
  struct sockaddr *address = (struct sockaddr *)&storage;
  socklen_t size = sizeof storage;
  endpoint text;
  if ((is_peer ? getpeername(socket, address, &size) : getsockname(socket, address, &size)) != 0 ||
      !td_is_loopback(address) ||
      getnameinfo(address, size, text.host, sizeof text.host, text.port, sizeof text.port,
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return false;
  }
  *found = text;
  if (strncmp(text.host, mapped, strlen(mapped)) == 0) {
    memcpy(found->host, text.host + strlen(mapped), sizeof text.host - strlen(mapped));
  }
  return true;
}

bool td_name_loopback_route(int socket, bool is_server, td_digest *route) {
  endpoint client, server;
  struct stat network;
  if (!find_endpoint(socket, is_server, &client) || !find_endpoint(socket, !is_server, &server) ||
      stat("/proc/self/ns/net", &network) != 0) {
    return false;
  }
  char boot[37], text[256];
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  bool is_known = file && fgets(boot, sizeof boot, file);
  if (file) (void)fclose(file);
  if (!is_known) return false;
  int length = snprintf(text, sizeof text, "%s %ju %s %s %s %s", boot, (uintmax_t)network.st_ino, client.host,
                        client.port, server.host, server.port);
  return EVP_Digest(text, (size_t)length, route->bytes, NULL, EVP_sha256(), NULL);
}
