// The costs of threads and of the clock. Each pattern writes its figures to standard error.
#include "common.h"
#include <pthread.h>
#include <unistd.h>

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
        {"clock", "WARM_UP COUNT", read_clock},
    };
    return run_pattern(patterns, sizeof patterns / sizeof *patterns, argc, argv);
}
