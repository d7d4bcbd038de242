#include "core/wire/address.h"

#include <ctype.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static td_status parse_unix(const char *path, td_address *address) {
  size_t length = strlen(path), limit = sizeof address->local.sun_path - 1;
  if (length == 0) return td_invalid("the address unix: has no path");
  if (length > limit) return td_invalid("the socket path %s is longer than %zu bytes", path, limit);
  address->is_unix = true;
  address->local.sun_family = AF_UNIX;
  memcpy(address->local.sun_path, path, length + 1);
  return NULL;
}

static td_status advise(td_status status, const char *text) {
  size_t colon = text[0] == ':', digits = strspn(text + colon, "0123456789");
  if (strstr(text, "://")) return td_status_append(status, "; it is no URL, so leave out the scheme");
  if (strchr(text, '/') || strstr(text, ".sock"))
    return td_status_append(status, "; for a socket, write unix:%s", text);
  if (digits && !text[colon + digits])
    return td_status_append(status, "; for a port on this machine, write localhost:%s", text + colon);
  return *text ? td_status_append(status, "; for a host, add the port that tensord listens on") : status;
}

td_status td_address_parse(const char *text, td_address *address) {
  *address = (td_address){0};
  if (strncmp(text, "unix:", 5) == 0) return parse_unix(text + 5, address);
  const char *colon = strrchr(text, ':'), *host = text;
  bool has_slash = strchr(text, '/');
  size_t host_length = colon ? (size_t)(colon - text) : 0;
  if (host_length >= 2 && host[0] == '[' && colon[-1] == ']') {
    host++;
    host_length -= 2;
  }
  if (host_length == 0 || host_length >= sizeof address->host || has_slash) {
    return advise(td_invalid("the address %s is neither unix:PATH nor HOST:PORT", text), text);
  }
  const char *port = colon + 1;
  size_t digits = strspn(port, "0123456789");
  if (digits == 0 || port[digits] || digits >= sizeof address->port || strtol(port, NULL, 10) > UINT16_MAX) {
    return td_invalid("the port of %s is not a number from 0 to 65535", text);
  }
  memcpy(address->host, host, host_length);
  memcpy(address->port, port, digits);
  return NULL;
}

td_address_text td_default_address(void) {
  td_address_text address;
  const char *directory = secure_getenv("XDG_RUNTIME_DIR");
  if (directory && directory[0]) {
    snprintf(address.text, sizeof address.text, "unix:%s/tensord.sock", directory);
  } else {
    snprintf(address.text, sizeof address.text, "unix:/tmp/tensord-%u.sock", geteuid());
  }
  return address;
}

bool td_is_loopback(const struct sockaddr *address) {
  if (address->sa_family == AF_INET6) {
    const struct in6_addr *host = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) || (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
  }
  return address->sa_family == AF_INET &&
         ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool read_fingerprint(const char *line, td_fingerprint *fingerprint) {
  int end = 0;
  bool is_read = sscanf(line, " " TD_FINGERPRINT_LABEL " %95[0-9A-Fa-f:] %n", fingerprint->text, &end) == 1;
  return is_read && !line[end] && strlen(fingerprint->text) == sizeof fingerprint->text - 1;
}

bool td_token_is_personal(const td_token *token) {
  const char *start = strstr(token->text, TD_PERSONAL_TOKEN_PREFIX);
  return start && strspn(start + strlen(TD_PERSONAL_TOKEN_PREFIX), "0123456789abcdef") >= 64;
}

static td_status cannot_read_token(const char *path) {
  return td_invalid("cannot read the token file %s: %s", path, strerror(errno));
}

td_status td_token_read(const char *path, td_token *token) {
  FILE *file = fopen(path, "re");
  if (!file) return cannot_read_token(path);
  td_status status = td_token_read_from(file, path, token);
  fclose(file);
  return status;
}

td_status td_token_read_from(FILE *file, const char *path, td_token *token) {
  *token = (td_token){0};
  char content[2 * TD_MAX_TOKEN_BYTES + 1] = "";
  size_t end = fread(content, 1, sizeof content - 1, file);
  if (ferror(file)) return cannot_read_token(path);

  bool is_whole = end < sizeof content - 1;
  size_t start = end >= 3 && memcmp(content, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  while (start < end && isspace((unsigned char)content[start])) start++;
  // Pasting may join the lines. Only a shared token can have spaces of its own.
  bool has_prefix = strncmp(content + start, TD_PERSONAL_TOKEN_PREFIX, strlen(TD_PERSONAL_TOKEN_PREFIX)) == 0;
  const char *rest = content + start + strcspn(content + start, has_prefix ? "\r\n\t " : "\r\n");
  if (strstr(rest, TD_FINGERPRINT_LABEL)) {
    if (!read_fingerprint(rest, &token->fingerprint)) return td_invalid("the fingerprint in %s is malformed", path);
    end = (size_t)(rest - content);
  }
  while (start < end && isspace((unsigned char)content[end - 1])) end--;
  if (!is_whole || end - start > TD_MAX_TOKEN_BYTES) {
    return td_invalid("the token in %s is longer than %d bytes", path, TD_MAX_TOKEN_BYTES);
  }
  if (start == end) return td_invalid("the token file %s is empty", path);
  for (size_t i = start; i < end; i++) {
    if (iscntrl((unsigned char)content[i])) return td_invalid("the token file %s is not one line of text", path);
  }
  memcpy(token->text, content + start, end - start);
  return NULL;
}
