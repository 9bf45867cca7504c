// For cases with several threads or processes.
#ifndef CONCURRENT_H
#define CONCURRENT_H

#include "check.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>

#define MS 1000000L
#define SELF "/proc/self/exe"

static pid_t first_thread;

__attribute__((constructor)) static void note_first_thread(void) {
    first_thread = gettid();
}

// Only the thread that runs the cases can go on to the next. Any other ends its process.
static inline _Noreturn void fail_anywhere(const char *file, int line, const char *what) {
    if (gettid() == first_thread) {
        fail(file, line, what);
    }
    dprintf(STDERR_FILENO, "FAIL %s:%d: %s (errno %d)\n", file, line, what, errno);
    _exit(1);
}

#undef CHECK
#define CHECK(condition) ((condition) ? (void)0 : fail_anywhere(__FILE__, __LINE__, #condition))

// What the program does, in place of its cases, when its first argument is @name.
#define ROLE(name)                                                                                 \
    static int name(void);                                                                         \
    __attribute__((constructor)) static void play_##name(int argc, char **argv) {                  \
        if (argc > 1 && strcmp(argv[1], "@" #name) == 0) {                                         \
            first_thread = 0;                                                                      \
            _exit(name());                                                                         \
        }                                                                                          \
    }                                                                                              \
    static int name(void)

// Forks. The child runs the statements and exits with 0.
#define CHILD(...)                                                                                 \
    ({                                                                                             \
        pid_t forked = fork();                                                                     \
        CHECK(forked >= 0);                                                                        \
        if (forked == 0) {                                                                         \
            signal(SIGSEGV, SIG_DFL);                                                              \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        forked;                                                                                    \
    })

// The exit code, or 128 plus the signal.
static inline int reap(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static inline pid_t spawn(const char *path, char *role, const posix_spawn_file_actions_t *actions) {
    pid_t child;
    CHECK(posix_spawn(&child, path, actions, NULL, (char *[]){"child", role, NULL}, environ) == 0);
    return child;
}

static inline pthread_t start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, MIB / 4) == 0);
    CHECK(pthread_create(&thread, &attributes, run, argument) == 0);
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

static inline void nap(long milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * MS};
    while (nanosleep(&left, &left) != 0) {
        CHECK(errno == EINTR);
    }
}

struct ends {
    int in, out;
};

static inline struct ends new_pipe(int flags) {
    int files[2];
    CHECK(pipe2(files, flags) == 0);
    return (struct ends){files[0], files[1]};
}

static inline void put(int file, char byte) {
    CHECK(write(file, &byte, 1) == 1);
}

// The next byte, or -1 at the end.
static inline int get(int file) {
    char byte;
    long count = read(file, &byte, 1);
    CHECK(count >= 0);
    return count == 1 ? byte : -1;
}

// What poll reports of `events`, after at most this long.
static inline int ready(int file, short events, int milliseconds) {
    struct pollfd entry = {file, events, 0};
    CHECK(poll(&entry, 1, milliseconds) >= 0);
    return entry.revents;
}

static inline void *map_shared(long length, int file) {
    void *memory = mmap(NULL, length, RW, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static inline sigset_t mask(int how, int number) {
    sigset_t set;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, number) == 0);
    CHECK(pthread_sigmask(how, &set, NULL) == 0);
    return set;
}

// The number on standard input.
static inline long given_number(void) {
    char text[32] = "";
    CHECK(read(STDIN_FILENO, text, sizeof text - 1) > 0);
    return strtol(text, NULL, 10);
}

// Byte n of the pattern is n modulo this prime, so that no lost page or block goes unseen.
#define PERIOD 251
#define PIECE 100000L

static inline const char *pattern_at(long offset) {
    static char bytes[PIECE + PERIOD];
    for (size_t i = 0; bytes[sizeof bytes - 1] == 0 && i < sizeof bytes; i++) {
        bytes[i] = (char)(i % PERIOD);
    }
    return bytes + offset % PERIOD;
}

// Writes the pattern from `done` until `end`, or until the file would block. Returns how far it is.
static inline long send_pattern(int file, long done, long end) {
    while (done < end) {
        long count = write(file, pattern_at(done), end - done < PIECE ? end - done : PIECE);
        if (count < 0 && errno == EAGAIN) {
            break;
        }
        CHECK(count > 0);
        done += count;
    }
    return done;
}

// Reads the pattern to the end of the file, and returns its length.
static inline long receive_pattern(int file) {
    char bytes[PIECE / 3];
    for (long done = 0;;) {
        long count = read(file, bytes, sizeof bytes);
        CHECK(count >= 0 && memcmp(bytes, pattern_at(done), count) == 0);
        if (count == 0) {
            return done;
        }
        done += count;
    }
}

#endif
