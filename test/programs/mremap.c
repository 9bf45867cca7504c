// mremap.
#include "check.h"

#define MOVE_TO (MREMAP_MAYMOVE | MREMAP_FIXED)
#define KEEP_OLD (MREMAP_MAYMOVE | MREMAP_DONTUNMAP)

CASE(grows_in_place_over_freed_pages) {
    char *p = map_filled(4 * PAGE, 1);
    CHECK(munmap(p + PAGE, 3 * PAGE) == 0 && mremap(p, PAGE, 4 * PAGE, 0) == p);
    CHECK(holds(p, PAGE, 1) && holds(p + PAGE, 3 * PAGE, 0));
}

CASE(shrinks_in_place) {
    char *p = map_filled(4 * PAGE, 1);
    CHECK(mremap(p, 4 * PAGE, 4 * PAGE, 0) == p && mremap(p, 4 * PAGE, 1, 0) == p);
    CHECK(holds(p, PAGE, 1) && !is_mapped(p + PAGE));
}

CASE(blocked_growth_needs_maymove) {
    char *p = map_filled(3 * PAGE, 1);
    FAILS(mremap(p, 2 * PAGE, 4 * PAGE, 0), ENOMEM);
    CHECK(holds(p, 3 * PAGE, 1));
    char *q = mremap(p, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE);
    CHECK(q != MAP_FAILED && q != p && !is_mapped(p) && holds(p + 2 * PAGE, PAGE, 1));
    CHECK(holds(q, 2 * PAGE, 1) && holds(q + 2 * PAGE, 2 * PAGE, 0));
}

CASE(fixed_replaces_the_target) {
    char *p = map(2 * PAGE, RW);
    char *target = map_filled(4 * PAGE, 2);
    memset(p, 1, PAGE);
    CHECK(mremap(p, 2 * PAGE, 3 * PAGE, MOVE_TO, target) == target && !is_mapped(p));
    CHECK(holds(target, PAGE, 1) && holds(target + PAGE, 2 * PAGE, 0));
    CHECK(holds(target + 3 * PAGE, PAGE, 2));
}

CASE(fixed_shrinks_as_it_moves) {
    char *p = map_filled(2 * PAGE, 1);
    char *target = map_filled(2 * PAGE, 2);
    CHECK(mremap(p, 2 * PAGE, PAGE, MOVE_TO, target) == target && !is_mapped(p + PAGE));
    CHECK(holds(target, PAGE, 1) && holds(target + PAGE, PAGE, 2));
}

CASE(move_keeps_protection_and_hidden_contents) {
    char *p = map_filled(PAGE, 1);
    char *target = map(PAGE, RW);
    CHECK(mprotect(p, PAGE, PROT_NONE) == 0 && mremap(p, PAGE, PAGE, MOVE_TO, target) == target);
    CHECK(try_read(target) == SIGSEGV);
    CHECK(mprotect(target, PAGE, PROT_READ) == 0 && holds(target, PAGE, 1));
}

CASE(dontunmap_leaves_zeros_behind) {
    char *p = map_filled(2 * PAGE, 1);
    char *q = mremap(p, 2 * PAGE, 2 * PAGE, KEEP_OLD, NULL);
    CHECK(q != MAP_FAILED && q != p && holds(q, 2 * PAGE, 1));
    CHECK(is_mapped(p) && holds(p, 2 * PAGE, 0) && try_write(p) == 0);
}

CASE(bad_arguments_change_nothing) {
    char *p = map_filled(4 * PAGE, 1);
    FAILS(mremap(p + 1, PAGE, PAGE, 0), EINVAL);
    FAILS(mremap(p, PAGE, 0, 0), EINVAL);
    FAILS(mremap(p, 0, PAGE, MREMAP_MAYMOVE), EINVAL);
    FAILS(syscall(SYS_mremap, p, PAGE, PAGE, 0x100L, 0L), EINVAL);
    FAILS(mremap(p, PAGE, PAGE, MREMAP_FIXED, p + 2 * PAGE), EINVAL);
    FAILS(mremap(p, PAGE, PAGE, MOVE_TO, p + 2 * PAGE + 1), EINVAL);
    FAILS(mremap(p, 2 * PAGE, 2 * PAGE, MOVE_TO, p + PAGE), EINVAL);
    FAILS(mremap(p, PAGE, PAGE, MREMAP_DONTUNMAP, NULL), EINVAL);
    FAILS(mremap(p, PAGE, 2 * PAGE, KEEP_OLD, NULL), EINVAL);
    CHECK(holds(p, 4 * PAGE, 1));
}

CASE(growth_needs_one_whole_mapping) {
    char *p = map_filled(2 * PAGE, 1);
    CHECK(mprotect(p, PAGE, PROT_READ) == 0);
    FAILS(mremap(p, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE), EFAULT);
    FAILS(mremap(free_range(PAGE), PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
    CHECK(holds(p, 2 * PAGE, 1));
}

CASE(pieces_with_equal_protection_count_as_one_mapping) {
    char *p = map_filled(3 * PAGE, 1);
    CHECK(mprotect(p + PAGE, PAGE, PROT_READ) == 0 && mprotect(p + PAGE, PAGE, RW) == 0);
    char *q = mremap(p, 3 * PAGE, 6 * PAGE, MREMAP_MAYMOVE);
    CHECK(q != MAP_FAILED && holds(q, 3 * PAGE, 1));
}

CASE(repeated_doubling_keeps_contents) {
    char *p = map_filled(PAGE, 1);
    for (long length = PAGE; length < 16 * MIB; length *= 2) {
        p = mremap(p, length, 2 * length, MREMAP_MAYMOVE);
        CHECK(p != MAP_FAILED && holds(p, length, 1) && holds(p + length, length, 0));
        memset(p + length, 1, length);
    }
    CHECK(munmap(p, 16 * MIB) == 0);
}
