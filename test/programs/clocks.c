// The clocks, as the vDSO and the system calls give them.
#include "concurrent.h"

#include <sys/auxv.h>
#include <sys/time.h>

#define READS 200000

static long nanoseconds(struct timespec time) {
    CHECK(time.tv_nsec >= 0 && time.tv_nsec < 1000 * MS);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static long by_library(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return nanoseconds(now);
}

static long by_call(clockid_t clock) {
    struct timespec now;
    CHECK(syscall(SYS_clock_gettime, clock, &now) == 0);
    return nanoseconds(now);
}

// For long enough that the host is asked again.
CASE(both_ways_agree) {
    clockid_t steady[] = {CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE,
                          CLOCK_BOOTTIME, CLOCK_THREAD_CPUTIME_ID};
    clockid_t of_day[] = {CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_TAI};
    for (long end = by_library(CLOCK_MONOTONIC) + 1200 * MS; by_library(CLOCK_MONOTONIC) < end;) {
        for (size_t i = 0; i < COUNT(steady); i++) {
            long before = by_call(steady[i]), now = by_library(steady[i]);
            CHECK(before <= now && now <= by_call(steady[i]));
        }
        for (size_t i = 0; i < COUNT(of_day); i++) {
            long before = by_call(of_day[i]), now = by_library(of_day[i]);
            CHECK(before - 20 * MS <= now && now <= by_call(of_day[i]) + 20 * MS);
        }
        nap(1);
    }
}

CASE(the_time_of_day_has_three_forms) {
    struct timeval day;
    struct timezone zone;
    time_t stored = 0;
    long before = by_call(CLOCK_REALTIME) - 20 * MS;
    CHECK(gettimeofday(&day, &zone) == 0 && gettimeofday(&day, NULL) == 0);
    time_t seconds = time(&stored);
    long after = by_call(CLOCK_REALTIME) + 20 * MS;
    long now = nanoseconds((struct timespec){day.tv_sec, day.tv_usec * 1000});
    CHECK(before <= now && now <= after && seconds == stored);
    CHECK(before / (1000 * MS) <= seconds && seconds <= after / (1000 * MS));
}

CASE(an_unknown_clock_is_refused) {
    struct timespec now;
    clockid_t unknown[] = {10, 12, 31, 32, 33, 1000};
    for (size_t i = 0; i < COUNT(unknown); i++) {
        FAILS(clock_gettime(unknown[i], &now), EINVAL);
    }
}

static atomic_long latest;

static void *read_in_turn(void *argument) {
    for (int i = 0; i < READS; i++) {
        long seen = latest, now = by_library(CLOCK_MONOTONIC);
        CHECK(seen <= now);
        latest = now;
    }
    return argument;
}

CASE(no_thread_sees_time_go_back) {
    pthread_t other = start(read_in_turn, NULL);
    read_in_turn(NULL);
    join(other);
}

static void store_nowhere(void) {
    signal(SIGSEGV, SIG_DFL);
    clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)map(PAGE, PROT_READ));
}

CASE(a_bad_address_faults_in_the_program) {
    CHECK(getauxval(AT_SYSINFO_EHDR) != 0);
    by_call(CLOCK_MONOTONIC);
    CHECK(dies_of(start_child(store_nowhere), SIGSEGV));
}

static volatile sig_atomic_t alarms;

static void count_alarm(int number) {
    alarms += number == SIGALRM;
}

CASE(signals_interrupt_a_thread_that_reads_the_clock) {
    struct itimerval every = {{0, 1000}, {0, 1000}}, never = {};
    CHECK(signal(SIGALRM, count_alarm) != SIG_ERR && setitimer(ITIMER_REAL, &every, NULL) == 0);
    for (long last = 0, now; alarms < 100; last = now) {
        now = by_library(CLOCK_MONOTONIC);
        CHECK(last <= now);
    }
    CHECK(setitimer(ITIMER_REAL, &never, NULL) == 0);
}
