#include "tests/server/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

static int hosts[2], present_host;

void run_program(const char *const *words) {
  pid_t pid = 0;
  ck_assert_int_eq(posix_spawnp(&pid, words[0], NULL, NULL, (char *const *)words, environ), 0);
  ck_assert_msg(wait_for_exit(pid) == 0, "%s %s failed", words[0], words[1]);
}
#define IP(...) run_program(FLAGS("ip", __VA_ARGS__))

void skip_without_namespaces(void) {
  enum { EXIT_SKIPPED = 77 };
  if (become_root_of_own(CLONE_NEWNET)) return;
  perror("skipped: cannot make a network namespace");
  exit(EXIT_SKIPPED);
}

void enter_host(int host) {
  ck_assert_int_eq(setns(hosts[host], CLONE_NEWNET), 0);
  present_host = host;
}

static const char *address_of(int host) {
  return host ? "192.0.2.2/24" : "192.0.2.1/24";
}

void make_two_hosts(void) {
  for (int i = 0; i < 2; i++) {
    ck_assert_int_eq(unshare(CLONE_NEWNET), 0);
    hosts[i] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  }
  IP("link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns",
     td_arena_printf(&arena, "/proc/%d/fd/%d", getpid(), hosts[0]));
  for (int i = 1; i >= 0; i--) {
    enter_host(i);
    // The first address is outside the subnet, and the other host has no route to it.
    IP("address", "add", i ? "198.51.100.1/24" : "203.0.113.1/24", "dev", "wire");
    IP("address", "add", address_of(i), "dev", "wire", "label", i ? "wire" : "wire:1");
    IP("link", "set", "wire", "up");
    IP("link", "set", "lo", "up");
  }
}

void cut_link(void) {
  int before = present_host;
  enter_host(1);
  IP("link", "set", "wire", "down");
  enter_host(before);
}
