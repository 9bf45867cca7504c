// Forks, switches and starts. Each pattern writes its figures to standard error.
#include "common.h"
#include <sys/wait.h>
#include <unistd.h>

// Exchanges before the timed ones, in which the costs of starting are paid.
#define WARM_UP 2000
#define ECHO_IN 100
#define ECHO_OUT 101

static volatile char *touched(long mib) {
    volatile char *memory = malloc((size_t)(mib * MIB));
    require(memory, "malloc");
    for (long at = 0; at < mib * MIB; at += PAGE) {
        memory[at] = 1;
    }
    return memory;
}

static void reap(pid_t child) {
    int status;
    require(child > 0 && waitpid(child, &status, 0) == child && status == 0, "a child");
}

static uint64_t echo(long in, long out) {
    unsigned char byte;
    while (read((int)in, &byte, 1) == 1) {
        byte++;
        require(write((int)out, &byte, 1) == 1, "write");
    }
    exit(0);
}

static uint64_t round_trips(long mib, long count, bool is_spawned) {
    volatile char *memory = touched(mib);
    int there[2], back[2];
    require(pipe(there) == 0 && pipe(back) == 0, "pipe");
    pid_t child = fork();
    if (child == 0) {
        close(there[1]);
        require(dup2(there[0], ECHO_IN) >= 0 && dup2(back[1], ECHO_OUT) >= 0, "dup2");
        if (is_spawned) {
            execl("/proc/self/exe", "processes", "echo", "100", "101", NULL);
            require(false, "execl");
        }
        echo(ECHO_IN, ECHO_OUT);
    }
    close(back[1]);
    unsigned char byte = 0;
    double start = 0;
    for (long i = -WARM_UP; i < count; i++) {
        start = i == 0 ? nanoseconds() : start;
        require(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1, "a round trip");
    }
    fprintf(stderr, "ns_per_operation %.1f\n", (nanoseconds() - start) / (double)count);
    close(there[1]);
    reap(child);
    free((void *)memory);
    return byte;
}

static uint64_t forked(long mib, long count) {
    return round_trips(mib, count, false);
}

static uint64_t spawned(long mib, long count) {
    return round_trips(mib, count, true);
}

static double time_fork(void) {
    double start = nanoseconds();
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    double pause = nanoseconds() - start;
    reap(child);
    return pause;
}

static uint64_t pauses(long mib, long written_mib) {
    volatile char *memory = touched(mib);
    fprintf(stderr, "first_ns_per_page %.1f\n", time_fork() * PAGE / (double)(mib * MIB));
    for (long at = 0; at < written_mib * MIB; at += PAGE) {
        memory[at] = 2;
    }
    fprintf(stderr, "later_ns_per_page %.1f\n", time_fork() * PAGE / (double)(written_mib * MIB));
    uint64_t sum = (uint64_t)memory[0];
    free((void *)memory);
    return sum;
}

static uint64_t children(long count, long mib) {
    volatile char *memory = touched(mib);
    int ready[2], go[2];
    char byte = 0;
    require(pipe(ready) == 0 && pipe(go) == 0, "pipe");
    double start = nanoseconds();
    for (long i = 0; i < count; i++) {
        pid_t child = fork();
        require(child >= 0, "fork");
        if (child == 0) {
            close(go[1]);
            _exit(write(ready[1], &byte, 1) != 1 || read(go[0], &byte, 1) != 0);
        }
    }
    for (long i = 0; i < count; i++) {
        require(read(ready[0], &byte, 1) == 1, "read");
    }
    close(go[1]);
    uint64_t ended = 0;
    for (int status; wait(&status) > 0;) {
        ended += status == 0;
    }
    fprintf(stderr, "ns_per_operation %.1f\n", (nanoseconds() - start) / (double)count);
    free((void *)memory);
    return ended;
}

static uint64_t starts(long warm_up, long count) {
    double start = 0;
    for (long i = -warm_up; i < count; i++) {
        start = i == 0 ? nanoseconds() : start;
        pid_t child = fork();
        if (child == 0) {
            execl("/usr/bin/true", "true", NULL);
            _exit(1);
        }
        reap(child);
    }
    fprintf(stderr, "ns_per_operation %.1f\n", (nanoseconds() - start) / (double)count);
    return (uint64_t)count;
}

int main(int argc, char **argv) {
    static const struct pattern patterns[] = {
        {"forked", "MIB ROUND_TRIPS", forked}, {"spawned", "MIB ROUND_TRIPS", spawned},
        {"echo", "INPUT OUTPUT", echo},        {"pauses", "MIB WRITTEN_MIB", pauses},
        {"children", "COUNT MIB", children},   {"starts", "WARM_UP COUNT", starts},
    };
    return run_pattern(patterns, sizeof patterns / sizeof *patterns, argc, argv);
}
