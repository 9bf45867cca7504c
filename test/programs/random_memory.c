// Seeded sequences of memory calls in one arena, checked against a model of each page.
#include "check.h"

enum { PAGES = 1536, STEPS = 1200, UNMAPPED = -1 };

static struct page {
    int protection;
    // What the first and last words hold.
    long stamp;
} model[PAGES];
static char *arena;
static unsigned short state[3];

static long below(long bound) {
    return nrand48(state) % bound;
}

static long *words(long page) {
    return (long *)(arena + page * PAGE);
}

static void verify(long page) {
    int protection = model[page].protection;
    long *p = words(page);
    CHECK(is_mapped(p) == (protection != UNMAPPED));
    if (protection == PROT_NONE) {
        CHECK(try_read(p) == SIGSEGV);
    } else if (protection != UNMAPPED) {
        CHECK(p[0] == model[page].stamp && p[PAGE / sizeof *p - 1] == model[page].stamp);
        CHECK(try_write(p) == (protection == RW ? 0 : SIGSEGV));
    }
}

static void reset(long first, long count, int protection) {
    for (long i = first; i < first + count; i++) {
        model[i] = (struct page){protection, 0};
    }
}

static void protect(long first, long count, int protection) {
    long i = first;
    for (; i < first + count && model[i].protection != UNMAPPED; i++) {
        model[i].protection = protection;
    }
    int result = mprotect(words(first), count * PAGE, protection);
    CHECK(i == first + count ? result == 0 : result == -1 && errno == ENOMEM);
}

static void discard(long first, long count) {
    bool whole = true;
    for (long i = first; i < first + count; i++) {
        whole &= model[i].protection != UNMAPPED;
        model[i].stamp = 0;
    }
    int result = madvise(words(first), count * PAGE, MADV_DONTNEED);
    CHECK(whole ? result == 0 : result == -1 && errno == ENOMEM);
}

static void stamp(long first, long count) {
    long stride = 1 + below(3);
    for (long i = first; i < first + count; i += stride) {
        if (model[i].protection == RW) {
            model[i].stamp = words(i)[0] = words(i)[PAGE / sizeof(long) - 1] = 1 + below(GIB);
        }
    }
}

// A page at a time, since kernels differ on ranges that span mappings.
static void move(long from, long count) {
    for (long i = from; i < from + count && i < from + 8; i++) {
        long to = below(PAGES);
        if (to != i && model[i].protection != UNMAPPED) {
            void *target = words(to);
            CHECK(mremap(words(i), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
            model[to] = model[i];
            reset(i, 1, UNMAPPED);
        }
    }
}

static void step(void) {
    const int protections[] = {RW, RW, RW, PROT_READ, RX, PROT_NONE};
    int protection = protections[below(COUNT(protections))];
    long count = 1 + below(below(20) == 0 ? 600 : 24);
    long first = below(PAGES - count + 1);
    switch (below(9)) {
    case 0:
    case 1:
        map_over((char *)words(first), count * PAGE, protection);
        reset(first, count, protection);
        break;
    case 2:
        CHECK(munmap(words(first), count * PAGE) == 0);
        reset(first, count, UNMAPPED);
        break;
    case 3:
        protect(first, count, protection);
        break;
    case 4:
        discard(first, count);
        break;
    case 5:
        move(first, count);
        break;
    default:
        stamp(first, count);
    }
    verify(first + below(count));
    verify(below(PAGES));
}

static void run(unsigned short seed) {
    state[0] = state[1] = state[2] = seed;
    arena = map(PAGES * PAGE, RW);
    reset(0, PAGES, RW);
    for (int i = 0; i < STEPS; i++) {
        step();
    }
    for (long page = 0; page < PAGES; page++) {
        verify(page);
    }
    CHECK(munmap(arena, PAGES * PAGE) == 0);
}

CASE(fixed_calls_match_the_model) {
    for (unsigned short seed = 1; seed <= 3; seed++) {
        run(seed);
    }
}

CASE(placed_mappings_start_zeroed_and_never_overlap) {
    struct {
        char *start;
        long length;
    } slots[32] = {0};
    state[0] = state[1] = state[2] = 4;
    for (int i = 0; i < STEPS; i++) {
        int slot = (int)below(COUNT(slots));
        char *p = slots[slot].start;
        long old = slots[slot].length;
        long length = (1 + below(below(16) == 0 ? 300 : 12)) * PAGE;
        CHECK(p == NULL || holds(p, old, slot + 1));
        if (p != NULL && below(2) == 0) {
            p = mremap(p, old, length, MREMAP_MAYMOVE);
            CHECK(p != MAP_FAILED && holds(p, old < length ? old : length, slot + 1));
            CHECK(length <= old || holds(p + old, length - old, 0));
        } else {
            CHECK(p == NULL || munmap(p, old) == 0);
            p = map(length, RW);
            CHECK(holds(p, length, 0));
        }
        slots[slot].start = memset(p, slot + 1, length);
        slots[slot].length = length;
    }
}
