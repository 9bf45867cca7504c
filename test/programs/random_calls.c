// Seeded sequences of memory, file and process calls from several threads, many with an extreme
// argument. It prints every result, for comparison with Linux; what follows a # may differ.
// Link it statically, and on Linux run it only under confine.c. It reads "SEED STEPS".
//
// Each thread has addresses, files and children of its own, so no result depends on their order.
// random_memory.c has long mappings, and random_files.c large files and trees of names.
#include "check.h"

#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/wait.h>

enum { THREADS = 4, PAGES = 48, LONGEST = 6, SLOTS = 4, BYTES = 3 * PAGE, LOG_SIZE = 4 << 20 };

// No kernel places a mapping here by itself.
#define ARENAS 0x70000000L
// Above user addresses even with five levels of page tables.
#define HUGE (1L << 62)

#define ONE_OF(...) one_of((long[]){__VA_ARGS__}, COUNT(((long[]){__VA_ARGS__})))
#define ARGUMENTS(a, b, c, d, e, f, ...)                                                           \
    (long[]) {                                                                                     \
        (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)                           \
    }
#define MAKE(shown, name, ...)                                                                     \
    make(shown, #name, SYS_##name, ARGUMENTS(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
// A call whose result is the same everywhere, and one that gives an id or an address.
#define CALL(...) MAKE(VALUE, __VA_ARGS__)
#define CREATE(...) MAKE(ERRNO, __VA_ARGS__)

enum shown { VALUE, ERRNO };

// In shared memory, so that a child adds to its parent's.
static _Thread_local struct log {
    long length;
    char text[LOG_SIZE];
} * journal;
static _Thread_local unsigned short state[3];
static _Thread_local long arena;
static _Thread_local int folder, pattern, slots[SLOTS], ends[2];
static _Thread_local char bytes[BYTES];
// How many arguments of the next call are extreme, and whether kernels differ on its errno.
static _Thread_local int extremes;
static _Thread_local bool is_errno_loose;
static _Thread_local sigjmp_buf *probe_end;

// A child has every thread's descriptors and shared mappings, and so must not overlap their use.
// Nor, in an enclave, can a mapping grow into addresses that a parent or child has.
static pthread_rwlock_t sharing = PTHREAD_RWLOCK_INITIALIZER;
static bool is_child;
static long seed, steps;

static long below(long bound) {
    return nrand48(state) % bound;
}

static long one_of(const long *values, long count) {
    return values[below(count)];
}

#define SAY(...)                                                                                   \
    keep(snprintf(journal->text + journal->length, LOG_SIZE - journal->length, __VA_ARGS__))

static void keep(int length) {
    journal->length += length;
    if (journal->length >= LOG_SIZE) {
        abort();
    }
}

static long make(enum shown shown, const char *name, long number, const long *a) {
    long result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    if (result == -1) {
        // Which of several faults is found first is no promise of Linux's.
        SAY("%s fails %d", name, is_errno_loose || extremes > 1 ? 0 : errno);
    } else {
        SAY("%s = %ld", name, shown == VALUE ? result : 0);
    }
    SAY(" # %lx %lx %lx %lx %lx %lx\n", a[0], a[1], a[2], a[3], a[4], a[5]);
    extremes = 0;
    is_errno_loose = false;
    return result;
}

static void say_bytes(const char *start, long length) {
    uint32_t hash = 0;
    for (long i = 0; i < length; i++) {
        hash = (hash + (uint8_t)start[i] + 1) * 16777619;
    }
    SAY("bytes %08x\n", hash);
}

// Mostly the first.
static long or_extreme(long usual, long extreme) {
    if (below(9) != 0) {
        return usual;
    }
    extremes++;
    return extreme;
}

// The same, where kernels differ on the errno.
static long or_loosely(long usual, long extreme) {
    long value = or_extreme(usual, extreme);
    is_errno_loose |= value != usual;
    return value;
}

static long bad_address(void) {
    return ONE_OF(HUGE, LONG_MIN, -PAGE, -2 * PAGE, LONG_MAX - PAGE + 1);
}

static long negative(void) {
    return ONE_OF(-1, -2, -PAGE, -PAGE - 1, LONG_MIN, LONG_MIN + 1);
}

static long pointer(const void *to) {
    return or_extreme((long)to, ONE_OF(bad_address(), -1, 8));
}

// Memory

static long some_page(void) {
    return arena + below(PAGES - LONGEST) * PAGE;
}

static long address(void) {
    return or_extreme(some_page(), ONE_OF(bad_address(), some_page() + 1));
}

static long some_length(void) {
    return (1 + below(LONGEST)) * PAGE - ONE_OF(0, 0, 1, PAGE - 1);
}

// An extreme one wraps around, or ends above all user addresses.
static long length(void) {
    return or_loosely(some_length(), ONE_OF(-PAGE, -2 * PAGE, HUGE, LONG_MAX, LONG_MIN));
}

static long wrapping_length(void) {
    return or_extreme(some_length(), ONE_OF(-PAGE, -2 * PAGE));
}

static long protection(void) {
    return ONE_OF(RW, RW, RW, PROT_READ, RX, PROT_NONE);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    if (probe_end == NULL) {
        abort();
    }
    siglongjmp(*probe_end, number);
}

// Reads a page, and then changes it.
static void touch(long page) {
    if (CALL(msync, page, PAGE, MS_ASYNC) != 0) {
        return;
    }
    sigjmp_buf end;
    int number = sigsetjmp(end, 1);
    if (number == 0) {
        probe_end = &end;
        SAY("holds %lx\n", *(volatile long *)page);
        *(volatile long *)page = below(GIB);
    }
    probe_end = NULL;
    SAY("signal %d\n", number);
}

static void touch_all(long start, long count) {
    for (long i = 0; i < count; i++) {
        touch(start + i * PAGE);
    }
}

static void map_privately(void) {
    long flags = ONE_OF(MAP_FIXED, MAP_FIXED, MAP_FIXED | MAP_NORESERVE, MAP_FIXED | MAP_POPULATE,
                        MAP_FIXED_NOREPLACE);
    long start = address(), size = length(), allowed = protection();
    if (below(3) == 0) {
        long offset = or_loosely(below(4) * PAGE, ONE_OF(1, -PAGE, LONG_MIN, LONG_MAX - PAGE + 1));
        CALL(mmap, start, size, allowed, flags | MAP_PRIVATE, pattern, offset);
    } else {
        CALL(mmap, start, size, allowed, flags | ANON, -1);
    }
}

// One page, since kernels differ on which neighbours are one mapping.
static void remap_a_page(void) {
    long from = some_page(), to = some_page();
    if (CALL(msync, from, PAGE, MS_ASYNC) != 0) {
        return;
    }
    if (below(2) == 0 && !is_child) {
        long start = or_loosely(from, bad_address());
        // Older kernels do not look at the address unless the mapping grows.
        long size = start == from ? length() : 2 * PAGE;
        pthread_rwlock_rdlock(&sharing);
        CALL(mremap, start, PAGE, size, or_extreme(0, MREMAP_FIXED));
        pthread_rwlock_unlock(&sharing);
    } else {
        long size = length();
        CALL(mremap, from, PAGE, size, MREMAP_MAYMOVE | MREMAP_FIXED,
             or_extreme(to, bad_address()));
    }
}

static void change_private_memory(void) {
    long choice = below(12);
    if (choice < 3) {
        map_privately();
    } else if (choice < 5) {
        remap_a_page();
    } else if (choice < 6) {
        CALL(munmap, address(), length());
    } else if (choice < 8) {
        CALL(mprotect, address(), length(), or_extreme(protection(), ONE_OF(0x10, 1L << 40)));
    } else if (choice < 10) {
        long advice = ONE_OF(MADV_DONTNEED, MADV_DONTNEED, MADV_NORMAL, MADV_DOFORK, MADV_DONTFORK);
        CALL(madvise, address(), wrapping_length(), or_extreme(advice, ONE_OF(-1, 77, INT_MAX)));
    } else if (choice < 11) {
        CALL(msync, address(), wrapping_length(), or_extreme(MS_SYNC, MS_SYNC | MS_ASYNC));
    } else {
        CALL(mincore, address(), length(), bytes);
    }
    touch_all(some_page(), 2);
}

// A mapping that moves and changes its size, while its file does too.
static void remap_a_file(void) {
    long file = CREATE(openat, folder, "mapped", O_RDWR | O_CREAT, 0600);
    long old = 1 + below(LONGEST), new = 1 + below(2L * LONGEST);
    // Whole pages, since kernels differ on what is stored in a page past the file's end.
    CALL(ftruncate, file, 0);
    CALL(ftruncate, file, below(LONGEST) * PAGE);
    long start = CREATE(mmap, 0, old * PAGE, RW, ONE_OF(MAP_SHARED, MAP_PRIVATE), file, 0);
    touch_all(start, old);
    long size = ONE_OF(0, some_length(), some_length());
    CALL(ftruncate, file, size);
    long moved = CREATE(mremap, start, old * PAGE, or_loosely(new *PAGE, ONE_OF(0, HUGE, -1)),
                        MREMAP_MAYMOVE);
    if (moved != -1) {
        start = moved, old = new;
    }
    // A private page that the file has lost may keep what it held.
    touch_all(start, size / PAGE < old ? size / PAGE : old);
    CALL(munmap, start, old * PAGE);
    say_bytes(bytes, CALL(pread64, file, bytes, BYTES, 0));
    CALL(close, file);
}

static void attach_a_segment(void) {
    long id = CREATE(shmget, IPC_PRIVATE, or_loosely(2 * PAGE, ONE_OF(0, -1, LONG_MIN)), 0600);
    long at = arena + (PAGES + 1) * PAGE;
    long flags = ONE_OF(0, SHM_RDONLY, SHM_RND, SHM_REMAP, SHM_REMAP | SHM_RND);
    long first = CREATE(shmat, id, ONE_OF(0, at), SHM_RDONLY * below(2));
    if (first != -1) {
        touch_all(first, 2);
        is_errno_loose = true;
        CALL(shmat, id, bad_address(), flags);
        CALL(shmdt, ONE_OF(bad_address(), first + 1, first + PAGE));
        CALL(shmdt, first);
    }
    CALL(shmctl, id, IPC_STAT, pointer(bytes));
    CALL(shmctl, id, IPC_RMID);
}

// Files

static long descriptor(long usual) {
    return or_extreme(usual, ONE_OF(-1, INT_MIN, INT_MAX, 1000));
}

static long name(void) {
    static const char too_long[PATH_MAX + 1] = {[0 ... PATH_MAX - 1] = 'n'};
    const char *names[] = {"a", "b", "c"};
    long bad = ONE_OF(bad_address(), 0, (long)"", (long)too_long, (long)too_long + PATH_MAX - 256);
    return or_extreme((long)names[below(COUNT(names))], bad);
}

static long offset(void) {
    return or_extreme(ONE_OF(below(BYTES), below(4) * PAGE), negative());
}

static long count(void) {
    return or_loosely(1 + below(BYTES), negative());
}

static void reopen(int *slot) {
    CALL(close, *slot);
    long flags = ONE_OF(O_RDWR, O_RDWR, O_RDWR, O_RDONLY, O_WRONLY) | O_CREAT |
                 ONE_OF(0, 0, 0, O_APPEND, O_TRUNC, O_CLOEXEC);
    *slot = (int)CREATE(openat, descriptor(folder), name(), flags, 0600);
    if (*slot < 0) {
        *slot = (int)CREATE(openat, folder, "a", O_RDWR | O_CREAT, 0600);
    }
}

static void transfer(int file) {
    memset(bytes, (int)below(256), BYTES);
    // A refusal for the file's mode is one more fault.
    long mode = fcntl(file, F_GETFL) & O_ACCMODE;
    bool writes = below(2) == 0;
    extremes += mode == (writes ? O_RDONLY : O_WRONLY);
    struct iovec parts[] = {{bytes, below(PAGE)}, {NULL, 0}, {bytes + PAGE, below(PAGE)}};
    long choice = below(3);
    if (choice == 0) {
        parts[2].iov_len = or_extreme((long)parts[2].iov_len, negative());
        long a[] = {descriptor(file), pointer(parts), or_extreme(3, ONE_OF(-1, 1025)), offset()};
        writes ? CALL(pwritev, a[0], a[1], a[2], a[3]) : CALL(preadv, a[0], a[1], a[2], a[3]);
    } else {
        // Only these addresses does every kernel refuse even at the end of a file.
        long a[] = {descriptor(file), or_extreme((long)bytes, negative()), count()};
        if (choice == 1) {
            writes ? CALL(write, a[0], a[1], a[2]) : CALL(read, a[0], a[1], a[2]);
        } else if (writes) {
            CALL(pwrite64, a[0], a[1], a[2], offset());
        } else {
            CALL(pread64, a[0], a[1], a[2], below(4) == 0 ? LONG_MAX - BYTES / 2 : offset());
        }
    }
    say_bytes(bytes, BYTES);
}

static void seek(int file) {
    long distance = ONE_OF(below(BYTES), -below(BYTES), LONG_MAX, LONG_MAX - 1, LONG_MIN);
    long origin = or_extreme(ONE_OF(SEEK_SET, SEEK_CUR, SEEK_END), ONE_OF(-1, 5));
    if (CALL(lseek, descriptor(file), distance, origin) > MIB) {
        // Linux's run has a limit on the size of files, so nothing is written out there.
        CALL(read, file, bytes, 1 + below(2));
        CALL(lseek, file, 0, SEEK_SET);
    }
}

static void resize(int file) {
    extremes += (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY;
    if (below(2) == 0) {
        CALL(ftruncate, descriptor(file), offset());
    } else if (below(4) == 0) {
        CALL(fallocate, file, 0, LONG_MAX - below(2), ONE_OF(2, LONG_MAX));
    } else {
        long mode = ONE_OF(0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE);
        CALL(fallocate, descriptor(file), mode, offset(), count());
    }
    struct stat status = {0};
    CALL(fstat, descriptor(file), pointer(&status));
    SAY("size %ld\n", status.st_size);
}

static void lock(int file) {
    struct flock range = {
        .l_type = (short)or_extreme(ONE_OF(F_RDLCK, F_WRLCK), 9),
        .l_whence = (short)or_extreme(ONE_OF(SEEK_SET, SEEK_CUR, SEEK_END), 9),
        .l_start = or_extreme(below(BYTES), ONE_OF(negative(), LONG_MAX)),
        .l_len = or_extreme(below(BYTES), ONE_OF(negative(), LONG_MAX)),
    };
    is_errno_loose = extremes > 0 && (fcntl(file, F_GETFL) & O_ACCMODE) != O_RDWR;
    CALL(fcntl, descriptor(file), ONE_OF(F_OFD_SETLK, F_OFD_GETLK), pointer(&range));
    SAY("is free %d\n", range.l_type == F_UNLCK);
    CALL(flock, descriptor(file), or_extreme(ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN), 0) | LOCK_NB);
}

static void change_a_name(void) {
    struct timespec times[] = {{below(GIB), or_extreme(0, ONE_OF(negative(), 1000000000))}, {0}};
    long choice = below(4);
    // A name may also be missing or taken.
    is_errno_loose = true;
    if (choice == 0) {
        CALL(unlinkat, descriptor(folder), name(), or_extreme(0, -1));
    } else if (choice == 1) {
        CALL(renameat2, folder, name(), descriptor(folder), name(), or_extreme(below(3), -1));
    } else if (choice == 2) {
        CALL(linkat, descriptor(folder), name(), folder, name(), or_extreme(0, -1));
    } else {
        CALL(utimensat, folder, name(), pointer(times), or_extreme(0, -1));
    }
}

static void use_the_pipe(int file) {
    long at = below(BYTES);
    extremes += (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY;
    CALL(sendfile, descriptor(ends[1]), file, pointer(&at), or_loosely(below(BYTES), negative()));
    struct pollfd entries[] = {{ends[0], POLLIN, 0}, {(int)ONE_OF(ends[1], -1, 1000), POLLOUT, 0}};
    struct timespec wait = {or_extreme(0, negative()), or_extreme(0, negative())};
    CALL(ppoll, pointer(entries), or_extreme(2, INT_MAX), &wait);
    SAY("at %ld, events %x %x\n", at, entries[0].revents, entries[1].revents);
    say_bytes(bytes, CALL(read, ends[0], bytes, BYTES));
}

static void use_files(void) {
    int *slot = &slots[below(SLOTS)];
    long choice = below(16);
    if (choice < 2) {
        reopen(slot);
    } else if (choice < 7) {
        transfer(*slot);
    } else if (choice < 8) {
        seek(*slot);
    } else if (choice < 10) {
        resize(*slot);
    } else if (choice < 11) {
        lock(*slot);
    } else if (choice < 13) {
        change_a_name();
    } else if (choice < 14) {
        use_the_pipe(*slot);
    } else if (choice < 15) {
        remap_a_file();
    } else {
        attach_a_segment();
    }
}

// Processes

static struct timespec distant_time(void) {
    long seconds = or_extreme(ONE_OF(GIB, LONG_MAX, LONG_MAX / 1000000000), negative());
    return (struct timespec){seconds, or_extreme(999999999, ONE_OF(negative(), 1000000000))};
}

static void use_time(void) {
    int word = 0, timer;
    struct timespec time = distant_time();
    long operation = ONE_OF(FUTEX_WAIT, FUTEX_WAIT_PRIVATE, FUTEX_WAIT_BITSET);
    CALL(futex, or_extreme((long)&word, (long)&word + 1), operation, 1, pointer(&time), 0, -1);
    CALL(futex, &word, FUTEX_WAKE_PRIVATE, ONE_OF(0, 1, INT_MAX, INT_MIN));
    CALL(clock_gettime, or_extreme(CLOCK_MONOTONIC, ONE_OF(99, INT_MAX)), pointer(&time));
    time = (struct timespec){or_extreme(0, negative()), or_extreme(1, negative())};
    CALL(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, pointer(&time));
    CALL(timer_create, CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_NONE}, &timer);
    struct itimerspec setting = {distant_time(), distant_time()};
    CALL(timer_settime, or_extreme(timer, -1), TIMER_ABSTIME * below(2), pointer(&setting));
    CALL(timer_gettime, timer, pointer(&setting));
    CALL(timer_delete, timer);
}

static void use_signals(void) {
    long set = 1L << (SIGUSR1 - 1), size = sizeof set;
    CALL(rt_sigprocmask, SIG_BLOCK, &set, 0, size);
    CALL(tgkill, getpid(), gettid(), or_extreme(SIGUSR1, ONE_OF(-1, 65, INT_MIN)));
    CALL(rt_sigtimedwait, pointer(&set), 0, &(struct timespec){0}, or_extreme(size, negative()));
    CALL(rt_sigaction, or_extreme(SIGUSR1, ONE_OF(0, 65, -1)), 0, pointer(bytes), size);
    CALL(rt_sigpending, pointer(&set), or_extreme(size, negative()));
    CALL(kill, or_extreme(getpid(), ONE_OF(INT_MAX, INT_MIN, INT_MIN + 1)), 0);
}

static void ask_about_the_process(void) {
    CALL(prlimit64, or_extreme(0, INT_MAX), or_extreme(below(16), -1), 0, pointer(bytes));
    CALL(getrusage, or_extreme(0, INT_MIN), pointer(bytes));
    CREATE(sched_getaffinity, or_extreme(0, -1), or_extreme(1024, ONE_OF(0, 1)), pointer(bytes));
    CALL(getrandom, pointer(bytes), 1 + below(256), or_extreme(0, -1));
    CREATE(getpgid, or_extreme(0, ONE_OF(-1, INT_MAX)));
    CALL(wait4, ONE_OF(INT_MAX, INT_MIN + 1), 0, or_extreme(WNOHANG, -1));
    CALL(execve, ONE_OF(bad_address(), (long)"missing", (long)"/"), &(char *){NULL}, 0);
}

// The child goes on with the arena, and its parent must see none of that.
static void fork_and_wait(void) {
    // The C library's own fork would wait for locks of the other threads.
    long child = syscall(SYS_fork);
    if (child == 0) {
        is_child = true;
        for (int i = 0; i < 8; i++) {
            change_private_memory();
        }
        if (below(2) == 0) {
            syscall(SYS_kill, syscall(SYS_getpid), ONE_OF(SIGKILL, SIGTERM, SIGRTMAX));
        }
        syscall(SYS_exit_group, ONE_OF(0, 255, 256, -1, LONG_MIN));
    }
    int status = -1;
    bool is_reaped = waitpid((pid_t)child, &status, 0) == child;
    SAY("child %d, status %x\n", is_reaped, status);
}

static void step(void) {
    long choice = below(100);
    if (choice < 40) {
        change_private_memory();
    } else if (choice < 88) {
        pthread_rwlock_rdlock(&sharing);
        use_files();
        pthread_rwlock_unlock(&sharing);
    } else if (choice < 92) {
        use_time();
    } else if (choice < 96) {
        use_signals();
    } else if (choice < 99) {
        ask_about_the_process();
    } else {
        pthread_rwlock_wrlock(&sharing);
        fork_and_wait();
        pthread_rwlock_unlock(&sharing);
    }
}

static struct log *logs[THREADS];

static void *run(void *argument) {
    long index = (long)argument;
    state[0] = (unsigned short)index;
    state[1] = (unsigned short)seed;
    state[2] = (unsigned short)(seed >> 16);
    journal = logs[index];
    arena = ARENAS + index * 2 * PAGES * PAGE;
    const char own[] = {(char)('0' + index), 0};
    CALL(mkdir, own, 0700);
    folder = (int)CREATE(open, own, O_DIRECTORY);
    pattern = (int)CREATE(openat, folder, "pattern", O_RDWR | O_CREAT, 0600);
    for (long page = 0; page < LONGEST; page++) {
        CALL(pwrite64, pattern, &(long){page + 1}, sizeof page, page * PAGE);
    }
    CALL(pipe2, ends, O_NONBLOCK);
    for (int slot = 0; slot < SLOTS; slot++) {
        slots[slot] = -1;
        reopen(&slots[slot]);
    }
    for (long i = 0; i < steps; i++) {
        step();
    }
    touch_all(arena, PAGES);
    return NULL;
}

CASE(calls) {
    // As in an enclave, or under confine.c.
    CHECK(getpid() == 2 && getppid() == 1);
    char line[64], *rest;
    CHECK(fgets(line, sizeof line, stdin) != NULL);
    seed = strtol(line, &rest, 10);
    steps = strtol(rest, NULL, 10);
    handle(SIGSEGV, on_fault, 0);
    handle(SIGBUS, on_fault, 0);
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) {
        logs[i] = mmap(NULL, sizeof *journal, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        CHECK(logs[i] != MAP_FAILED && pthread_create(&threads[i], NULL, run, (void *)i) == 0);
    }
    for (long i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
        CHECK(write(STDOUT_FILENO, logs[i]->text, logs[i]->length) == logs[i]->length);
    }
}
