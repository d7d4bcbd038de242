#include "devices/child/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/arena.h"
#include "devices/child/file_rules.h"

// Of the file that holds its last words.
enum { MOST_PRINTED_BYTES = 1 << 20 };

typedef struct rule {
  int call;
  unsigned argument;
  uint64_t mask, value;  // The call is allowed if these bits of the argument have this value.
} rule;

// libseccomp passes over the calls that this architecture lacks.
// clang-format off
#define ANY(call) {SCMP_SYS(call)}
#define WITH(call, argument, mask, value) {SCMP_SYS(call), argument, mask, value}
static const rule for_all[] = {
    ANY(read), ANY(readv), ANY(pread64), ANY(write), ANY(writev), ANY(recvmsg),
    WITH(sendmsg, 2, MSG_FASTOPEN, 0),
    ANY(lseek), ANY(fstat), ANY(close), ANY(poll), ANY(ppoll),
    ANY(brk), ANY(mremap), ANY(mprotect), ANY(munmap), ANY(madvise), ANY(mincore),
    // Memory that is both shared and anonymous would not show as the process's own.
    WITH(mmap, 3, MAP_SHARED, 0), WITH(mmap, 3, MAP_ANONYMOUS, 0),
    ANY(futex), ANY(set_robust_list), ANY(rseq), ANY(sched_yield), ANY(sched_getaffinity),
    WITH(sched_setaffinity, 0, UINT32_MAX, 0), ANY(getcpu),
    WITH(clone, 0, CLONE_THREAD, CLONE_THREAD),
    ANY(rt_sigaction), ANY(rt_sigprocmask), ANY(rt_sigreturn), ANY(sigaltstack),
    ANY(clock_gettime), ANY(gettimeofday), ANY(clock_nanosleep), ANY(nanosleep),
    ANY(getpid), ANY(gettid), ANY(getrandom), ANY(getrusage), ANY(sysinfo), ANY(uname),
    ANY(restart_syscall), ANY(exit), ANY(exit_group),
};
// What UCX does with the sockets that it is sent. One that it makes itself can be neither bound nor connected.
static const rule for_jobs[] = {
    ANY(accept4), ANY(recvfrom), WITH(sendto, 3, MSG_FASTOPEN, 0), ANY(getsockname), ANY(getpeername),
    WITH(getsockopt, 1, UINT32_MAX, SOL_SOCKET), ANY(dup3), ANY(pipe2), ANY(eventfd2),
    ANY(epoll_create), ANY(epoll_create1), ANY(epoll_ctl), ANY(epoll_wait), ANY(epoll_pwait),
    WITH(fcntl, 1, UINT32_MAX, F_GETFL), WITH(fcntl, 1, UINT32_MAX, F_SETFL), WITH(fcntl, 1, UINT32_MAX, F_DUPFD_CLOEXEC),
};
static const rule for_gpus[] = {
    ANY(open), ANY(openat), ANY(stat), ANY(lstat), ANY(newfstatat), ANY(statx), ANY(statfs), ANY(fstatfs), ANY(access),
    ANY(faccessat), ANY(faccessat2), ANY(readlink), ANY(readlinkat), ANY(getdents64), ANY(getcwd), ANY(ftruncate),
    ANY(mmap), ANY(mlock), ANY(munlock), ANY(mbind), ANY(get_mempolicy), ANY(set_mempolicy), ANY(memfd_create),
    ANY(pipe), ANY(pipe2), ANY(eventfd2), ANY(dup), ANY(select), ANY(pselect6), ANY(alarm), ANY(setitimer),
    ANY(getuid), ANY(geteuid), ANY(getgid), ANY(getegid), ANY(clock_getres), ANY(time),
    ANY(sched_get_priority_min), ANY(sched_get_priority_max), ANY(sched_getparam), ANY(sched_getscheduler),
    WITH(prlimit64, 0, UINT32_MAX, 0), WITH(prctl, 0, UINT32_MAX, PR_SET_NAME), WITH(prctl, 0, UINT32_MAX, PR_GET_NAME),
    // Not F_SETOWN or F_SETSIG, which would signal another process.
    WITH(fcntl, 1, ~UINT64_C(7), 0), WITH(fcntl, 1, UINT32_MAX, F_DUPFD_CLOEXEC),
    // The driver's requests have the type 'F', and those of its unified memory are small numbers.
    WITH(ioctl, 1, 0xff00, 'F' << 8), WITH(ioctl, 1, 0xf800, 0),
    // The driver listens on a socket for its own tools. add_rules allows `socket` only for AF_UNIX.
    WITH(socket, 1, 0xf, SOCK_SEQPACKET), ANY(setsockopt), ANY(bind), ANY(listen),
};
// What NCCL does with the sockets that it is sent, and with its files in /dev/shm. A filter cannot tell those sockets
// from the driver's, so Landlock limits where they connect.
static const rule for_peers[] = {
    WITH(connect, 2, UINT64_MAX, sizeof(struct sockaddr_in)), ANY(accept), ANY(accept4), ANY(getsockname),
    ANY(getsockopt), ANY(shutdown), ANY(recvfrom), WITH(sendto, 4, UINT64_MAX, 0),
    ANY(fallocate), ANY(unlink), ANY(unlinkat),
};
// clang-format on

typedef enum level { PLAIN, WITH_JOBS, WITH_GPU, WITH_PEERS } level;

static int add_rules(scmp_filter_ctx filter, const rule *rules, size_t count) {
  int result = 0;
  for (const rule *next = rules; next < rules + count && !result; next++) {
    const struct scmp_arg_cmp tests[] = {SCMP_CMP(next->argument, SCMP_CMP_MASKED_EQ, next->mask, next->value),
                                         SCMP_A0(SCMP_CMP_EQ, AF_UNIX)};
    unsigned test_count = next->call == SCMP_SYS(socket) ? 2 : next->mask != 0;
    result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, next->call, test_count, tests);
  }
  return result;
}

static int add_job_rules(scmp_filter_ctx filter) {
  int result = add_rules(filter, for_jobs, TD_COUNT(for_jobs));
  if (!result) {
    result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, AF_INET),
                              SCMP_A1(SCMP_CMP_EQ, SOCK_STREAM), SCMP_A2(SCMP_CMP_EQ, 0));
  }
  // The server has set the options that matter, so UCX is told that its own have been set too.
  return result ? result : seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(setsockopt), 0);
}

static int fill_filter(scmp_filter_ctx filter, level allowed) {
  // For abort.
  const rule own_signals = {SCMP_SYS(tgkill), 0, UINT32_MAX, (uint64_t)getpid()};
  int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
  if (!result) result = add_rules(filter, for_all, TD_COUNT(for_all));
  if (!result) result = add_rules(filter, &own_signals, 1);
  if (!result && allowed == WITH_JOBS) result = add_job_rules(filter);
  if (!result) result = add_rules(filter, for_gpus, allowed >= WITH_GPU ? TD_COUNT(for_gpus) : 0);
  if (!result) result = add_rules(filter, for_peers, allowed == WITH_PEERS ? TD_COUNT(for_peers) : 0);
  // The driver looks for a server of MPS, and is told that there is none.
  if (!result)
    result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOENT), SCMP_SYS(connect), allowed == WITH_PEERS,
                              SCMP_A2(SCMP_CMP_NE, sizeof(struct sockaddr_in)));
  // A filter cannot see the flags of clone3. This answer makes the C library use clone.
  return result ? result : seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
}

static td_status filter_calls(level allowed) {
  // A dump of a crash would hold the user's data.
  setrlimit(RLIMIT_CORE, &(struct rlimit){0});
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
  int result = filter ? fill_filter(filter, allowed) : -ENOMEM;
  if (!result) result = seccomp_load(filter);
  seccomp_release(filter);
  return result ? td_error(TD_FAILED_PRECONDITION, "cannot enter the seccomp sandbox: %s", strerror(-result)) : NULL;
}

static td_status enter_without_files(level allowed) {
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){MOST_PRINTED_BYTES, MOST_PRINTED_BYTES});
  return filter_calls(allowed);
}

td_status td_enter_sandbox(void) {
  return enter_without_files(PLAIN);
}

td_status td_enter_job_sandbox(void) {
  return enter_without_files(WITH_JOBS);
}

// With these, a server that runs as root could untie a socket from its interface.
static td_status drop_network_powers(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
  long result = syscall(SYS_capget, &header, sets);
  const uint32_t kept = ~(CAP_TO_MASK(CAP_NET_RAW) | CAP_TO_MASK(CAP_NET_ADMIN));
  sets[0].effective &= kept;
  sets[0].permitted &= kept;
  if (!result) result = syscall(SYS_capset, &header, sets);
  return result ? td_error(TD_FAILED_PRECONDITION, "cannot drop capabilities: %s", strerror(errno)) : NULL;
}

td_status td_enter_gpu_sandbox(const char *runtime_folder, bool has_peers) {
  if (has_peers) TD_TRY(drop_network_powers());
  TD_TRY(td_restrict_files(runtime_folder, has_peers));
  return filter_calls(has_peers ? WITH_PEERS : WITH_GPU);
}
