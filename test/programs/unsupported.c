// Calls that the LibOS lacks. Enclave only.
#include "check.h"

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
