// Patterns of memory use whose event counts the harness reads. Name one case.
#include "check.h"

#include <sys/wait.h>

#define BLOCK (32 * MIB)

static char *touch(char *start, long length) {
    CHECK(start != MAP_FAILED);
    for (volatile char *p = start; p < start + length; p += PAGE) {
        CHECK(++*p == 1);
    }
    return start;
}

static void use_and_free(long length) {
    CHECK(munmap(touch(map(length, RW), length), length) == 0);
}

// Far from both ends, where the mapping may lie on pages that are added before start.
static void touch_scattered(long pages) {
    char *middle = map(BLOCK, RW) + BLOCK / 2;
    for (long i = 0; i < pages; i++) {
        touch(middle + i * 37 * PAGE, PAGE);
    }
}

static void reserve(int protection, int flags) {
    char *p = mmap(NULL, 8 * GIB, protection, ANON | flags, -1, 0);
    CHECK(p != MAP_FAILED && munmap(p, 8 * GIB) == 0);
}

CASE(nothing) {}

CASE(touch_three_pages) {
    touch_scattered(3);
}

CASE(touch_four_pages) {
    touch_scattered(4);
}

CASE(churn) {
    for (int round = 0; round < 4; round++) {
        use_and_free(BLOCK);
    }
}

CASE(free_128_mb) {
    use_and_free(128 * MIB);
}

// Three seconds suffice on an idle machine; a loaded one may starve the trimming.
CASE(free_512_mb_and_sleep) {
    use_and_free(512 * MIB);
    CHECK(sleep(8) == 0);
}

CASE(reserve_8_gib) {
    reserve(PROT_NONE, 0);
    reserve(RW, MAP_NORESERVE);
}

CASE(map_8_gib) {
    reserve(RW, 0);
}

CASE(switch_10000_times) {
    int down[2];
    int up[2];
    char byte = 0;
    touch(map(BLOCK, RW), BLOCK);
    CHECK(pipe(down) == 0 && pipe(up) == 0);
    pid_t child = fork();
    for (int round = 0; round < 5000; round++) {
        CHECK(child > 0 || read(down[0], &byte, 1) == 1);
        CHECK(write(child == 0 ? up[1] : down[1], &byte, 1) == 1);
        CHECK(child == 0 || read(up[0], &byte, 1) == 1);
    }
    if (child == 0) {
        _exit(0);
    }
    CHECK(succeeds(child));
}

CASE(wake_300_children) {
    int go[2];
    char byte;
    CHECK(pipe(go) == 0);
    for (int i = 0; i < 300; i++) {
        if (fork() == 0) {
            _exit(close(go[1]) != 0 || read(go[0], &byte, 1) != 0);
        }
    }
    CHECK(close(go[1]) == 0);
    for (int i = 0, status; i < 300; i++) {
        CHECK(wait(&status) > 0 && status == 0);
    }
}

static void become_true(void) {
    execl("/usr/bin/true", "true", NULL);
    _exit(1);
}

CASE(start_100_programs) {
    for (int i = 0; i < 100; i++) {
        CHECK(succeeds(start_child(become_true)));
    }
}

// The cases below expect a commit_limit of 64MB, which holds one block but not two.

// The break lies elsewhere, so the freed block must be given up and cannot just be reused.
CASE(alternate_mmap_and_brk) {
    for (int round = 0; round < 2; round++) {
        use_and_free(BLOCK);
        CHECK(brk(touch(sbrk(BLOCK), BLOCK)) == 0);
    }
}

CASE(map_past_the_limit) {
    FAILS(mmap(NULL, 4 * BLOCK, RW, ANON, -1, 0), ENOMEM);
    use_and_free(BLOCK);
}

CASE(populate_past_the_limit) {
    char *held = touch(map(BLOCK, RW), BLOCK);
    FAILS(mmap(NULL, BLOCK, RW, ANON | MAP_POPULATE, -1, 0), ENOMEM);
    CHECK(held[0] == 1 && munmap(held, BLOCK) == 0);
    use_and_free(BLOCK);
}

CASE(touch_past_the_limit) {
    touch(mmap(NULL, 4 * BLOCK, RW, ANON | MAP_NORESERVE, -1, 0), 4 * BLOCK);
}
