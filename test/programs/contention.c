// More threads than processors, each with a file or socket of its own. A thread that loses its
// processor while it holds a lock of the LibOS makes the others sleep on that lock, which is a host
// call in the middle of their own work.
#include "concurrent.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#define THREADS 6
#define ROUNDS 12000

static void run_all(void *(*run)(void *)) {
    static long numbers[THREADS];
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) {
        numbers[i] = i;
        threads[i] = start(run, &numbers[i]);
    }
    for (long i = 0; i < THREADS; i++) {
        join(threads[i]);
    }
}

// Waking from a nap takes the processor from another thread, at any instruction.
static void disturb(long number, long round) {
    if (number % 2 == 1 && round % 8 == 0) {
        CHECK(usleep(20) == 0);
    }
}

static void *use_file(void *argument) {
    long number = *(long *)argument;
    char name[] = {(char)('a' + number), 0};
    int file = filled_file(name, PAGE + number, 0);
    for (long round = 0; round < ROUNDS; round++) {
        long sent = round * THREADS + number, found = -1;
        struct stat status;
        CHECK(pwrite(file, &sent, sizeof sent, 0) == sizeof sent);
        CHECK(pread(file, &found, sizeof found, 0) == sizeof found && found == sent);
        CHECK(round % 16 != 0 || (fstat(file, &status) == 0 && status.st_size == PAGE + number));
        disturb(number, round);
    }
    CHECK(close(file) == 0);
    return NULL;
}

CASE(every_transfer_on_a_file_moves_its_own_bytes) {
    run_all(use_file);
}

static struct ends connected_pair(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *at = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), out = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK(listener >= 0 && out >= 0);
    CHECK(bind(listener, at, size) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, at, &size) == 0 && connect(out, at, size) == 0);
    CHECK(setsockopt(out, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    int in = accept(listener, NULL, NULL);
    CHECK(in >= 0 && close(listener) == 0);
    return (struct ends){in, out};
}

static void *use_socket(void *argument) {
    long number = *(long *)argument;
    struct ends ends = connected_pair();
    for (long round = 0; round < ROUNDS / 4; round++) {
        long sent = round * THREADS + number, found = -1;
        CHECK(write(ends.out, &sent, sizeof sent) == sizeof sent);
        CHECK(read(ends.in, &found, sizeof found) == sizeof found && found == sent);
        disturb(number, round);
    }
    CHECK(close(ends.in) == 0 && close(ends.out) == 0);
    return NULL;
}

CASE(every_transfer_on_a_socket_moves_its_own_bytes) {
    run_all(use_socket);
}
