// System calls that read and write the program's memory. Run it with -C.
#include "check.h"

#include <sys/utsname.h>

static void check_unwritable(char *buffer, int file) {
    FAILS(read(file, buffer, 8), EFAULT);
    CHECK(lseek(file, 0, SEEK_CUR) == 0);
    FAILS(syscall(SYS_fstat, file, buffer), EFAULT);
    FAILS(syscall(SYS_uname, buffer), EFAULT);
    FAILS(syscall(SYS_getcwd, buffer, PAGE), EFAULT);
    FAILS(syscall(SYS_clock_gettime, 0, buffer), EFAULT);
    FAILS(syscall(SYS_getrandom, buffer, 8L, 0), EFAULT);
}

static void check_inaccessible(char *buffer, int file) {
    check_unwritable(buffer, file);
    FAILS(write(file, buffer, 8), EFAULT);
    FAILS(writev(file, (struct iovec *)buffer, 1), EFAULT);
    FAILS(open(buffer, O_RDONLY), EFAULT);
    FAILS(syscall(SYS_rt_sigaction, SIGUSR1, buffer, 0L, 8L), EFAULT);
}

CASE(wild_addresses_give_efault) {
    int file = filled_file("f", PAGE, 1);
    check_inaccessible((char *)PAGE, file);
    check_inaccessible((char *)(1L << 62), file);
    check_inaccessible((char *)-PAGE, file);
    check_inaccessible(free_range(PAGE), file);
}

CASE(freed_memory_gives_efault) {
    int file = filled_file("f", PAGE, 1);
    char *p = map_filled(PAGE, 1);
    CHECK(munmap(p, PAGE) == 0);
    check_inaccessible(p, file);
}

CASE(protected_memory_gives_efault) {
    int file = filled_file("f", PAGE, 1);
    char *p = map_filled(PAGE, 2);
    CHECK(mprotect(p, PAGE, PROT_NONE) == 0);
    check_inaccessible(p, file);
    CHECK(mprotect(p, PAGE, PROT_READ) == 0);
    check_unwritable(p, file);
    CHECK(holds(p, PAGE, 2) && write(file, p, PAGE) == PAGE);
}

CASE(read_stops_short_at_freed_memory) {
    int file = filled_file("f", 2 * PAGE, 1);
    char *p = map_filled(2 * PAGE, 2);
    CHECK(munmap(p + PAGE, PAGE) == 0 && read(file, p, 2 * PAGE) == PAGE);
    CHECK(holds(p, PAGE, 1) && lseek(file, 0, SEEK_CUR) == PAGE);
}

CASE(path_may_end_at_the_last_mapped_byte) {
    char *p = map_filled(2 * PAGE, '.');
    CHECK(munmap(p + PAGE, PAGE) == 0);
    FAILS(access(p + PAGE - 2, F_OK), EFAULT);
    p[PAGE - 1] = 0;
    CHECK(access(p + PAGE - 2, F_OK) == 0);
}

CASE(calls_write_to_untouched_memory) {
    int file = filled_file("f", 2 * MIB, 1);
    char *p = map(8 * MIB, RW);
    CHECK(read(file, p + 1, 2 * MIB) == 2 * MIB && p[0] == 0 && holds(p + 1, 2 * MIB, 1));
    struct stat *straddling = (struct stat *)(p + 7 * MIB - 16);
    CHECK(fstat(file, straddling) == 0 && straddling->st_size == 2 * MIB);
}

CASE(calls_read_zeros_from_untouched_memory) {
    int file = filled_file("f", MIB, 1);
    CHECK(write(file, map(MIB, PROT_READ), MIB) == MIB);
    char *p = map_filled(MIB, 2);
    CHECK(pread(file, p, MIB, 0) == MIB && holds(p, MIB, 0));
}
