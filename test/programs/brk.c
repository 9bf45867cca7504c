// The program break. Nothing here calls malloc, which would move it too.
#include "check.h"

static char *set_break(const char *address) {
    return (char *)syscall(SYS_brk, address);
}

static char *aligned_break(void) {
    char *end = set_break(NULL);
    end += -(long)end & (PAGE - 1);
    CHECK(set_break(end) == end);
    return end;
}

CASE(break_moves_by_single_bytes) {
    char *start = aligned_break();
    CHECK(set_break(start + 1) == start + 1 && set_break(NULL) == start + 1);
    CHECK(holds(start, PAGE, 0) && try_write(start) == 0 && set_break(start) == start);
}

CASE(break_grows_to_300_mb) {
    char *start = aligned_break();
    for (char *end = start + MIB; end <= start + 300 * MIB; end += MIB) {
        CHECK(set_break(end) == end && end[-1] == 0);
        end[-1] = 1;
    }
    for (char *end = start + MIB; end <= start + 300 * MIB; end += MIB) {
        CHECK(end[-1] == 1);
    }
    CHECK(set_break(start) == start);
}

CASE(regrown_break_reads_zero) {
    char *start = aligned_break();
    CHECK(set_break(start + MIB) == start + MIB);
    memset(start, 1, MIB);
    CHECK(set_break(start + PAGE) == start + PAGE && !is_mapped(start + PAGE));
    CHECK(set_break(start + MIB) == start + MIB);
    CHECK(holds(start, PAGE, 1) && holds(start + PAGE, MIB - PAGE, 0));
}

CASE(impossible_break_changes_nothing) {
    char *start = aligned_break();
    CHECK(set_break((char *)PAGE) == start && set_break((char *)(1L << 60)) == start);
    CHECK(set_break((char *)-1L) == start);
}
