// Page protections.
#include "check.h"

static bool forbidden(int raised, const char *address) {
    return raised == SIGSEGV && last_fault.si_code == SEGV_ACCERR && last_fault.si_addr == address;
}

CASE(prot_none_faults_every_time) {
    char *p = map(PAGE, PROT_NONE);
    for (int i = 0; i < 6; i++) {
        CHECK(forbidden(try_read(p + i), p + i) && forbidden(try_write(p + i), p + i));
    }
    CHECK(mprotect(p, PAGE, RW) == 0 && holds(p, PAGE, 0) && try_write(p) == 0);
}

CASE(prot_none_faults_over_recycled_memory) {
    char *p = map_filled(MIB, 1);
    CHECK(munmap(p, MIB) == 0);
    map_over(p, MIB / 2, PROT_NONE);
    char *anywhere = map(MIB / 2, PROT_NONE);
    for (long at = 0; at < MIB / 2; at += PAGE) {
        CHECK(try_read(p + at) == SIGSEGV && try_read(anywhere + at) == SIGSEGV);
    }
    CHECK(mprotect(p, MIB / 2, PROT_READ) == 0 && holds(p, MIB / 2, 0));
}

CASE(prot_none_faults_over_live_memory) {
    char *p = map_filled(3 * PAGE, 1);
    map_over(p + PAGE, PAGE, PROT_NONE);
    CHECK(try_read(p + PAGE) == SIGSEGV && try_write(p) == 0 && try_write(p + 2 * PAGE) == 0);
}

CASE(guard_page_faults_after_a_sequential_run) {
    char *p = map(8 * MIB, RW);
    char *guard = p + 5 * MIB + 3 * PAGE;
    CHECK(mprotect(guard, PAGE, PROT_NONE) == 0);
    memset(p, 1, guard - p);
    CHECK(forbidden(try_write(guard), guard) && try_write(guard + PAGE) == 0);
    CHECK(munmap(p, 8 * MIB) == 0);
}

CASE(contents_survive_every_protection) {
    char *p = map_filled(2 * PAGE, 9);
    CHECK(mprotect(p, 2 * PAGE, PROT_NONE) == 0 && try_read(p) == SIGSEGV);
    CHECK(mprotect(p, 2 * PAGE, PROT_READ) == 0 && forbidden(try_write(p), p));
    CHECK(mprotect(p, 2 * PAGE, PROT_WRITE) == 0 && try_write(p) == 0);
    CHECK(holds(p, 2 * PAGE, 9));
}

CASE(untouched_read_only_page_refuses_writes) {
    char *p = map(PAGE, PROT_READ);
    CHECK(forbidden(try_write(p), p) && holds(p, PAGE, 0) && forbidden(try_write(p), p));
}

CASE(recycled_read_only_page_becomes_writable) {
    char *p = map_filled(PAGE, 1);
    CHECK(mprotect(p, PAGE, PROT_READ) == 0 && munmap(p, PAGE) == 0);
    map_over(p, PAGE, RW);
    CHECK(try_write(p) == 0 && holds(p, PAGE, 0));
}

CASE(mprotect_refuses_bad_arguments) {
    char *p = map(PAGE, RW);
    FAILS(mprotect(p + 1, PAGE, PROT_READ), EINVAL);
    FAILS(mprotect(p, PAGE, 0x100), EINVAL);
    FAILS(mprotect(p, -PAGE, PROT_READ), ENOMEM);
    FAILS(mprotect(free_range(PAGE), PAGE, PROT_READ), ENOMEM);
    CHECK(mprotect(p, 0, PROT_NONE) == 0 && try_write(p) == 0);
}

CASE(mprotect_stops_at_a_hole) {
    char *p = map_filled(3 * PAGE, 1);
    CHECK(munmap(p + PAGE, PAGE) == 0);
    FAILS(mprotect(p, 3 * PAGE, PROT_READ), ENOMEM);
    CHECK(try_write(p) == SIGSEGV && try_write(p + 2 * PAGE) == 0);
}

#define RET '\xc3'

CASE(data_and_stack_are_not_executable) {
    static char data[] = {RET};
    char stack[] = {RET};
    char *p = map_filled(PAGE, RET);
    char *untouched = map(PAGE, RW);
    CHECK(forbidden(try_call(p), p) && forbidden(try_call(untouched), untouched));
    CHECK(forbidden(try_call(data), data) && forbidden(try_call(stack), stack));
}

CASE(recycled_code_is_not_executable) {
    char *p = map(PAGE, RW | PROT_EXEC);
    *p = RET;
    CHECK(try_call(p) == 0 && munmap(p, PAGE) == 0);
    map_over(p, PAGE, RW);
    *p = RET;
    CHECK(forbidden(try_call(p), p));
}

CASE(jit_flips_between_writing_and_running) {
    char *p = map_code("\xb8\0\0\0\0\xc3", 6); // mov eax, imm32; ret
    for (int value = 1; value <= 20; value++) {
        CHECK(mprotect(p, PAGE, RW) == 0 && try_call(p) == SIGSEGV);
        memcpy(p + 1, &value, sizeof value);
        CHECK(mprotect(p, PAGE, RX) == 0 && try_write(p) == SIGSEGV);
        CHECK(((int (*)(void))p)() == value);
    }
}
