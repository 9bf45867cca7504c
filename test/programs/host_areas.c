// Memory outside the enclave. Enclave only.
#include "check.h"

#include <limits.h>
#include <sys/wait.h>

#define MAX_AREAS 64

static char *map_area(long length) {
    long area = syscall(SYS_host_area, AREA_MAP, length);
    CHECK(area > 0 && area % PAGE == 0);
    return (char *)area;
}

static long unmap_area(char *area, long length) {
    return syscall(SYS_host_area, AREA_UNMAP, area, length);
}

static long room(void) {
    return syscall(SYS_host_area, AREA_ROOM);
}

static void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

CASE(an_area_is_zero_and_writable_until_it_is_given_back) {
    char *area = map_area(MIB + 1);
    CHECK(holds(area, MIB + PAGE, 0));
    memset(area, 7, MIB + PAGE);
    CHECK(holds(area, MIB + PAGE, 7));
    CHECK(unmap_area(area, MIB + 1) == 0);
    FAILS(unmap_area(area, MIB + 1), EINVAL);
}

CASE(bad_arguments_are_refused) {
    FAILS(syscall(SYS_host_area, 8L), EINVAL);
    FAILS(syscall(SYS_host_area, AREA_MAP, 0L), EINVAL);
    FAILS(syscall(SYS_host_area, AREA_MAP, -1L), ENOMEM);
    FAILS(syscall(SYS_host_area, AREA_MAP, -PAGE), ENOMEM);
    FAILS(syscall(SYS_host_area, AREA_MAP, 1L << 47), ENOMEM);
    char *area = map_area(2 * PAGE);
    FAILS(unmap_area(area, PAGE), EINVAL);
    FAILS(unmap_area(area + PAGE, PAGE), EINVAL);
    FAILS(unmap_area(area, -1), EINVAL);
    FAILS(unmap_area(map(PAGE, RW), PAGE), EINVAL);
    CHECK(unmap_area(area, 2 * PAGE) == 0);
}

CASE(other_calls_refuse_an_area) {
    char *area = map_area(PAGE);
    int file = filled_file("file", PAGE, 1);
    FAILS(read(file, area, 1), EFAULT);
    FAILS(write(file, area, 1), EFAULT);
    FAILS(open(area, O_RDONLY), EFAULT);
    FAILS(mprotect(area, PAGE, PROT_READ), ENOMEM);
    FAILS(mmap(area, PAGE, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
    CHECK(munmap(area, PAGE) == 0 && holds(area, PAGE, 0));
    CHECK(unmap_area(area, PAGE) == 0);
}

CASE(areas_are_limited_in_number) {
    char *areas[MAX_AREAS];
    for (int i = 0; i < MAX_AREAS; i++) {
        areas[i] = map_area(PAGE);
    }
    FAILS(syscall(SYS_host_area, AREA_MAP, PAGE), ENOMEM);
    for (int i = 0; i < MAX_AREAS; i++) {
        CHECK(unmap_area(areas[i], PAGE) == 0);
    }
    CHECK(unmap_area(map_area(PAGE), PAGE) == 0);
}

CASE(a_forked_child_does_not_own_its_parents_areas) {
    char *area = map_area(PAGE);
    memset(area, 7, PAGE);
    pid_t child = fork();
    if (child == 0) {
        FAILS(unmap_area(area, PAGE), EINVAL);
        _exit(0);
    }
    await_success(child);
    CHECK(holds(area, PAGE, 7) && unmap_area(area, PAGE) == 0);
}

// The harness counts the host's calls, to see that these two areas are given back.
CASE(areas_are_left_for_exit_and_exec) {
    for (int execs = 0; execs < 2; execs++) {
        pid_t child = fork();
        if (child == 0) {
            map_area(PAGE);
            if (execs) {
                CHECK(dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO) == STDOUT_FILENO);
                execl("/proc/self/exe", "host_areas", "--list", NULL);
            }
            _exit(execs);
        }
        await_success(child);
    }
}

// The harness sets `commit_limit` to 64MB, or leaves it out.
CASE(room_follows_the_commit_limit) {
    long before = room();
    if (getenv("LIMITED") == NULL) {
        CHECK(before == LONG_MAX);
        return;
    }
    CHECK(before > 32 * MIB && before < 64 * MIB);
    char *area = map_area(80 * MIB);
    memset(area, 1, 80 * MIB);
    CHECK(labs(room() - before) < MIB && unmap_area(area, 80 * MIB) == 0);
    char *inside = map_filled(before - MIB, 1);
    CHECK(room() < 2 * MIB);
    CHECK(madvise(inside, 16 * MIB, MADV_DONTNEED) == 0 && room() > 15 * MIB);
    CHECK(munmap(inside, before - MIB) == 0 && room() > before - MIB);
}
