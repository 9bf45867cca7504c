// Reservations of terabytes, as the JVM, V8 and MariaDB make them. A step for each of their pages
// would never end.
#include <sys/wait.h>

#include "check.h"

#define TIB (1L << 40)

static char *reserve(long length, int protection, int flags) {
    char *p = mmap(NULL, length, protection, ANON | flags, -1, 0);
    CHECK(p != MAP_FAILED);
    return p;
}

static void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static bool is_listed(const char *start, const char *end, const char *protection) {
    char wanted[64];
    char line[512];
    int length = snprintf(wanted, sizeof(wanted), "%lx-%lx %s", (long)start, (long)end, protection);
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    bool found = false;
    while (fgets(line, sizeof(line), maps) != NULL) {
        found |= strncmp(line, wanted, length) == 0;
    }
    CHECK(fclose(maps) == 0);
    return found;
}

CASE(many_reservations_fit_at_once) {
    char *memories[100];
    char *heap = reserve(64 * GIB, RW, MAP_NORESERVE);
    for (size_t i = 0; i < COUNT(memories); i++) {
        memories[i] = reserve(10 * GIB, PROT_NONE, MAP_NORESERVE);
        CHECK(mprotect(memories[i], PAGE, RW) == 0);
        memories[i][0] = (char)i;
    }
    heap[64 * GIB - 1] = 1;
    for (size_t i = 0; i < COUNT(memories); i++) {
        CHECK(memories[i][0] == (char)i && munmap(memories[i], 10 * GIB) == 0);
    }
    CHECK(heap[0] == 0 && heap[64 * GIB - 1] == 1 && munmap(heap, 64 * GIB) == 0);
}

CASE(pieces_of_8_tib_open_and_close) {
    char *p = reserve(8 * TIB, PROT_NONE, 0);
    // Each piece lies across a multiple of a terabyte.
    char *first = p + 2 * TIB - (long)p % TIB - PAGE;
    for (long i = 0; i < 6; i++) {
        char *piece = first + i * TIB;
        CHECK(try_read(piece) == SIGSEGV && mprotect(piece, 2 * PAGE, RW) == 0);
        CHECK(holds(piece, 2 * PAGE, 0) && is_listed(piece, piece + 2 * PAGE, "rw-p"));
        memset(piece, 7, 2 * PAGE);
    }
    CHECK(is_listed(first + 2 * PAGE, first + TIB, "---p"));
    CHECK(mprotect(p, 8 * TIB, PROT_READ) == 0 && try_write(first + 5 * TIB + PAGE) == SIGSEGV);
    CHECK(holds(first + 5 * TIB, 2 * PAGE, 7) && madvise(p, 8 * TIB, MADV_DONTNEED) == 0);
    for (long i = 0; i < 6; i++) {
        CHECK(holds(first + i * TIB, 2 * PAGE, 0));
    }
    CHECK(munmap(p + TIB, TIB) == 0 && !is_mapped(p + TIB) && is_mapped(p + 2 * TIB));
    CHECK(munmap(p, 8 * TIB) == 0 && munmap(reserve(8 * TIB, PROT_NONE, 0), 8 * TIB) == 0);
}

CASE(a_child_gets_its_own_8_tib) {
    char *p = reserve(8 * TIB, PROT_NONE, 0);
    char *open = p + 3 * TIB;
    char *closed = p + 7 * TIB;
    CHECK(mprotect(open, PAGE, RW) == 0 && mprotect(closed, PAGE, RW) == 0);
    *open = *closed = 1;
    CHECK(mprotect(closed, PAGE, PROT_NONE) == 0);
    pid_t child = fork();
    if (child == 0) {
        bool is_copy = mprotect(closed, PAGE, RW) == 0 && *open == 1 && *closed == 1;
        *open = *closed = 2;
        _exit(!is_copy);
    }
    reap(child);
    CHECK(try_read(closed) == SIGSEGV && mprotect(closed, PAGE, RW) == 0);
    CHECK(*open == 1 && *closed == 1 && munmap(p, 8 * TIB) == 0);
}

CASE(terabytes_move_with_what_they_hold) {
    for (int is_used = 0; is_used < 2; is_used++) {
        char *p = is_used ? reserve(2 * TIB, RW, MAP_NORESERVE) : reserve(2 * TIB, PROT_NONE, 0);
        char *to = reserve(3 * TIB, PROT_NONE, 0);
        if (is_used) {
            p[TIB] = 5;
            CHECK(mprotect(p, 2 * TIB, PROT_NONE) == 0);
        }
        CHECK(mremap(p, 2 * TIB, 3 * TIB, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
        CHECK(try_read(to + TIB) == SIGSEGV && mprotect(to + TIB, PAGE, PROT_READ) == 0);
        CHECK(to[TIB] == 5 * is_used && !is_mapped(p) && munmap(to, 3 * TIB) == 0);
    }
}

CASE(the_break_leaves_the_second_gigabyte_free) {
    CHECK(munmap(reserve(512 * MIB, PROT_NONE, MAP_32BIT), 512 * MIB) == 0);
}

// MariaDB's entry script starts the server several times, with other programs in between.
CASE(what_is_mapped_beside_8_tib_leaves_room_for_it_again) {
    for (long round = 0; round < 3; round++) {
        long length = 8 * TIB + round * GIB;
        char *vast = reserve(length, PROT_NONE, 0);
        reserve(GIB, PROT_NONE, 0);
        CHECK(munmap(vast, length) == 0);
    }
}
