// Clocks, identities, randomness and the CPU.
#include "check.h"

#include <cpuid.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <time.h>

static long nanoseconds(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0 && now.tv_nsec >= 0 && now.tv_nsec < 1000000000);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

CASE(monotonic_clock_never_goes_back) {
    long last = 0;
    for (int i = 0; i < 10000; i++) {
        long now = nanoseconds(CLOCK_MONOTONIC);
        CHECK(now >= last);
        last = now;
    }
}

CASE(sleep_never_ends_early) {
    long start = nanoseconds(CLOCK_MONOTONIC);
    CHECK(usleep(20000) == 0 && nanoseconds(CLOCK_MONOTONIC) - start >= 20000000);
}

CASE(wall_clocks_agree) {
    struct timeval now;
    long first = time(NULL);
    CHECK(first > 1600000000 && gettimeofday(&now, NULL) == 0 && now.tv_sec >= first);
    CHECK(nanoseconds(CLOCK_REALTIME) / 1000000000 >= now.tv_sec);
}

CASE(clocks_refuse_bad_arguments) {
    struct timespec value = {0, 1000000000};
    FAILS(nanosleep(&value, NULL), EINVAL);
    FAILS(clock_gettime(999, &value), EINVAL);
}

CASE(identities_agree) {
    CHECK(getpid() > 0 && gettid() == getpid() && getppid() != getpid());
    CHECK(getuid() == geteuid() && getauxval(AT_UID) == getuid() && getgid() == getegid());
}

CASE(machine_is_described) {
    struct utsname name;
    struct rlimit stack;
    CHECK(uname(&name) == 0 && strcmp(name.machine, "x86_64") == 0);
    CHECK(getauxval(AT_PAGESZ) == PAGE && sysconf(_SC_NPROCESSORS_ONLN) >= 1);
    CHECK(getrlimit(RLIMIT_STACK, &stack) == 0 && stack.rlim_cur == 8 * MIB);
}

CASE(getrandom_fills_the_buffer) {
    char *p = map(3 * PAGE, RW);
    CHECK(getrandom(p, 2 * PAGE, 0) == 2 * PAGE && memcmp(p, p + PAGE, PAGE) != 0);
    CHECK(!holds(p + 2 * PAGE - 16, 16, 0) && holds(p + 2 * PAGE, PAGE, 0));
    FAILS(getrandom(p, 1, 0x100), EINVAL);
}

// The harness compares the vendor with the native one.
CASE(cpuid_describes_the_cpu) {
    unsigned eax;
    unsigned words[3];
    __cpuid(0, eax, words[0], words[2], words[1]);
    printf("%.12s: ", (char *)words);
    CHECK(eax >= 7);
    __cpuid(1, eax, words[0], words[2], words[1]);
    CHECK((words[1] & bit_SSE2) && (words[2] & bit_OSXSAVE));
}
