// Calls that the LibOS lacks. Enclave only.
#include "check.h"

#include <linux/fs.h>
#include <sched.h>
#include <sys/ioctl.h>

CASE(unsupported_calls_give_enosys) {
    const long numbers[] = {SYS_bpf, SYS_perf_event_open, SYS_quotactl, SYS_lookup_dcookie};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        FAILS(syscall(numbers[i], 0L, 0L, 0L, 0L, 0L, 0L), ENOSYS);
    }
}

CASE(unknown_numbers_give_enosys) {
    FAILS(syscall(1000), ENOSYS);
    FAILS(syscall(-1), ENOSYS);
}

CASE(unsupported_requests_fail) {
    int file = open("/dev/null", O_RDONLY);
    for (int round = 0; round < 2; round++) {
        FAILS(ioctl(file, FICLONE, file), ENOTTY);
        FAILS(fcntl(file, F_NOTIFY, DN_CREATE), EINVAL);
        FAILS(madvise(map(PAGE, RW), PAGE, MADV_MERGEABLE), EINVAL);
        FAILS(syscall(SYS_clone, CLONE_NEWNET | SIGCHLD, 0L, 0L, 0L, 0L), EINVAL);
        FAILS(syscall(SYS_bpf, 0L, 0L, 0L), ENOSYS);
    }
}
