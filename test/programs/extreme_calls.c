// Calls at the edges of their arguments' ranges. Run it with -C.
#include "check.h"

#include <limits.h>
#include <sys/shm.h>
#include <sys/wait.h>

CASE(a_segment_is_not_attached_at_the_very_top) {
    int id = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
    void *attached = shmat(id, NULL, 0);
    CHECK(attached != MAP_FAILED && shmctl(id, IPC_RMID, NULL) == 0);
    CHECK(shmat(id, (void *)-PAGE, SHM_REMAP) == MAP_FAILED);
    CHECK(shmdt(attached) == 0);
}

CASE(a_mapping_moves_after_its_file_has_shrunk) {
    for (long kept = 0; kept < 3; kept++) {
        int file = filled_file("file", 4 * PAGE, 1);
        char *old = memset(mmap(NULL, 4 * PAGE, RW, MAP_PRIVATE, file, 0), 2, 4 * PAGE);
        CHECK(unlink("file") == 0 && ftruncate(file, kept * PAGE) == 0);
        char *new = mremap(old, 3 * PAGE, MIB, MREMAP_MAYMOVE);
        CHECK(new != MAP_FAILED && (kept == 0 || holds(new, kept * PAGE, 2)));
        CHECK(try_read(new + kept *PAGE) == SIGBUS);
        CHECK(munmap(new, MIB) == 0 && munmap(old + 3 * PAGE, PAGE) == 0 && close(file) == 0);
    }
}

CASE(a_mapping_moves_to_where_a_child_has_pages) {
    char *from = map_filled(2 * PAGE, 1), *to = map_filled(2 * PAGE, 2);
    int ready[2], go[2], status;
    CHECK(pipe(ready) == 0 && pipe(go) == 0 && munmap(to, 2 * PAGE) == 0);
    if (fork() == 0) {
        map_over(to, 2 * PAGE, RW);
        memset(to, 3, 2 * PAGE);
        _exit(write(ready[1], "", 1) != 1 || read(go[0], &status, 1) != 1 || !holds(to, PAGE, 3));
    }
    CHECK(read(ready[0], &status, 1) == 1);
    char *moved = mremap(from, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to);
    CHECK(write(go[1], "", 1) == 1 && wait(&status) > 0 && status == 0);
    CHECK(moved == to && holds(to, 2 * PAGE, 1) && !is_mapped(from));
}

CASE(shrinking_from_above_all_addresses_unmaps_nothing) {
    char *start = map_filled(2 * PAGE, 1);
    CHECK(mremap(start, 1L << 62, PAGE, 0) == MAP_FAILED && holds(start, 2 * PAGE, 1));
}

CASE(a_tree_may_be_deeper_than_any_stack) {
    enum { DEPTH = 5000 };
    for (int i = 0; i < DEPTH; i++) {
        CHECK(mkdir("d", 0700) == 0 && chdir("d") == 0);
    }
    char path[PATH_MAX];
    CHECK(syscall(SYS_getcwd, path, sizeof path) == -1);
    int bottom = open(".", O_PATH);
    for (int i = 0; i < DEPTH; i++) {
        CHECK(chdir("..") == 0 && rmdir("d") == 0);
    }
    CHECK(close(bottom) == 0);
}
