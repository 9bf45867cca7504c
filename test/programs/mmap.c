// Anonymous mmap and munmap.
#include "check.h"

CASE(length_is_rounded_up_to_zeroed_pages) {
    char *p = map(PAGE + 1, RW);
    CHECK((long)p % PAGE == 0 && holds(p, 2 * PAGE, 0));
    CHECK(munmap(p, PAGE + 1) == 0);
    CHECK(!is_mapped(p) && !is_mapped(p + PAGE));
}

CASE(mmap_refuses_bad_arguments) {
    FAILS(mmap(NULL, 0, RW, ANON, -1, 0), EINVAL);
    FAILS(mmap(NULL, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
    FAILS(syscall(SYS_mmap, 0L, PAGE, RW, ANON, -1, 1L), EINVAL);
    FAILS(mmap(NULL, PAGE, RW, MAP_PRIVATE, -1, 0), EBADF);
    FAILS(mmap(NULL, 1L << 60, RW, ANON, -1, 0), ENOMEM);
    FAILS(mmap(NULL, SIZE_MAX, RW, ANON, -1, 0), ENOMEM);
}

CASE(failed_fixed_mmap_keeps_the_old_mapping) {
    char *p = map_filled(2 * PAGE, 1);
    FAILS(mmap(p + 1, PAGE, RW, ANON | MAP_FIXED, -1, 0), EINVAL);
    FAILS(mmap(p, PAGE, RW, MAP_PRIVATE | MAP_FIXED, 999, 0), EBADF);
    FAILS(mmap(p, 1L << 60, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
    CHECK(holds(p, 2 * PAGE, 1));
}

CASE(failed_munmap_keeps_the_mapping) {
    char *p = map_filled(2 * PAGE, 1);
    FAILS(munmap(p + 1, PAGE), EINVAL);
    FAILS(munmap(p, 0), EINVAL);
    FAILS(munmap(p, -PAGE), EINVAL);
    CHECK(is_mapped(p) && holds(p, 2 * PAGE, 1));
}

CASE(munmap_splits_a_mapping_and_spans_holes) {
    char *p = map_filled(3 * PAGE, 1);
    CHECK(munmap(p + PAGE, PAGE) == 0 && munmap(p + PAGE, PAGE) == 0);
    CHECK(holds(p, PAGE, 1) && !is_mapped(p + PAGE) && holds(p + 2 * PAGE, PAGE, 1));
    CHECK(munmap(p, 3 * PAGE) == 0);
    CHECK(!is_mapped(p) && !is_mapped(p + 2 * PAGE));
}

CASE(fixed_replaces_the_middle_of_a_mapping) {
    char *p = map_filled(3 * PAGE, 1);
    map_over(p + PAGE, PAGE, PROT_READ);
    CHECK(holds(p, PAGE, 1) && holds(p + PAGE, PAGE, 0) && holds(p + 2 * PAGE, PAGE, 1));
    CHECK(try_write(p) == 0 && try_write(p + PAGE) == SIGSEGV);
}

CASE(fixed_spans_two_mappings_and_a_hole) {
    char *p = map_filled(5 * PAGE, 1);
    CHECK(munmap(p + 2 * PAGE, PAGE) == 0 && mprotect(p, 2 * PAGE, PROT_READ) == 0);
    map_over(p + PAGE, 3 * PAGE, RW);
    CHECK(holds(p, PAGE, 1) && holds(p + PAGE, 3 * PAGE, 0) && holds(p + 4 * PAGE, PAGE, 1));
    CHECK(try_write(p) == SIGSEGV && try_write(p + PAGE) == 0);
}

CASE(noreplace_takes_only_free_addresses) {
    char *p = map_filled(2 * PAGE, 1);
    CHECK(munmap(p, PAGE) == 0);
    FAILS(mmap(p, 2 * PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    CHECK(!is_mapped(p) && holds(p + PAGE, PAGE, 1));
    CHECK(mmap(p, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0) == p && holds(p, PAGE, 0));
}

CASE(free_hint_is_taken) {
    char *hint = free_range(64 * PAGE) + 20 * PAGE;
    CHECK(mmap(hint, PAGE, RW, ANON, -1, 0) == hint);
}

CASE(busy_or_impossible_hint_is_ignored) {
    char *p = map_filled(PAGE, 1);
    char *q = mmap(p, PAGE, RW, ANON, -1, 0);
    CHECK(q != MAP_FAILED && q != p && holds(p, PAGE, 1));
    CHECK(mmap((void *)(1L << 62), PAGE, RW, ANON, -1, 0) != MAP_FAILED);
}

CASE(map_32bit_lies_below_2_gib) {
    char *p = mmap(NULL, MIB, RW, ANON | MAP_32BIT, -1, 0);
    CHECK(p != MAP_FAILED && (long)p + MIB <= 2 * GIB);
    CHECK(holds(p, MIB, 0) && try_write(p) == 0 && munmap(p, MIB) == 0);
}

CASE(populate_makes_zeroed_pages_resident) {
    unsigned char resident[MIB / PAGE];
    char *p = mmap(NULL, MIB, RW, ANON | MAP_POPULATE, -1, 0);
    CHECK(mincore(p, MIB, resident) == 0 && holds(resident, sizeof resident, 1));
    CHECK(holds(p, MIB, 0) && munmap(p, MIB) == 0);
}

CASE(noreserve_holds_scattered_writes) {
    char *p = mmap(NULL, 64 * MIB, RW, ANON | MAP_NORESERVE, -1, 0);
    CHECK(p != MAP_FAILED);
    for (int i = 0; i < 64; i++) {
        p[i * MIB] = (char)(i + 1);
    }
    for (int i = 0; i < 64; i++) {
        CHECK(p[i * MIB] == i + 1 && p[i * MIB + PAGE] == 0);
    }
    CHECK(munmap(p, 64 * MIB) == 0);
}

CASE(shared_anonymous_memory_survives_dontneed) {
    char *p = mmap(NULL, 2 * PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(p != MAP_FAILED && holds(p, 2 * PAGE, 0));
    memset(p, 7, 2 * PAGE);
    CHECK(madvise(p, 2 * PAGE, MADV_DONTNEED) == 0 && holds(p, 2 * PAGE, 7));
    CHECK(munmap(p, PAGE) == 0 && holds(p + PAGE, PAGE, 7));
}

CASE(reused_pages_read_zero) {
    for (long round = 0; round < 24; round++) {
        long length = (1 + round * 389 % 1500) * PAGE;
        char *p = map(length, round % 3 == 0 ? PROT_READ : RW);
        CHECK(holds(p, length, 0) && mprotect(p, length, RW) == 0);
        CHECK(munmap(memset(p, 0xa5, length), length) == 0);
    }
}

CASE(twenty_thousand_mappings_stay_apart) {
    static long *pages[20000];
    for (size_t i = 0; i < COUNT(pages); i++) {
        pages[i] = (long *)map(PAGE, RW);
        *pages[i] = (long)i;
        // Alternating protections keep neighbours from merging.
        CHECK(i % 2 == 0 || mprotect(pages[i], PAGE, PROT_READ) == 0);
    }
    for (size_t i = 0; i < COUNT(pages); i++) {
        size_t scattered = i * 7919 % COUNT(pages);
        CHECK(*pages[scattered] == (long)scattered && munmap(pages[scattered], PAGE) == 0);
    }
}
