// Accesses to memory that the program has given up.
#include "concurrent.h"

#include <sys/shm.h>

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

CASE(memory_ahead_of_a_growing_break_faults) {
    for (int step = 0; step < 20; step++) {
        char *p = memset(sbrk(32 * PAGE), 1, 32 * PAGE);
        CHECK(usleep(500) == 0 && unmapped(p + 34 * PAGE));
    }
    CHECK((long)sbrk(-20L * 32 * PAGE) != -1);
}

CASE(a_detached_segment_and_an_unmapped_file_fault) {
    int id = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
    char *p = shmat(id, NULL, 0);
    CHECK((long)p != -1 && shmctl(id, IPC_RMID, NULL) == 0);
    CHECK(shmdt(memset(p, 1, 2 * PAGE)) == 0 && unmapped(p + PAGE));
    p = memset(map_shared(PAGE, filled_file("f", PAGE, 1)), 2, PAGE);
    CHECK(munmap(p, PAGE) == 0 && unmapped(p));
}

CASE(a_stale_store_never_shows_in_a_new_mapping) {
    char *p = map_filled(MIB, 1);
    CHECK(munmap(p, MIB) == 0 && usleep(20000) == 0);
    for (long at = 0; at < MIB; at += 13 * PAGE) {
        CHECK(unmapped(p + at));
    }
    for (int i = 0; i < 8; i++) {
        CHECK(holds(map(MIB, RW), MIB, 0));
    }
}

static atomic_long stores;
static _Thread_local sigjmp_buf after_fault;

static void stop_storing(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    siglongjmp(after_fault, 1);
}

static void *store_until_it_faults(void *pages) {
    if (sigsetjmp(after_fault, 1) == 0) {
        for (;; stores++) {
            ((volatile char *)pages)[stores % 64 * PAGE] = 1;
        }
    }
    return NULL;
}

CASE(a_thread_that_is_storing_is_stopped_and_leaves_nothing) {
    struct sigaction before;
    CHECK(sigaction(SIGSEGV, NULL, &before) == 0);
    handle(SIGSEGV, stop_storing, 0);
    for (int round = 0; round < 20; round++) {
        char *p = map(64 * PAGE, RW);
        stores = 0;
        pthread_t thread = start(store_until_it_faults, p);
        while (stores < 64) {
            sched_yield();
        }
        CHECK(munmap(p, 64 * PAGE) == 0);
        join(thread);
        map_over(p, 64 * PAGE, RW);
        CHECK(holds(p, 64 * PAGE, 0) && munmap(p, 64 * PAGE) == 0);
    }
    CHECK(sigaction(SIGSEGV, &before, NULL) == 0);
}

// More holes than the host has mappings for.
CASE(scattered_holes_fault_and_are_zero_again) {
    const long pages = 17000;
    char *p = map_filled(pages * PAGE, 1);
    for (long i = 0; i < pages; i += 2) {
        CHECK(munmap(p + i * PAGE, PAGE) == 0);
    }
    for (long i = pages - 2; i >= 0; i -= 198) {
        CHECK(unmapped(p + i * PAGE) && holds(p + (i + 1) * PAGE, PAGE, 1));
    }
    char *q = p + (pages - 300) * PAGE;
    CHECK(munmap(p, 200 * PAGE) == 0);
    for (long i = 0; i < 300; i += 2) {
        map_over(q + i * PAGE, PAGE, RW);
        CHECK(holds(q + i * PAGE, PAGE, 0));
    }
    // Each of these cuts a hole in two.
    for (long i = 1; i < 200; i += 2) {
        map_over(p + i * PAGE, PAGE, RW);
        CHECK(holds(p + i * PAGE, PAGE, 0) && unmapped(p + (i - 1) * PAGE));
    }
    CHECK(munmap(p, pages * PAGE) == 0 && unmapped(p + PAGE) && unmapped(q));
}

CASE(what_one_of_two_forked_processes_has_unmapped_faults_there_alone) {
    char *p = map_filled(2 * PAGE, 1);
    struct ends down = new_pipe(0), up = new_pipe(0);
    pid_t child = fork();
    CHECK(child >= 0);
    char *dropped = child == 0 ? p : p + PAGE, *kept = child == 0 ? p + PAGE : p;
    CHECK(munmap(dropped, PAGE) == 0);
    bool is_right = true;
    for (int round = 0; round < 3; round++) {
        put(child == 0 ? up.out : down.out, 0);
        CHECK(get(child == 0 ? down.in : up.in) == 0);
        is_right &= unmapped(dropped) && holds(kept, PAGE, 1 + round);
        memset(kept, 2 + round, PAGE);
    }
    if (child == 0) {
        _exit(!is_right);
    }
    CHECK(reap(child) == 0 && is_right && unmapped(dropped));
}
