// Signals between threads, the calls that they interrupt, and timers.
#include "concurrent.h"

#include <sys/time.h>

static atomic_int handled;
static atomic_int handled_by;
static atomic_int worker;
static atomic_bool finished;
static siginfo_t last;
static char *handler_stack;

static void note(int number, siginfo_t *info, void *context) {
    (void)number;
    handler_stack = context;
    last = *info;
    handled_by = gettid();
    handled++;
}

static void expect(int number, int flags) {
    handled = worker = 0;
    finished = false;
    handle(number, note, flags);
}

static void *spin(void *stack) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = 16 * PAGE}, NULL) == 0);
    worker = gettid();
    long whole = 0;
    double real = 0;
    while (handled < 50) {
        whole++;
        real++;
    }
    CHECK(real == (double)whole);
    return NULL;
}

CASE(signals_reach_a_running_thread_on_its_alternate_stack) {
    expect(SIGUSR1, SA_ONSTACK);
    char *stack = map(16 * PAGE, RW);
    pthread_t thread = start(spin, stack);
    while (worker == 0) {
        nap(1);
    }
    for (int sent = 0; sent < 50; sent++) {
        CHECK(pthread_kill(thread, SIGUSR1) == 0);
        while (handled == sent) {
            nap(1);
        }
    }
    join(thread);
    CHECK(handled_by == worker && last.si_code == SI_TKILL && last.si_pid == getpid());
    CHECK(handler_stack > stack && handler_stack < stack + 16 * PAGE);
}

static void *await_signal(void *unused) {
    sigset_t none;
    worker = gettid();
    CHECK(sigemptyset(&none) == 0);
    FAILS(sigsuspend(&none), EINTR);
    return unused;
}

CASE(a_process_signal_goes_to_the_thread_that_allows_it) {
    expect(SIGUSR1, 0);
    mask(SIG_BLOCK, SIGUSR1);
    pthread_t thread = start(await_signal, NULL);
    nap(10);
    CHECK(kill(getpid(), SIGUSR1) == 0);
    join(thread);
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(handled == 1 && handled_by == worker);
}

// Signals the first thread until it has finished. With a file, writes to it after five signals.
static void *pester(void *file) {
    while (!finished && (file == NULL || handled < 5)) {
        CHECK(tgkill(getpid(), first_thread, SIGUSR1) == 0);
        nap(2);
    }
    if (file != NULL) {
        put(*(int *)file, 'r');
    }
    return NULL;
}

CASE(without_sa_restart_a_call_fails_or_comes_up_short) {
    expect(SIGUSR1, 0);
    struct ends ends = new_pipe(0);
    pthread_t thread = start(pester, NULL);
    char *bytes = map(MIB, RW);
    FAILS(read(ends.in, bytes, 1), EINTR);
    long written = write(ends.out, bytes, MIB);
    finished = true;
    join(thread);
    CHECK(written > 0 && written < MIB);
}

CASE(with_sa_restart_a_read_goes_on) {
    expect(SIGUSR1, SA_RESTART);
    struct ends ends = new_pipe(0);
    pthread_t thread = start(pester, &ends.out);
    CHECK(get(ends.in) == 'r' && handled >= 5);
    join(thread);
}

CASE(sleeps_and_polls_never_restart) {
    expect(SIGUSR1, SA_RESTART);
    pthread_t thread = start(pester, NULL);
    struct timespec left = {100, 0};
    FAILS(nanosleep(&left, &left), EINTR);
    FAILS(poll(NULL, 0, -1), EINTR);
    FAILS(select(0, NULL, NULL, NULL, NULL), EINTR);
    FAILS(pause(), EINTR);
    finished = true;
    join(thread);
    CHECK(left.tv_sec > 0 && left.tv_sec <= 100);
}

CASE(an_ignored_signal_interrupts_nothing) {
    expect(SIGUSR1, 0);
    signal(SIGUSR1, SIG_IGN);
    pthread_t thread = start(pester, NULL);
    CHECK(poll(NULL, 0, 20) == 0);
    finished = true;
    join(thread);
}

CASE(ppoll_swaps_the_mask_atomically) {
    expect(SIGUSR1, 0);
    sigset_t set;
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(raise(SIGUSR1) == 0 && sigemptyset(&set) == 0);
    FAILS(ppoll(NULL, 0, NULL, &set), EINTR);
    CHECK(handled == 1 && raise(SIGUSR1) == 0 && handled == 1);
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(handled == 2);
}

CASE(real_time_signals_queue_in_order) {
    sigset_t set = mask(SIG_BLOCK, SIGRTMIN);
    for (int i = 0; i < 3; i++) {
        CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = i}) == 0);
    }
    for (int i = 0; i < 3; i++) {
        CHECK(sigwaitinfo(&set, &last) == SIGRTMIN && last.si_value.sival_int == i);
    }
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, MS}), EAGAIN);
}

CASE(interval_timers_interrupt_a_loop) {
    const int kinds[][2] = {{ITIMER_REAL, SIGALRM}, {ITIMER_PROF, SIGPROF}};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        struct itimerval old;
        expect(kinds[i][1], 0);
        CHECK(setitimer(kinds[i][0], &(struct itimerval){{0, 5000}, {0, 5000}}, NULL) == 0);
        while (handled < 3) {
        }
        CHECK(setitimer(kinds[i][0], &(struct itimerval){0}, &old) == 0);
        CHECK(old.it_interval.tv_usec == 5000);
    }
    CHECK(alarm(1000) == 0 && alarm(0) > 900);
}

CASE(a_posix_timer_carries_its_value_and_counts_overruns) {
    sigset_t set = mask(SIG_BLOCK, SIGUSR2);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2};
    event.sigev_value.sival_int = 42;
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, MS}, {0, MS}}, NULL) == 0);
    do {
        nap(10);
        CHECK(sigwaitinfo(&set, &last) == SIGUSR2);
        CHECK(last.si_code == SI_TIMER && last.si_value.sival_int == 42);
    } while (timer_getoverrun(timer) == 0);
    CHECK(timer_delete(timer) == 0);
    FAILS(timer_getoverrun(timer), EINVAL);
}

static void finish(union sigval value) {
    put(value.sival_int, 't');
}

CASE(a_posix_timer_starts_a_thread) {
    struct ends ends = new_pipe(0);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = finish};
    event.sigev_value.sival_int = ends.out;
    timer_t timer;
    CHECK(timer_create(CLOCK_REALTIME, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, MS}}, NULL) == 0);
    CHECK(get(ends.in) == 't');
}
