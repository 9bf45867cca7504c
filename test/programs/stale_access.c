// Accesses to unmapped memory. In an enclave only `strict_unmap` promises that they fault.
#include "check.h"

static bool unmapped(char *p) {
    return try_read(p) == SIGSEGV && try_write(p) == SIGSEGV && last_fault.si_code == SEGV_MAPERR &&
           last_fault.si_addr == p;
}

CASE(munmap_faults_at_once_and_the_address_is_reusable) {
    char *p = map_filled(6 * MIB, 1);
    CHECK(munmap(p + PAGE, 6 * MIB - PAGE) == 0 && holds(p, PAGE, 1));
    for (long at = PAGE; at < 6 * MIB; at += 61 * PAGE) {
        CHECK(unmapped(p + at));
    }
    map_over(p, 6 * MIB, RW);
    CHECK(holds(p, 6 * MIB, 0));
}

CASE(untouched_neighbours_of_a_sequential_run_fault) {
    char *p = map(8 * MIB, RW);
    memset(p, 1, 5 * MIB);
    CHECK(munmap(p, 8 * MIB) == 0 && usleep(50000) == 0);
    for (long at = 5 * MIB; at < 8 * MIB; at += 17 * PAGE) {
        CHECK(unmapped(p + at));
    }
}

CASE(what_mremap_leaves_faults) {
    char *p = map_filled(3 * PAGE, 1);
    CHECK(mremap(p, 3 * PAGE, 2 * PAGE, 0) == p && unmapped(p + 2 * PAGE));
    CHECK(mremap(p, PAGE, 8 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED && unmapped(p));
}

CASE(memory_past_a_lowered_break_faults) {
    char *p = memset(sbrk(4 * PAGE), 1, 4 * PAGE);
    CHECK(brk(p) == 0 && unmapped(p + 2 * PAGE));
}

CASE(unmapped_code_faults) {
    char *p = map_code("\xc3", 1);
    CHECK(try_call(p) == 0 && munmap(p, PAGE) == 0 && try_call(p) == SIGSEGV);
}
