// One thread changes a file while another uses its shared mapping. Run it with -C.
#include "concurrent.h"

#define ROUNDS 3000
#define LENGTH (2 * PAGE)

static int file;
static char *mapping;
static atomic_bool is_over;

static void *repeat(void *action) {
    while (!is_over) {
        ((void (*)(void))action)();
    }
    return NULL;
}

static pthread_t begin(void (*action)(void)) {
    is_over = false;
    return start(repeat, (void *)action);
}

static void end(pthread_t thread) {
    is_over = true;
    join(thread);
}

static long number_at(long offset) {
    long number = -1;
    CHECK(pread(file, &number, sizeof number, offset) == sizeof number);
    return number;
}

static void map_new_file(void) {
    file = filled_file("f", LENGTH, 0);
    mapping = map_shared(LENGTH, file);
    CHECK(holds(mapping, LENGTH, 0));
}

// Each write must be what the file then holds.
static void write_against(void (*action)(void), long rounds) {
    pthread_t other = begin(action);
    long lost = 0;
    for (long round = 1; round <= rounds; round++) {
        lost += pwrite(file, &round, sizeof round, 0) != sizeof round || number_at(0) != round;
    }
    end(other);
    CHECK(lost == 0 && number_at(0) == rounds);
}

static void read_elsewhere(void) {
    CHECK(number_at(PAGE / 2) == 0);
}

CASE(a_write_survives_a_read) {
    map_new_file();
    write_against(read_elsewhere, ROUNDS);
    CHECK(*(long *)mapping == ROUNDS);
}

static void flush(void) {
    CHECK(msync(mapping, LENGTH, MS_ASYNC) == 0 && lseek(file, 0, SEEK_HOLE) >= 0);
}

CASE(a_write_survives_a_flush) {
    map_new_file();
    write_against(flush, ROUNDS);
}

static void store_beside(void) {
    static long stored;
    ((volatile long *)mapping)[1] = ++stored;
    CHECK(number_at(sizeof(long)) == stored);
}

CASE(a_write_and_a_store_to_one_page_both_survive) {
    map_new_file();
    write_against(store_beside, ROUNDS);
}

static void map_touch_and_unmap(void) {
    volatile char *pages = map_shared(LENGTH, file);
    CHECK(pages[PAGE / 2] == 0 && munmap((void *)pages, LENGTH) == 0);
}

CASE(a_write_survives_a_mapping_that_comes_and_goes) {
    file = filled_file("f", LENGTH, 0);
    write_against(map_touch_and_unmap, ROUNDS);
}

static void toggle_writing(void) {
    CHECK(mprotect(mapping, LENGTH, PROT_READ) == 0 && mprotect(mapping, LENGTH, RW) == 0);
}

CASE(a_write_survives_a_change_of_protection) {
    map_new_file();
    write_against(toggle_writing, ROUNDS / 4);
}

CASE(a_store_survives_a_change_of_protection) {
    map_new_file();
    long stored = 0, lost = 0;
    // read() stores without a signal, and says whether it could.
    struct ends ends = new_pipe(O_NONBLOCK);
    pthread_t other = begin(toggle_writing);
    for (long round = 1; round <= ROUNDS / 4; round++) {
        long left;
        CHECK(write(ends.out, &round, sizeof round) == sizeof round);
        if (read(ends.in, mapping, sizeof round) == sizeof round) {
            stored = round;
        } else {
            CHECK(errno == EFAULT);
            (void)!read(ends.in, &left, sizeof left);
        }
        lost += number_at(0) != stored;
    }
    end(other);
    CHECK(lost == 0);
}

static void read_the_start(void) {
    char bytes[16];
    CHECK(pread(file, bytes, sizeof bytes, 0) >= 0);
}

CASE(what_is_cut_off_stays_gone) {
    map_new_file();
    pthread_t other = begin(read_the_start);
    long wrong = 0;
    for (long round = 1; round <= ROUNDS / 4; round++) {
        ((volatile long *)mapping)[1] = round;
        CHECK(ftruncate(file, sizeof(long)) == 0);
        wrong += status_of("f").st_size != sizeof(long);
        CHECK(ftruncate(file, LENGTH) == 0);
        wrong += number_at(sizeof(long)) != 0;
    }
    end(other);
    CHECK(wrong == 0);
}

CASE(a_write_survives_a_read_by_another_process) {
    map_new_file();
    atomic_bool *stop = map_shared(PAGE, -1);
    pid_t child = CHILD(while (!*stop) {
        read_elsewhere();
        sched_yield();
    });
    long lost = 0;
    for (long round = 1; round <= ROUNDS; round++) {
        lost += pwrite(file, &round, sizeof round, 0) != sizeof round || number_at(0) != round;
    }
    *stop = true;
    CHECK(reap(child) == 0 && lost == 0 && *(long *)mapping == ROUNDS);
}
