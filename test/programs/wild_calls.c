// Seeded calls whose arguments may be anything, from threads that race for the same pages and
// descriptors. They ruin the child that makes them, and must never stop the enclave.
// Enclave only, with no hostfs mount. Link it statically. Each case reads "SEED ROUNDS".
#include "check.h"

#include <elf.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <ucontext.h>

enum { THREADS = 3, CALLS = 400, PAGES = 16, WORDS = 64, STACK_SIZE = 64 << 10, NUDGES = 400 };

#define ARENA 0x70000000L
#define ONE_OF(...) one_of((long[]){__VA_ARGS__}, COUNT(((long[]){__VA_ARGS__})))

// A letter for each argument: address, buffer, descriptor, flags, int, length, mmap's flags, name,
// offset, process, request and short length. A segment is k, and its flags K. A digit is mostly
// itself. The only family of sockets is u, for AF_UNIX, since no call may reach the network.
static const struct call {
    long number;
    const char *arguments;
} calls[] = {
#define C(name, arguments)                                                                         \
    { SYS_##name, arguments }
    // clang-format off
    C(mmap, "alimdo"), C(mmap, "alimdo"), C(mmap, "alimdo"), C(mmap, "alimdo"), C(munmap, "al"),
    C(mprotect, "ali"), C(mremap, "allia"), C(mremap, "allia"), C(madvise, "ali"), C(msync, "ali"),
    C(mincore, "alb"), C(mlock2, "ali"), C(munlock, "al"), C(brk, "a"), C(shmget, "ilf"),
    C(shmat, "kaK"), C(shmat, "kaK"), C(shmdt, "a"), C(shmctl, "kib"), C(host_area, "ill"),
    C(openat, "3nfi"), C(open, "nfi"), C(creat, "ni"), C(close, "d"), C(close_range, "9ii"),
    C(dup3, "ddf"), C(read, "dal"), C(write, "dal"), C(write, "dbl"), C(pread64, "dalo"),
    C(pwrite64, "dalo"), C(readv, "dbi"), C(writev, "dbi"), C(preadv2, "dbioii"),
    C(pwritev2, "dbioii"), C(sendfile, "ddbs"), C(lseek, "doi"), C(ftruncate, "do"),
    C(ftruncate, "do"), C(truncate, "no"), C(fallocate, "diol"), C(fadvise64, "doli"),
    C(fcntl, "dib"), C(fcntl, "dii"), C(flock, "di"), C(ioctl, "dqb"), C(getdents64, "3al"),
    C(fstat, "da"), C(statx, "3nfib"), C(fstatfs, "db"), C(faccessat2, "3nif"), C(getcwd, "al"),
    C(chdir, "n"), C(fchdir, "d"), C(mkdir, "ni"), C(mknod, "nfi"), C(unlinkat, "3nf"),
    C(rmdir, "n"), C(rename, "nn"), C(renameat2, "3n3ni"), C(linkat, "3n3nf"), C(symlink, "nn"),
    C(readlink, "nal"), C(fchmod, "di"), C(fchown, "dii"), C(utimensat, "3nbf"), C(utimes, "nb"),
    C(utime, "nb"), C(umask, "i"), C(memfd_create, "ni"), C(pipe2, "bf"), C(eventfd2, "ii"),
    C(signalfd4, "db8f"), C(timerfd_create, "if"), C(timerfd_settime, "9ibb"),
    C(timerfd_gettime, "9b"), C(epoll_create1, "f"), C(epoll_ctl, "8idb"),
    C(epoll_pwait2, "8aibb8"), C(epoll_wait, "8aii"), C(poll, "bii"), C(ppoll, "bibb8"),
    C(select, "ibbbb"), C(pselect6, "ibbbbb"),
    C(socket, "u10"), C(socketpair, "ui0b"), C(bind, "6bi"), C(listen, "6i"), C(connect, "7bi"),
    C(accept4, "6bbf"), C(shutdown, "di"), C(getsockname, "6bb"), C(setsockopt, "61ibl"),
    C(getsockopt, "61ibb"), C(sendto, "6alf00"), C(recvfrom, "7alfbb"), C(sendmsg, "6bf"),
    C(recvmsg, "7bf"), C(sendmmsg, "6bif"), C(recvmmsg, "7bifb"),
    C(futex, "aiibai"), C(futex, "biiibi"), C(nanosleep, "bb"), C(clock_nanosleep, "iibb"),
    C(clock_gettime, "ia"), C(setitimer, "ibb"), C(getitimer, "ib"), C(alarm, "i"),
    C(timer_create, "i0b"), C(timer_settime, "0ibb"), C(timer_gettime, "ib"),
    C(timer_getoverrun, "i"), C(timer_delete, "i"), C(rt_sigtimedwait, "bbb8"),
    C(rt_sigpending, "bl"), C(sigaltstack, "bb"), C(rt_sigqueueinfo, "pib"), C(tgkill, "ppi"),
    C(pidfd_open, "pf"), C(wait4, "pbfb"), C(waitid, "ipbfb"), C(setpgid, "pp"), C(getsid, "p"),
    C(prlimit64, "pibb"), C(prctl, "ibiii"), C(prctl, "iiiii"), C(getrusage, "ia"),
    C(set_robust_list, "bi"), C(get_robust_list, "pbb"), C(set_tid_address, "a"),
    C(sched_setaffinity, "pib"), C(sched_getaffinity, "pib"), C(sched_setscheduler, "pib"),
    C(setpriority, "ipi"), C(getgroups, "ib"), C(setgroups, "ib"), C(setresuid, "iii"),
    C(capget, "bb"), C(capset, "bb"), C(getrandom, "ali"), C(execve, "nbb"),
    // clang-format on
};

static _Thread_local unsigned short state[3];
// A page with a hole after it.
static _Thread_local long *buffer;
// The last mapping that the kernel placed.
static _Thread_local long placed = ARENA;
static atomic_int finished;
// In shared memory.
static atomic_long *calls_made;
static long seed, own_id, segment;

static long below(long bound) {
    return nrand48(state) % bound;
}

static long one_of(const long *values, long count) {
    return values[below(count)];
}

static void start_sequence(long index) {
    state[0] = (unsigned short)index;
    state[1] = (unsigned short)seed;
    state[2] = (unsigned short)(seed >> 16);
}

// At or near the edge of a type, or of the addresses. As a length, none can be granted.
static long extreme(void) {
    long edge = ONE_OF(0, 0, LONG_MIN, LONG_MIN, 1L << 62, 1L << 47);
    return (long)((unsigned long)edge + ONE_OF(0, -1, -1, 1, -PAGE, -PAGE, -2 * PAGE, -PAGE + 1));
}

static long address(void) {
    long inside = ONE_OF(ARENA, ARENA, ARENA, placed) + below(PAGES) * PAGE;
    return below(8) == 0 ? extreme() : inside + ONE_OF(0, 0, 0, 0, 0, below(PAGE));
}

static long length(void) {
    return below(8) == 0 ? extreme() : ONE_OF(below(5) * PAGE, below(4 * PAGE), below(64));
}

static long integer(void) {
    long edge = ONE_OF(INT_MAX, INT_MIN, UINT_MAX, 1L << below(32), 1024 + below(10));
    return below(8) == 0 ? ONE_OF(edge, edge, extreme()) : below(ONE_OF(2, 4, 4, 9, 40));
}

static long name(void) {
    const char *names[] = {"a",
                           "a",
                           "b",
                           "c",
                           "a/b",
                           "a/../b/",
                           ".",
                           "..",
                           "/dev/null",
                           "",
                           "/proc/self/cwd",
                           "/proc/self/maps",
                           "/dev/shm/a",
                           "/proc/self/fd/5"};
    return below(16) == 0 ? address() : (long)names[below(COUNT(names))];
}

static long argument(char letter) {
    switch (letter) {
    case '0' ... '9':
        return below(8) == 0 ? integer() : letter - '0';
    case 'a':
        return address();
    case 'b':
        return below(4) == 0 ? ONE_OF(0, address()) : (long)(buffer + ONE_OF(0, below(WORDS)));
    case 'd':
        return below(12) == 0 ? ONE_OF(AT_FDCWD, integer()) : below(12);
    case 'f':
        return ONE_OF(0, 0, 0, 0, below(4), 1L << below(23), below(4) | 1L << below(23), integer());
    case 'k':
        return below(8) == 0 ? integer() : segment;
    case 'K':
        return below(16) * SHM_RDONLY;
    case 'l':
        return length();
    case 'm':
        return ONE_OF(MAP_PRIVATE, MAP_SHARED) | ONE_OF(0, MAP_ANONYMOUS) |
               ONE_OF(0, MAP_FIXED, MAP_FIXED, 1L << below(21));
    case 'n':
        return name();
    case 'o':
        return below(4) == 0 ? ONE_OF(extreme(), LONG_MAX - (1 + below(8)) * PAGE + 1)
                             : ONE_OF(0, below(4) * PAGE, length());
    case 'p':
        // Never the parent, or every process.
        return ONE_OF(0, own_id, own_id, own_id + below(THREADS + 2), INT_MAX, INT_MIN, -own_id);
    case 'q':
        return ONE_OF(FIONREAD, FIONBIO, TIOCOUTQ, TCGETS, integer());
    case 's':
        return ONE_OF(below(4 * PAGE), -1, LONG_MIN);
    case 'u':
        return AF_UNIX;
    default:
        return integer();
    }
}

// The words read as times, lists of buffers, locks, headers and more.
static void fill_buffer(void) {
    const char *shapes[] = {"al", "al", "oi", "oi", "ioo", "ii", "0", "00b1bl", "1n", "fd"};
    const char *shape = shapes[below(COUNT(shapes))];
    for (size_t i = 0; i < WORDS; i++) {
        buffer[i] = below(16) == 0 ? extreme() : argument(shape[i % strlen(shape)]);
    }
}

static _Noreturn void *make_calls(void *index) {
    start_sequence((long)index);
    buffer = (long *)(ARENA - 2 * PAGE * (1 + (long)index));
    for (int i = 0; i < CALLS; i++) {
        const struct call *call = &calls[below(COUNT(calls))];
        long a[6] = {0};
        for (int at = 0; call->arguments[at] != 0; at++) {
            a[at] = argument(call->arguments[at]);
        }
        fill_buffer();
        ++*calls_made;
        long result = syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);
        bool maps = call->number == SYS_mmap || call->number == SYS_mremap;
        if (result != -1 && (maps || call->number == SYS_shmat)) {
            placed = result;
        }
    }
    finished++;
    for (;;) {
        pause();
    }
}

static void ignore(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
}

// Its stack lies below the arena, where a call that unmaps all that follows leaves it alone.
static pthread_t start_thread(void *(*run)(void *), long index) {
    static _Alignas(PAGE) char stacks[THREADS + 1][STACK_SIZE];
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks[index], STACK_SIZE);
    if (pthread_create(&thread, &attributes, run, (void *)index) != 0) {
        abort();
    }
    return thread;
}

// Starts the callers, and interrupts them until they finish, since many calls block.
static void *nudge(void *unused) {
    (void)unused;
    sigset_t none = {0};
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) {
        threads[i] = start_thread(make_calls, i);
    }
    for (int round = 0; round < NUDGES && finished < THREADS; round++) {
        usleep(1000);
        for (int i = 0; i < THREADS; i++) {
            pthread_kill(threads[i], SIGUSR1);
        }
    }
    _exit(0);
}

// Files are 0 to 2, a folder 3, a pipe 4 and 5, sockets 6 and 7, an epoll 8 and a timer 9.
static void open_one_of_each(void) {
    int pair[2];
    closefrom(0);
    const char *paths[] = {"a", "b", "/dev/shm/a"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        (void)!ftruncate(open(paths[i], O_RDWR | O_CREAT, 0600), 3 * PAGE);
    }
    open(".", O_RDONLY);
    (void)!pipe(pair);
    socketpair(AF_UNIX, (int)ONE_OF(SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET), 0, pair);
    syscall(SYS_epoll_create1, 0);
    syscall(SYS_timerfd_create, CLOCK_MONOTONIC, 0);
    segment = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
}

static void call_from_threads(void) {
    for (int number = 1; number <= SIGRTMAX; number++) {
        bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL;
        struct sigaction action = {.sa_sigaction = ignore, .sa_flags = SA_SIGINFO};
        // Some numbers take no handler.
        sigaction(is_fault ? 0 : number, &action, NULL);
    }
    open_one_of_each();
    map_over((char *)ARENA, PAGES * PAGE, RW);
    for (long i = 1; i <= THREADS; i++) {
        map_over((char *)ARENA - 2 * PAGE * i, PAGE, RW);
    }
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    start_thread(nudge, THREADS);
    for (;;) {
        pause();
    }
}

// Counts a call after which the child may run anything, even a loop.
static void begin_last_call(void) {
    ++*calls_made;
    ualarm(200000, 0);
}

static void scramble(int number, siginfo_t *info, void *argument) {
    (void)number, (void)info;
    ucontext_t *context = argument;
    long *parts[] = {(long *)context, (long *)context->uc_mcontext.fpregs};
    const long lengths[] = {offsetof(ucontext_t, __fpregs_mem) / sizeof(long), 72};
    for (long changes = 1 + below(12); changes > 0; changes--) {
        long part = below(2);
        parts[part][below(lengths[part])] = ONE_OF(extreme(), extreme(), integer(), address());
    }
    begin_last_call();
}

static void return_from_a_scrambled_frame(void) {
    handle(SIGUSR1, scramble, 0);
    raise(SIGUSR1);
}

static void execute_a_scrambled_file(void) {
    // exit(0)
    const char code[16] = "\x31\xff\xb8\x3c\0\0\0\x0f\x05";
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segments[3];
        char code[sizeof code];
    } file = {.header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         .e_type = ONE_OF(ET_EXEC, ET_DYN),
                         .e_machine = EM_X86_64,
                         .e_entry = ARENA + sizeof file - sizeof code,
                         .e_phoff = sizeof file.header,
                         .e_phentsize = sizeof *file.segments,
                         .e_phnum = COUNT(file.segments)}};
    memcpy(file.code, code, sizeof code);
    for (size_t i = 0; i < COUNT(file.segments); i++) {
        Elf64_Word type = ONE_OF(PT_LOAD, PT_LOAD, PT_LOAD, PT_PHDR, PT_INTERP, PT_GNU_STACK);
        long at = ARENA + (long)i * 2 * PAGE;
        file.segments[i] = (Elf64_Phdr){type, below(8), 0, at, at, sizeof file, PAGE, PAGE};
    }
    // From the entry point to the end of the table.
    long *words = (long *)&file.header.e_entry;
    for (long changes = below(4); changes > 0; changes--) {
        words[below((long *)file.code - words)] = ONE_OF(extreme(), 1L << below(64), length());
    }
    int written = open("program", O_WRONLY | O_CREAT | O_TRUNC, 0700);
    (void)!write(written, &file, sizeof file);
    close(written);
    begin_last_call();
    execv("program", (char *[]){"program", NULL});
}

// Returns how many calls the children began, for each of them.
static long in_children(void (*run)(void)) {
    struct utsname system;
    CHECK(uname(&system) == 0 && strstr(system.version, "Bellows") != NULL);
    char line[64], *rest;
    CHECK(fgets(line, sizeof line, stdin) != NULL);
    seed = strtol(line, &rest, 10);
    long rounds = strtol(rest, NULL, 10);
    // Below the buffers, out of the calls' way.
    void *place = (void *)(ARENA - 2 * PAGE * (THREADS + 1));
    calls_made = mmap(place, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    CHECK(calls_made != MAP_FAILED);
    for (long round = 0; round < rounds; round++, seed++) {
        printf("seed %ld\n", seed);
        pid_t child = fork();
        if (child == 0) {
            for (int number = SIGILL; number <= SIGSEGV; number++) {
                signal(number, SIG_DFL);
            }
            own_id = setsid();
            start_sequence(THREADS);
            run();
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, WUNTRACED) == child);
        CHECK(!WIFSTOPPED(status) || (kill(child, SIGKILL) == 0 && wait(NULL) == child));
    }
    printf("%ld calls\n", *calls_made);
    return *calls_made / rounds;
}

CASE(calls_from_threads) {
    CHECK(in_children(call_from_threads) >= CALLS / 4);
}

CASE(signal_frames) {
    CHECK(in_children(return_from_a_scrambled_frame) >= 1);
}

CASE(executables) {
    CHECK(in_children(execute_a_scrambled_file) == 1);
}
