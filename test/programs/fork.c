// What fork copies and what it shares.
#include "concurrent.h"

#include <sys/resource.h>

static char in_data[PAGE] = {1};
static char in_bss[3 * PAGE];
static __thread char in_thread[PAGE];

CASE(private_memory_of_every_kind_diverges) {
    char on_stack[PAGE];
    char *of_file = mmap(NULL, PAGE, RW, MAP_PRIVATE, filled_file("file", PAGE, 'f'), 0);
    char *on_heap = malloc(PAGE);
    char *kinds[] = {in_data, in_bss + PAGE, in_thread, on_stack, of_file, on_heap, map(PAGE, RW)};
    char *untouched = map(MIB, RW);
    struct ends down = new_pipe(0);
    struct ends up = new_pipe(0);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        memset(kinds[i], 'a', PAGE);
    }
    pid_t child = fork();
    int own = child == 0 ? 'c' : 'p';
    for (int round = 0; round < 4; round++) {
        CHECK(child != 0 || get(down.in) == 'x');
        for (size_t i = 0; i < COUNT(kinds); i++) {
            CHECK(holds(kinds[i], PAGE, round == 0 ? 'a' : own + round - 1));
            memset(kinds[i], own + round, PAGE);
        }
        CHECK(holds(untouched + round * PAGE, PAGE, 0));
        untouched[round * PAGE] = (char)own;
        put(child == 0 ? up.out : down.out, 'x');
        CHECK(child == 0 || get(up.in) == 'x');
    }
    if (child == 0) {
        _exit(0);
    }
    CHECK(reap(child) == 0 && untouched[0] == 'p');
    free(on_heap);
}

CASE(shared_memory_and_file_positions_do_not) {
    int file = filled_file("file", PAGE, 'f');
    char *anonymous = map_shared(MIB, -1);
    char *of_file = map_shared(PAGE, file);
    anonymous[0] = 'p';
    pid_t child = CHILD({
        CHECK(anonymous[0] == 'p' && get(file) == 'f');
        memset(anonymous, 'c', MIB);
        memset(of_file, 'c', PAGE);
    });
    CHECK(reap(child) == 0 && holds(anonymous, MIB, 'c') && holds(of_file, PAGE, 'c'));
    CHECK(lseek(file, 0, SEEK_CUR) == 1 && get(file) == 'c');
}

struct counter {
    pthread_mutex_t mutex;
    long total;
};

static void add(struct counter *counter) {
    for (int i = 0; i < 20; i++) {
        CHECK(pthread_mutex_lock(&counter->mutex) == 0);
        long seen = counter->total;
        nap(1);
        counter->total = seen + 1;
        CHECK(pthread_mutex_unlock(&counter->mutex) == 0);
    }
}

CASE(a_process_shared_mutex_excludes_and_outlives_its_owner) {
    struct counter *counter = map_shared(PAGE, -1);
    pthread_mutexattr_t kind;
    CHECK(pthread_mutexattr_init(&kind) == 0);
    CHECK(pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) == 0);
    CHECK(pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0);
    CHECK(pthread_mutex_init(&counter->mutex, &kind) == 0);
    pid_t child = CHILD(add(counter));
    add(counter);
    CHECK(reap(child) == 0 && counter->total == 40);
    CHECK(reap(CHILD(pthread_mutex_lock(&counter->mutex))) == 0);
    CHECK(pthread_mutex_lock(&counter->mutex) == EOWNERDEAD);
}

static void take_turns(atomic_int *turn, int first) {
    for (int own = first; own < 10; own += 2) {
        while (*turn != own) {
        }
        ++*turn;
    }
}

CASE(processes_that_spin_are_pre_empted) {
    atomic_int *turn = map_shared(PAGE, -1);
    pid_t child = CHILD(take_turns(turn, 1));
    take_turns(turn, 0);
    CHECK(reap(child) == 0 && *turn == 10);
}

CASE(forks_of_forks_keep_their_own_memory) {
    char *memory = map_filled(16 * PAGE, 0);
    int depth = 0;
    pid_t child = 0;
    while (depth < 5 && (child = fork()) == 0) {
        CHECK(holds(memory, 16 * PAGE, depth));
        memset(memory, ++depth, 16 * PAGE);
    }
    CHECK((depth == 5 || reap(child) == depth + 1) && holds(memory, 16 * PAGE, depth));
    if (depth > 0) {
        _exit(depth);
    }
}

static atomic_long beats;
static atomic_bool finished;

static void *beat(void *unused) {
    while (!finished) {
        beats++;
    }
    return unused;
}

CASE(only_the_forking_thread_is_copied) {
    pthread_t thread = start(beat, NULL);
    for (int i = 0; i < 3; i++) {
        pid_t child = CHILD({
            long seen = beats;
            nap(5);
            CHECK(beats == seen && gettid() == getpid());
            finished = true;
            join(start(beat, NULL));
        });
        CHECK(reap(child) == 0);
        for (long seen = beats; beats == seen;) {
            nap(1);
        }
    }
    finished = true;
    join(thread);
}

CASE(a_child_changes_mappings_that_the_parent_keeps) {
    const long part = 4 * PAGE;
    char *memory = map_filled(5 * part, 'p');
    struct ends down = new_pipe(0);
    struct ends up = new_pipe(0);
    pid_t child = CHILD({
        char *moved = mremap(memory + 4 * part, part, MIB, MREMAP_MAYMOVE);
        CHECK(munmap(memory, part) == 0 && mprotect(memory + part, part, PROT_READ) == 0);
        map_over(memory + 2 * part, part, RW);
        CHECK(madvise(memory + 3 * part, part, MADV_DONTNEED) == 0);
        put(up.out, 'x');
        get(down.in);
        CHECK(holds(memory + part, part, 'p') && holds(memory + 2 * part, 2 * part, 0));
        CHECK(holds(moved, part, 'p') && !is_mapped(memory));
        CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
        *(volatile char *)(memory + part) = 1;
    });
    CHECK(close(up.out) == 0 && get(up.in) == 'x' && holds(memory, 5 * part, 'p'));
    memset(memory, 'q', 5 * part);
    put(down.out, 'x');
    CHECK(reap(child) == 128 + SIGSEGV && holds(memory, 5 * part, 'q'));
}

CASE(a_child_keeps_what_the_parent_drops_or_hid) {
    char *dropped = map_filled(MIB, 'd');
    char *hidden = map_filled(PAGE, 'h');
    int (*code)(void) = map_code("\xb8\x2a\x00\x00\x00\xc3", 6);
    struct ends ends = new_pipe(0);
    CHECK(mprotect(hidden, PAGE, PROT_NONE) == 0);
    pid_t child = CHILD({
        get(ends.in);
        CHECK(holds(dropped, MIB, 'd') && code() == 42);
        CHECK(mprotect(hidden, PAGE, PROT_READ) == 0 && holds(hidden, PAGE, 'h'));
    });
    CHECK(munmap(dropped, MIB) == 0 && munmap(code, PAGE) == 0);
    char *fresh = map_filled(MIB, 'n');
    put(ends.out, 'x');
    CHECK(reap(child) == 0 && holds(fresh, MIB, 'n') && try_read(hidden) == SIGSEGV);
}

#define MANY_PAGES 3000L

// Passes a byte round a ring of processes, each of which changes and checks its own pages. That is
// enough turns for pages to be shared, copied, hidden and brought back.
static void go_round(long *pages, long own, struct ends ring) {
    static long model[MANY_PAGES];
    const long words = PAGE / sizeof *pages;
    uint64_t random = (uint64_t)own;
    for (long round = 1; round <= 400; round++) {
        CHECK(get(ring.in) == 'x');
        for (int i = 0; i < 6; i++) {
            random = random * 6364136223846793005U + 1442695040888963407U;
            long page = (long)(random >> 40) % (i % 2 ? MANY_PAGES : 10);
            CHECK(pages[page * words] == page + model[page]);
            if (i % 3 == 0) {
                model[page] = (round * 10 + own) << 20;
                pages[page * words] = page + model[page];
            }
        }
        put(ring.out, 'x');
    }
    for (long page = 0; page < MANY_PAGES; page++) {
        CHECK(pages[page * words] == page + model[page]);
    }
}

static void *stay_blocked(void *file) {
    get(*(int *)file);
    return NULL;
}

CASE(large_memory_diverges_over_many_turns) {
    long *pages = (long *)map(MANY_PAGES * PAGE, RW);
    for (long page = 0; page < MANY_PAGES; page++) {
        pages[page * PAGE / sizeof *pages] = page;
    }
    struct ends links[] = {new_pipe(0), new_pipe(0), new_pipe(0)};
    pid_t children[COUNT(links)];
    for (size_t i = 0; i < COUNT(links); i++) {
        struct ends ring = {links[i].in, links[(i + 1) % COUNT(links)].out};
        children[i] = CHILD({
            // A process with several threads cannot have its pages brought in at a fault.
            struct ends idle = new_pipe(0);
            if (i == 0) {
                start(stay_blocked, &idle.in);
            }
            go_round(pages, (long)i + 1, ring);
        });
    }
    put(links[0].out, 'x');
    for (size_t i = 0; i < COUNT(links); i++) {
        CHECK(reap(children[i]) == 0);
    }
    for (long page = 0; page < MANY_PAGES; page++) {
        CHECK(pages[page * PAGE / sizeof *pages] == page);
    }
}

static long nanoseconds_on(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

// Siblings that wake each other may change host threads.
CASE(a_thread_keeps_its_state_while_siblings_wake_each_other) {
    static __thread long own_counter;
    struct ends down = new_pipe(0);
    struct ends up = new_pipe(0);
    pid_t child = fork();
    bool is_child = child == 0;
    unsigned before = __builtin_ia32_stmxcsr();
    unsigned rounding = before | (is_child ? 0x2000 : 0x4000);
    __builtin_ia32_ldmxcsr(rounding);
    long used = 0;
    for (long round = 0; round < 2000; round++) {
        if (is_child) {
            CHECK(get(down.in) == 'x');
        }
        put(is_child ? up.out : down.out, 'x');
        CHECK(is_child || get(up.in) == 'x');
        CHECK(own_counter++ == round && __builtin_ia32_stmxcsr() == rounding);
        if (round % 100 == 0) {
            long now = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
            CHECK(now > used);
            used = now;
        }
    }
    __builtin_ia32_ldmxcsr(before);
    if (is_child) {
        // The parent's time limit must hold on a host thread that went to sleep without one.
        CHECK(get(down.in) == 'y');
        put(up.out, 'y');
        _exit(get(down.in) != 'z');
    }
    CHECK(ready(up.in, POLLIN, 20) == 0);
    put(down.out, 'y');
    CHECK(ready(down.out, POLLIN, 20) == 0 && get(up.in) == 'y');
    put(down.out, 'z');
    CHECK(reap(child) == 0);
}

static char state_of(pid_t process) {
    char text[256];
    CHECK(snprintf(text, sizeof text, "/proc/%d/stat", process) > 0);
    int file = open(text, O_RDONLY);
    long length = read(file, text, sizeof text - 1);
    CHECK(length > 0 && close(file) == 0);
    text[length] = 0;
    return strrchr(text, ')')[2];
}

CASE(a_child_that_has_been_woken_is_not_shown_asleep) {
    struct ends down = new_pipe(0);
    volatile int *rounds = map_shared(PAGE, -1);
    pid_t child = CHILD(while (get(down.in) == 'x') { ++*rounds; });
    for (int round = 0; round < 20; round++) {
        while (state_of(child) != 'S') {
            sched_yield();
        }
        CHECK(*rounds == round);
        put(down.out, 'x');
    }
    put(down.out, 'y');
    CHECK(reap(child) == 0);
}
