// Work that is repeated as often as standard input says, for the harness to count. Each runs alone.
#include "concurrent.h"

// Long enough for the background tasks to give back what was freed.
#define IDLE_MS 700

ROLE(touch) {
    return *map_filled(16 * PAGE, 0);
}

CASE(spawns) {
    for (long left = given_number(); left > 0; left--) {
        CHECK(reap(spawn(SELF, "@touch", NULL)) == 0);
    }
    nap(IDLE_MS);
}

CASE(forks) {
    for (long left = given_number(); left > 0; left--) {
        CHECK(reap(CHILD(new_pipe(0); touch())) == 0);
    }
    nap(IDLE_MS);
}

static void *use_stack(void *result) {
    volatile char bytes[4 * PAGE];
    bytes[0] = 0;
    return (char *)result + bytes[0];
}

CASE(threads) {
    for (long left = given_number(); left > 0; left--) {
        CHECK(join(start(use_stack, &left)) == &left);
    }
    nap(IDLE_MS);
}

CASE(getpids) {
    for (long left = given_number(); left > 0; left--) {
        CHECK(getpid() == first_thread);
    }
}

static long rounds;

static void *churn(void *seed) {
    struct {
        char *start;
        long length;
        int byte;
    } blocks[4] = {0};
    for (long round = 0; round < rounds; round++) {
        __auto_type block = &blocks[rand_r(seed) % COUNT(blocks)];
        if (block->start != NULL) {
            CHECK(holds(block->start, block->length, block->byte));
            CHECK(munmap(block->start, block->length) == 0);
        }
        block->length = (1 + rand_r(seed) % 64) * PAGE;
        block->byte = 1 + rand_r(seed) % 255;
        block->start = map(block->length, RW);
        CHECK(holds(block->start, block->length, 0));
        // A pause lets the trimmer at pages that are mapped and still zero.
        nap(rand_r(seed) % 8 == 0);
        memset(block->start, block->byte, block->length);
        if (rand_r(seed) % 4 == 0) {
            CHECK(madvise(block->start, block->length, MADV_DONTNEED) == 0);
            CHECK(holds(block->start, block->length, 0));
            memset(block->start, block->byte, block->length);
        }
    }
    return NULL;
}

CASE(eight_threads_churn) {
    unsigned seeds[] = {1, 2, 3, 4, 5, 6, 7, 8};
    pthread_t workers[COUNT(seeds)];
    rounds = given_number();
    for (size_t i = 0; i < COUNT(seeds); i++) {
        workers[i] = start(churn, &seeds[i]);
    }
    for (size_t i = 0; i < COUNT(seeds); i++) {
        join(workers[i]);
    }
}
