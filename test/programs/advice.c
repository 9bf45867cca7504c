// madvise, msync and mincore on anonymous memory.
#include "check.h"

CASE(dontneed_zeroes_only_its_range) {
    char *p = map_filled(3 * PAGE, 1);
    CHECK(madvise(p + PAGE, 1, MADV_DONTNEED) == 0);
    CHECK(holds(p, PAGE, 1) && holds(p + PAGE, PAGE, 0) && holds(p + 2 * PAGE, PAGE, 1));
}

CASE(dontneed_zeroes_protected_pages_and_keeps_them_protected) {
    char *p = map_filled(2 * PAGE, 1);
    CHECK(mprotect(p, PAGE, PROT_READ) == 0 && mprotect(p + PAGE, PAGE, PROT_NONE) == 0);
    CHECK(madvise(p, 2 * PAGE, MADV_DONTNEED) == 0);
    CHECK(try_write(p) == SIGSEGV && try_read(p + PAGE) == SIGSEGV);
    CHECK(mprotect(p, 2 * PAGE, RW) == 0 && holds(p, 2 * PAGE, 0));
}

CASE(dontneed_reports_a_hole_but_passes_it) {
    char *p = map_filled(3 * PAGE, 1);
    CHECK(munmap(p + PAGE, PAGE) == 0);
    FAILS(madvise(p, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    CHECK(holds(p, PAGE, 0) && holds(p + 2 * PAGE, PAGE, 0));
}

CASE(writes_after_dontneed_or_free_last) {
    char *p = map_filled(8 * MIB, 1);
    CHECK(madvise(p, 4 * MIB, MADV_DONTNEED) == 0 && madvise(p + 4 * MIB, 4 * MIB, MADV_FREE) == 0);
    memset(p, 2, 8 * MIB);
    // Gives background zeroing the chance to get it wrong.
    CHECK(usleep(50000) == 0 && holds(p, 8 * MIB, 2) && munmap(p, 8 * MIB) == 0);
}

CASE(hints_keep_contents) {
    const int hints[] = {MADV_NORMAL,   MADV_RANDOM,   MADV_SEQUENTIAL, MADV_WILLNEED,
                         MADV_DONTDUMP, MADV_DONTFORK, MADV_DOFORK};
    char *p = map_filled(PAGE, 1);
    for (size_t i = 0; i < COUNT(hints); i++) {
        CHECK(madvise(p, PAGE, hints[i]) == 0 && holds(p, PAGE, 1));
    }
}

CASE(madvise_refuses_bad_arguments) {
    char *p = map_filled(2 * PAGE, 1);
    FAILS(madvise(p + 1, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(madvise(p, PAGE, 9999), EINVAL);
    FAILS(madvise(p, -PAGE, MADV_DONTNEED), EINVAL);
    FAILS(madvise(free_range(PAGE), PAGE, MADV_NORMAL), ENOMEM);
    CHECK(madvise(p, 0, MADV_DONTNEED) == 0 && holds(p, 2 * PAGE, 1));
}

CASE(msync_checks_its_arguments) {
    char *p = map_filled(2 * PAGE, 1);
    CHECK(msync(p, 2 * PAGE, MS_SYNC | MS_INVALIDATE) == 0 && holds(p, 2 * PAGE, 1));
    FAILS(msync(p + 1, PAGE, MS_SYNC), EINVAL);
    FAILS(msync(p, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    FAILS(msync(p, PAGE, 0x100), EINVAL);
    CHECK(munmap(p + PAGE, PAGE) == 0);
    FAILS(msync(p, 2 * PAGE, MS_SYNC), ENOMEM);
}

CASE(mincore_reports_touched_pages_in_a_byte_each) {
    unsigned char resident[] = {9, 9, 9};
    CHECK(mincore(map_filled(3 * PAGE, 1), PAGE + 1, resident) == 0);
    CHECK(resident[0] == 1 && resident[1] == 1 && resident[2] == 9);
}

CASE(mincore_refuses_bad_arguments) {
    unsigned char resident[2];
    char *p = map_filled(2 * PAGE, 1);
    FAILS(mincore(p + 1, PAGE, resident), EINVAL);
    FAILS(mincore(p, PAGE, (unsigned char *)map(PAGE, PROT_READ)), EFAULT);
    CHECK(munmap(p + PAGE, PAGE) == 0);
    FAILS(mincore(p, 2 * PAGE, resident), ENOMEM);
}
