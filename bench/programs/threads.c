// The costs of threads and of the clock. Each pattern writes its figures to standard error.
#include "common.h"
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_THREADS 64

static pthread_barrier_t barrier;

static void *wait_twice(void *argument) {
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return argument;
}

static void *return_at_once(void *argument) {
    return argument;
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    errno = pthread_create(&thread, NULL, body, &barrier);
    require(errno == 0, "pthread_create");
    return thread;
}

static bool join(pthread_t thread) {
    void *result;
    return pthread_join(thread, &result) == 0 && result == &barrier;
}

static uint64_t idle(long count, long seconds) {
    pthread_t *threads = calloc(count + 1, sizeof *threads);
    require(threads && pthread_barrier_init(&barrier, NULL, count + 1) == 0, "setting up");
    for (long i = 0; i < count; i++) {
        threads[i] = start(wait_twice);
    }
    pthread_barrier_wait(&barrier);
    sleep(seconds);
    pthread_barrier_wait(&barrier);
    uint64_t joined = 0;
    for (long i = 0; i < count; i++) {
        joined += join(threads[i]);
    }
    free(threads);
    return joined;
}

static uint64_t starts(long warm_up, long count) {
    uint64_t joined = 0;
    double began = 0;
    for (long i = -warm_up; i < count; i++) {
        began = i == 0 ? nanoseconds() : began;
        joined += join(start(return_at_once));
    }
    fprintf(stderr, "ns_per_operation %.1f\n", (nanoseconds() - began) / (double)count);
    return joined;
}

static long rounds;

// Each round is 256 pages.
static void *map_and_touch(void *argument) {
    for (long round = 0; round < rounds; round++) {
        char *block = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(block != MAP_FAILED, "mmap");
        memset(block, 1, MIB);
    }
    return argument;
}

static void *map_and_unmap(void *argument) {
    for (long round = 0; round < rounds; round++) {
        char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(page != MAP_FAILED && ++*page == 1 && munmap(page, PAGE) == 0, "a mapping");
    }
    return argument;
}

static void *write_and_read(void *argument) {
    int ends[2];
    char bytes[100] = {0};
    require(pipe(ends) == 0, "pipe");
    for (long round = 0; round < rounds; round++) {
        require(write(ends[1], bytes, sizeof bytes) == read(ends[0], bytes, sizeof bytes),
                "a pipe");
    }
    return argument;
}

static uint64_t in_parallel(void *(*body)(void *), long count, long each) {
    pthread_t threads[MAX_THREADS];
    require(count <= MAX_THREADS, "asking for up to 64 threads");
    rounds = each;
    for (long i = 0; i < count; i++) {
        threads[i] = start(body);
    }
    uint64_t joined = 0;
    for (long i = 0; i < count; i++) {
        joined += join(threads[i]);
    }
    return joined;
}

static uint64_t grow(long count, long mib) {
    fprintf(stderr, "operation_count %ld.0\n", count * mib * MIB / PAGE);
    return in_parallel(map_and_touch, count, mib);
}

static uint64_t churn(long count, long each) {
    fprintf(stderr, "operation_count %ld.0\n", count * each);
    return in_parallel(map_and_unmap, count, each);
}

static uint64_t transfer(long count, long each) {
    fprintf(stderr, "operation_count %ld.0\n", count * each);
    return in_parallel(write_and_read, count, each);
}

// Gives how often the clock went back.
static uint64_t read_clock(long warm_up, long count) {
    uint64_t steps_back = 0;
    double began = 0, last = 0;
    for (long i = -warm_up; i < count; i++) {
        double now = nanoseconds();
        began = i == 0 ? now : began;
        steps_back += now < last;
        last = now;
    }
    fprintf(stderr, "ns_per_operation %.1f\n", (last - began) / (double)count);
    return steps_back;
}

int main(int argc, char **argv) {
    static const struct pattern patterns[] = {
        {"idle", "COUNT SECONDS", idle},
        {"starts", "WARM_UP COUNT", starts},
        {"grow", "COUNT MIB", grow},
        {"churn", "COUNT ROUNDS", churn},
        {"transfer", "COUNT ROUNDS", transfer},
        {"clock", "WARM_UP COUNT", read_clock},
    };
    return run_pattern(patterns, sizeof patterns / sizeof *patterns, argc, argv);
}
