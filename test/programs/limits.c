// Resource limits that a program lowers, and locked memory.
#include "check.h"

#include <sys/resource.h>

static void lower(int resource, rlim_t soft) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = soft;
    CHECK(setrlimit(resource, &limit) == 0);
}

static void write_too_much(void) {
    int file = creat("file", 0644);
    block_signal(SIGXFSZ);
    lower(RLIMIT_FSIZE, 4);
    CHECK(write(file, "123456", 6) == 4);
    FAILS(write(file, "5", 1), EFBIG);
    take_signal(SIGXFSZ);
    FAILS(ftruncate(file, 5), EFBIG);
}

static void map_too_much(void) {
    lower(RLIMIT_DATA, 64 * MIB);
    FAILS(mmap(NULL, 128 * MIB, RW, ANON, -1, 0), ENOMEM);
    FAILS(sbrk(128 * MIB), ENOMEM);
    map(128 * MIB, PROT_READ);
    lower(RLIMIT_AS, 256 * MIB);
    FAILS(mmap(NULL, 128 * MIB, PROT_NONE, ANON, -1, 0), ENOMEM);
}

static void queue_too_much(void) {
    block_signal(SIGRTMIN);
    lower(RLIMIT_SIGPENDING, 0);
    FAILS(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);
}

static void spin(void) {
    lower(RLIMIT_CORE, 0);
    lower(RLIMIT_CPU, 1);
    for (;;) {
        getppid();
    }
}

CASE(limits_hold) {
    pid_t spinner = start_child(spin);
    CHECK(succeeds(start_child(write_too_much)) && succeeds(start_child(map_too_much)));
    CHECK(succeeds(start_child(queue_too_much)) && dies_of(spinner, SIGXCPU));
}

CASE(locked_pages_are_not_discarded) {
    char *pages = map_filled(2 * PAGE, 7);
    CHECK(mlock(pages, PAGE) == 0);
    FAILS(madvise(pages, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(msync(pages, PAGE, MS_INVALIDATE), EBUSY);
    CHECK(madvise(pages + PAGE, PAGE, MADV_DONTNEED) == 0 && holds(pages, PAGE, 7));
    CHECK(munlockall() == 0 && madvise(pages, PAGE, MADV_DONTNEED) == 0 && holds(pages, PAGE, 0));
    CHECK(mlockall(MCL_FUTURE) == 0);
    FAILS(madvise(map(PAGE, RW), PAGE, MADV_DONTNEED), EINVAL);
    CHECK(munlockall() == 0);
}
