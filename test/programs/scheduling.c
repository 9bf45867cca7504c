// Threads that wake each other often, and what must still hold when they stop doing so.
#include "concurrent.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define RING 8
#define LAPS 2000
#define STARTS 4000
#define IDLERS 500
#define GROWERS 64

static struct ends pipes[RING];
static atomic_int last_byte;

static long time_of(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

// Passes each byte on to the next pipe, up to a zero, and gives its processor time.
static void *pass_on(void *place) {
    struct ends *own = place, *next = &pipes[(own - pipes + 1) % RING];
    for (int byte = 1; byte != 0;) {
        byte = get(own->in);
        last_byte = byte;
        put(next->out, (char)byte);
    }
    return (void *)time_of(CLOCK_THREAD_CPUTIME_ID);
}

// Returns the most processor time that one of the other threads used.
static long around_the_ring(void (*between_laps)(int)) {
    pthread_t threads[RING];
    for (int i = 0; i < RING; i++) {
        pipes[i] = new_pipe(0);
    }
    for (int i = 1; i < RING; i++) {
        threads[i] = start(pass_on, &pipes[i]);
    }
    for (int lap = 1; lap <= LAPS; lap++) {
        int byte = lap == LAPS ? 0 : 1 + lap % 100;
        put(pipes[1].out, (char)byte);
        between_laps(byte);
        CHECK(get(pipes[0].in) == byte);
    }
    long most = 0;
    for (int i = 1; i < RING; i++) {
        long used = (long)join(threads[i]);
        most = used > most ? used : most;
    }
    return most;
}

static void do_nothing(int byte) {
    (void)byte;
}

CASE(ring) {
    around_the_ring(do_nothing);
}

static void sometimes_spin(int byte) {
    while (byte == 100 && last_byte != byte) {
    }
}

CASE(a_woken_thread_runs_though_its_waker_spins) {
    around_the_ring(sometimes_spin);
}

static void sometimes_compute(int byte) {
    long end = time_of(CLOCK_THREAD_CPUTIME_ID) + (byte == 100 ? 30 * MS : 0);
    while (time_of(CLOCK_THREAD_CPUTIME_ID) < end) {
    }
}

CASE(processor_time_stays_with_its_thread) {
    long before = time_of(CLOCK_THREAD_CPUTIME_ID);
    long others = around_the_ring(sometimes_compute);
    long own = time_of(CLOCK_THREAD_CPUTIME_ID) - before;
    CHECK(own >= LAPS / 100 * 30 * MS && others < own / 2);
}

static void *echo(void *socket) {
    for (int byte = 1, file = *(int *)socket; byte != 0;) {
        byte = get(file);
        last_byte = byte;
        put(file, (char)byte);
    }
    return NULL;
}

CASE(a_write_leaves_though_its_writer_spins) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, &address, length) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, &address, &length) == 0 && connect(client, &address, length) == 0);
    int server = accept(listener, NULL, NULL);
    pthread_t thread = start(echo, &server);
    for (int lap = 1; lap <= LAPS; lap++) {
        int byte = lap == LAPS ? 0 : 1 + lap % 100;
        put(client, (char)byte);
        sometimes_spin(byte);
        CHECK(get(client) == byte);
    }
    join(thread);
}

static void *give_back(void *argument) {
    return argument;
}

CASE(starts) {
    for (int i = 0; i < STARTS; i++) {
        CHECK(join(start(give_back, &pipes[i % RING])) == &pipes[i % RING]);
    }
}

static pthread_barrier_t barrier;

static void together(int count, void *(*run)(void *)) {
    pthread_t threads[IDLERS];
    CHECK(pthread_barrier_init(&barrier, NULL, count) == 0);
    for (int i = 0; i < count; i++) {
        threads[i] = start(run, NULL);
    }
    for (int i = 0; i < count; i++) {
        join(threads[i]);
    }
    CHECK(pthread_barrier_destroy(&barrier) == 0);
}

static void *idle(void *argument) {
    pthread_barrier_wait(&barrier);
    return argument;
}

CASE(one_idle_thread) {
    together(1, idle);
}

CASE(idle_threads) {
    together(IDLERS, idle);
}

// A fault on a file is among the LibOS's deepest paths.
static void *read_own_file(void *argument) {
    int file = open(SELF, O_RDONLY);
    char *start = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(start != MAP_FAILED && memcmp(start, "\177ELF", 4) == 0);
    CHECK(munmap(start, PAGE) == 0 && close(file) == 0);
    return idle(argument);
}

CASE(deep_threads_come_and_go) {
    for (int round = 0; round < 3; round++) {
        together(20, read_own_file);
        nap(600);
    }
}

static void *grow(void *argument) {
    pthread_barrier_wait(&barrier);
    char *blocks[4];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = map(MIB, RW);
        CHECK(holds(blocks[i], MIB, 0));
        memset(blocks[i], gettid(), MIB);
    }
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(holds(blocks[i], MIB, gettid() & 0xff) && munmap(blocks[i], MIB) == 0);
    }
    return argument;
}

CASE(many_threads_grow) {
    together(GROWERS, grow);
}

CASE(a_large_block_is_freed) {
    CHECK(munmap(map_filled(128 * MIB, 1), 128 * MIB) == 0);
    nap(1000);
    CHECK(holds(map(128 * MIB, RW), 128 * MIB, 0));
}
