// Programs for `occlum lend`. Each must do the same wherever it is, and however often it moves.
#include "check.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>

static atomic_bool is_over;

static uint64_t next(uint64_t *state) {
    *state = *state * 6364136223846793005UL + 1442695040888963407UL;
    return *state >> 33;
}

static long now(clockid_t clock) {
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void say(const char *line) {
    CHECK(puts(line) >= 0 && fflush(stdout) == 0);
}

// Returns at the end of the input, or of one line of it.
static bool hear(void) {
    char byte = 0;
    ssize_t count;
    while ((count = read(0, &byte, 1)) == 1 && byte != '\n') {
    }
    CHECK(count >= 0);
    return count == 1;
}

static void block_all(void) {
    sigset_t all;
    sigfillset(&all);
    CHECK(pthread_sigmask(SIG_BLOCK, &all, NULL) == 0);
}

static void stamp(uint64_t *words, size_t length, uint64_t seed) {
    for (size_t i = 0; i < length / 8; i++) {
        words[i] = seed + i;
    }
}

static bool is_stamped(const uint64_t *words, size_t length, uint64_t seed) {
    uint64_t wrong = 0;
    for (size_t i = 0; i < length / 8; i++) {
        wrong |= words[i] ^ (seed + i);
    }
    return wrong == 0;
}

static void *churn(void *seed) {
    uint64_t state = (uintptr_t)seed;
    struct {
        uint64_t *words, seed;
        size_t length;
    } blocks[8] = {0};
    while (!is_over) {
        size_t at = next(&state) % COUNT(blocks);
        size_t length = PAGE * (1 + next(&state) % 48);
        uint64_t *words = blocks[at].words;
        size_t old = blocks[at].length;
        CHECK(is_stamped(words, old, blocks[at].seed));
        switch (words == NULL ? 4 : next(&state) % 4) {
        case 0:
            words = mremap(words, old, length, MREMAP_MAYMOVE);
            CHECK(words != MAP_FAILED &&
                  is_stamped(words, length < old ? length : old, blocks[at].seed));
            break;
        case 1:
            CHECK(madvise(words, old, MADV_DONTNEED) == 0 && holds(words, (long)old, 0));
            length = old;
            break;
        case 2:
            CHECK(mprotect(words, old, next(&state) % 2 ? PROT_NONE : PROT_READ) == 0);
            sched_yield();
            CHECK(mprotect(words, old, RW) == 0);
            continue;
        case 3:
            CHECK(munmap(words, old) == 0);
            // fall through
        default:
            words = (uint64_t *)map((long)length, RW);
            CHECK(holds(words, (long)length, 0));
        }
        blocks[at].words = words;
        blocks[at].length = length;
        stamp(words, length, blocks[at].seed = next(&state));
    }
    return NULL;
}

static int ends[2];
static uint64_t sent[32768], received[32768];

static struct msghdr in_parts(void *start, size_t length, struct iovec parts[3]) {
    size_t cuts[] = {0, 1001, length - 5000, length};
    for (int i = 0; i < 3; i++) {
        parts[i] = (struct iovec){(char *)start + cuts[i], cuts[i + 1] - cuts[i]};
    }
    return (struct msghdr){.msg_iov = parts, .msg_iovlen = 3};
}

// Neither end takes signals, so no call of theirs may fail or fall short.
static void *send_all(void *seed) {
    block_all();
    for (uint64_t round = (uintptr_t)seed; !is_over; round++) {
        stamp(sent, sizeof sent, round);
        struct iovec parts[3];
        struct msghdr message = in_parts(sent, sizeof sent, parts);
        ssize_t count = round % 3 == 0   ? write(ends[0], sent, sizeof sent)
                        : round % 3 == 1 ? writev(ends[0], parts, COUNT(parts))
                                         : sendmsg(ends[0], &message, 0);
        CHECK(count == sizeof sent);
    }
    CHECK(close(ends[0]) == 0);
    return NULL;
}

static void *receive_all(void *seed) {
    block_all();
    for (uint64_t round = (uintptr_t)seed;; round++) {
        struct pollfd readable = {.fd = ends[1], .events = POLLIN};
        CHECK(poll(&readable, 1, -1) == 1 && usleep(300) == 0);
        struct iovec parts[3];
        struct msghdr message = in_parts(received, sizeof received, parts);
        ssize_t count = round % 2 == 0 ? recv(ends[1], received, sizeof received, MSG_WAITALL)
                                       : recvmsg(ends[1], &message, MSG_WAITALL);
        if (count == 0) {
            return NULL;
        }
        CHECK(count == sizeof received && is_stamped(received, sizeof received, round));
    }
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long turns;

static void *take_turn(void *parity) {
    pthread_mutex_lock(&mutex);
    while (turns % 2 != (intptr_t)parity) {
        pthread_cond_wait(&changed, &mutex);
    }
    turns++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return parity;
}

static void *start_threads(void *seed) {
    for (long round = 1; !is_over; round++) {
        pthread_t threads[2];
        void *results[2];
        CHECK(pthread_create(&threads[0], NULL, take_turn, (void *)1) == 0);
        CHECK(pthread_create(&threads[1], NULL, take_turn, (void *)0) == 0);
        CHECK(pthread_join(threads[0], &results[0]) == 0 &&
              pthread_join(threads[1], &results[1]) == 0);
        CHECK(results[0] == (void *)1 && results[1] == NULL && turns == 2 * round);
        usleep(500);
    }
    return seed;
}

static double series(uint64_t seed) {
    volatile double start = (double)seed;
    double sum = start;
    for (int i = 1; i < 20000; i++) {
        sum = sum * 0.999 + start / i;
    }
    return sum;
}

static atomic_long signals_sent, signals_seen, ticks;
static char signal_stack[1 << 16];

static void on_queued(int number, siginfo_t *info, void *context) {
    char *here = (char *)&number;
    CHECK(here > signal_stack && here < signal_stack + sizeof signal_stack && context != NULL);
    CHECK(info->si_value.sival_int == signals_seen && series(3) > 0);
    signals_seen++;
}

static void on_tick(int number, siginfo_t *info, void *context) {
    ticks += number == info->si_signo && context != NULL;
}

static atomic_int computer_id;

static void *compute(void *seed) {
    stack_t stack = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
    CHECK(sigaltstack(&stack, NULL) == 0);
    double expected = series((uintptr_t)seed);
    computer_id = gettid();
    for (long last = 0; !is_over || signals_seen != signals_sent;) {
        long time = now(CLOCK_MONOTONIC);
        CHECK(series((uintptr_t)seed) == expected && time >= last);
        last = time;
    }
    return NULL;
}

static void *signal_and_sleep(void *seed) {
    block_all();
    uint64_t state = (uintptr_t)seed;
    int poller = epoll_create1(0);
    while (!is_over) {
        struct timespec time = {0, (long)(next(&state) % 2000000)};
        struct epoll_event event;
        long end = now(CLOCK_MONOTONIC) + time.tv_nsec;
        CHECK(nanosleep(&time, &(struct timespec){0}) == 0 && now(CLOCK_MONOTONIC) >= end);
        CHECK(epoll_wait(poller, &event, 1, 1) == 0 &&
              labs(now(CLOCK_REALTIME) / 1000000000 - syscall(SYS_time, 0L)) < 60);
        if (computer_id != 0 && signals_seen == signals_sent) {
            siginfo_t info = {.si_signo = SIGRTMIN, .si_code = SI_QUEUE};
            info.si_value.sival_int = (int)signals_sent++;
            CHECK(syscall(SYS_rt_tgsigqueueinfo, getpid(), (pid_t)computer_id, SIGRTMIN, &info) ==
                      0 ||
                  is_over);
        }
    }
    return NULL;
}

CASE(storm) {
    void *(*const jobs[])(void *) = {signal_and_sleep, churn,       churn,
                                     send_all,         receive_all, start_threads};
    pthread_t threads[COUNT(jobs)];
    pthread_t computer;
    uintptr_t seed = strtoul(getenv("SEED") ?: "1", NULL, 10);
    handle(SIGRTMIN, on_queued, SA_ONSTACK);
    handle(SIGALRM, on_tick, SA_RESTART);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(pthread_create(&computer, NULL, compute, (void *)seed) == 0);
    for (size_t i = 0; i < COUNT(jobs); i++) {
        CHECK(pthread_create(&threads[i], NULL, jobs[i], (void *)(seed + (i == 2))) == 0);
    }
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    say("ready");
    while (hear()) {
    }
    is_over = true;
    for (size_t i = 0; i < COUNT(jobs); i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
    CHECK(pthread_join(computer, NULL) == 0 && signals_seen > 0 && ticks > 0 && turns > 0);
}

// Takes 64 MiB by the break and by mappings, and frees them again.
CASE(grow) {
    static uint64_t *blocks[1024];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK((blocks[i] = malloc(65536)) != NULL);
        stamp(blocks[i], 65536, i);
        // The supervisor may be slow to look.
        if (i == COUNT(blocks) / 4) {
            say("grown");
            hear();
        }
    }
    say("full");
    hear();
    for (size_t i = COUNT(blocks); i-- > 0;) {
        CHECK(is_stamped(blocks[i], 65536, i));
    }
    say("checked");
    hear();
}

// Has one large mapping for as long as it is told to.
CASE(swell) {
    char *memory = map_filled(64 * MIB, 1);
    say("full");
    hear();
    CHECK(holds(memory, 64 * MIB, 1) && munmap(memory, 64 * MIB) == 0);
    say("freed");
    hear();
}

static int kept = 1;

static void child_has_the_memory(void) {
    CHECK(kept == 2);
}

static void step(void) {
    say("next");
    CHECK(hear());
}

// It is moved in before each of these, and must move out for it.
CASE(unforwardable) {
    char *page = map_code("\xc3", 1);
    char *stack = mmap(NULL, PAGE, RW, ANON | MAP_STACK, -1, 0);
    step();
    kept = 2;
    CHECK(succeeds(start_child(child_has_the_memory)));
    step();
    FAILS(ioctl(0, 0x1234, &kept), ENOTTY);
    step();
    CHECK(try_write(page) == SIGSEGV && last_fault.si_addr == page);
    step();
    CHECK(munmap(page, PAGE) == 0 && try_read(page) == SIGSEGV);
    step();
    FAILS(write(1, page, 1), EFAULT);
    step();
    FAILS(readv(0, (struct iovec *)(uintptr_t)(96L << 40), 1), EFAULT);
    step();
    // A stack is ordinary memory, which cannot hold code inside.
    CHECK(mprotect(stack, PAGE, RX) == 0 && munmap(stack, PAGE) == 0);
    step();
    CHECK(system("exit 3") == 3 << 8);
    step();
    execl("/bin/sh", "sh", "-c", "echo replaced; read line; exit 7", NULL);
}

// What it finds inside is what it would have found.
CASE(unchanged) {
    static char text[64];
    static struct stat status;
    char own[PAGE] = "";
    for (int fd = 3; fd < 100; fd++) {
        close(fd);
    }
    step();
    CHECK(readlink("/proc/self/exe", own, sizeof own - 1) > 0 && strstr(own, "lent") != NULL);
    int file = memfd_create("file", 0);
    CHECK(file == 3 && fstat(file, &status) == 0 && status.st_size == 0);
    struct iovec parts[] = {{text, 2}, {own, 3}, {text + 2, 60}};
    CHECK(write(file, "abcdefg", 7) == 7 && preadv(file, parts, 3, 0) == 7);
    CHECK(strcmp(text, "abfg") == 0 && memcmp(own, "cde", 3) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    static struct msghdr message;
    message = (struct msghdr){.msg_iov = parts, .msg_iovlen = 1};
    CHECK(send(ends[0], "xyz", 3, 0) == 3 && recvmsg(ends[1], &message, 0) == 2);
    CHECK(strcmp(text, "xyfg") == 0 && message.msg_flags == MSG_TRUNC && message.msg_iov == parts);
    for (int fd = 10; fd < 100; fd++) {
        FAILS(close(fd), EBADF);
    }
    handle(SIGALRM, on_tick, 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL) == 0);
    FAILS(read(ends[1], text, 1), EINTR);
    block_signal(SIGALRM);
    sigset_t none;
    sigemptyset(&none);
    long before = ticks;
    FAILS(sigsuspend(&none), EINTR);
    CHECK(ticks == before + 1 && take_signal(SIGALRM).si_signo == SIGALRM);
    CHECK(sched_getcpu() >= 0 && getauxval(AT_ENTRY) - (uintptr_t)unchanged + MIB < 2 * MIB);
    // A library that is loaded inside runs there.
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(library != NULL && ((double (*)(double))dlsym(library, "cbrt"))(8) == 2);
}
