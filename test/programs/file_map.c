// File mappings. Run it with -C.
#include "check.h"

static char *map_file(int file, long length, int sharing, long offset) {
    char *start = mmap(NULL, length, RW, sharing, file, offset);
    CHECK(start != MAP_FAILED);
    return start;
}

static int byte_at(int file, long offset) {
    char byte;
    CHECK(pread(file, &byte, 1, offset) == 1);
    return byte;
}

CASE(private_writes_stay_out_of_the_file) {
    int file = filled_file("f", 2 * PAGE, 1);
    char *p = map_file(file, 2 * PAGE, MAP_PRIVATE, 0);
    CHECK(holds(p, 2 * PAGE, 1));
    p[0] = 2;
    CHECK(msync(p, PAGE, MS_SYNC) == 0 && munmap(p, 2 * PAGE) == 0 && byte_at(file, 0) == 1);
}

CASE(offset_survives_a_split) {
    int file = filled_file("f", 4 * PAGE, 1);
    CHECK(pwrite(file, "x", 1, 3 * PAGE) == 1);
    char *p = map_file(file, 3 * PAGE, MAP_PRIVATE, PAGE);
    CHECK(munmap(p, 2 * PAGE) == 0 && p[2 * PAGE] == 'x');
}

CASE(mapping_outlives_descriptor_and_name) {
    int file = filled_file("f", PAGE, 1);
    char *p = map_file(file, PAGE, MAP_PRIVATE, 0);
    CHECK(close(file) == 0 && unlink("f") == 0 && holds(p, PAGE, 1));
}

CASE(shared_mapping_agrees_with_read_and_write) {
    int file = filled_file("f", 2 * PAGE, 1);
    char *p = map_file(file, 2 * PAGE, MAP_SHARED, 0);
    p[5] = 2;
    CHECK(byte_at(file, 5) == 2 && byte_at(open("f", O_RDONLY), 5) == 2);
    CHECK(pwrite(file, "ab", 2, PAGE - 1) == 2 && p[PAGE - 1] == 'a' && p[PAGE] == 'b');
    CHECK(p[5] == 2);
}

CASE(shared_writes_reach_the_file_however_the_mapping_ends) {
    int file = filled_file("f", 3 * PAGE, 1);
    char *p = memset(map_file(file, 3 * PAGE, MAP_SHARED, 0), 2, 3 * PAGE);
    CHECK(close(file) == 0 && munmap(p, PAGE) == 0);
    map_over(p + PAGE, PAGE, RW);
    CHECK(mprotect(p + 2 * PAGE, PAGE, PROT_NONE) == 0 && munmap(p + 2 * PAGE, PAGE) == 0);
    CHECK(holds(map_file(open("f", O_RDONLY), 3 * PAGE, MAP_PRIVATE, 0), 3 * PAGE, 2));
}

// The harness reads the file once the program has gone.
CASE(shared_writes_are_left_for_exit) {
    memcpy(map_file(filled_file("f", 4, '-'), 4, MAP_SHARED, 0), "kept", sizeof(int));
    CHECK(status_of("f").st_size == 4);
}

CASE(file_is_read_into_its_own_mapping) {
    int file = filled_file("f", 2 * PAGE, 1);
    char *p = map_file(file, 2 * PAGE, MAP_SHARED, 0);
    CHECK(pwrite(file, "x", 1, 0) == 1 && pread(file, p + PAGE, 1, 0) == 1);
    CHECK(byte_at(file, PAGE) == 'x');
}

CASE(last_page_is_padded_and_the_next_raises_sigbus) {
    int file = filled_file("f", 10, 1);
    const int kinds[] = {MAP_PRIVATE, MAP_SHARED};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        char *p = map_file(file, 2 * PAGE, kinds[i], 0);
        CHECK(holds(p, 10, 1) && holds(p + 10, PAGE - 10, 0) && try_read(p + PAGE) == SIGBUS);
        CHECK(last_fault.si_code == BUS_ADRERR && last_fault.si_addr == p + PAGE);
        FAILS(access(p + PAGE, F_OK), EFAULT);
        p[20] = 2;
        CHECK(munmap(p, 2 * PAGE) == 0 && status_of("f").st_size == 10);
    }
}

CASE(ftruncate_grows_and_shrinks_a_shared_mapping) {
    int file = filled_file("f", PAGE, 1);
    char *p = map_file(file, 2 * PAGE, MAP_SHARED, 0);
    CHECK(try_write(p + PAGE) == SIGBUS);
    CHECK(ftruncate(file, 2 * PAGE) == 0 && holds(p + PAGE, PAGE, 0));
    p[PAGE] = 2;
    CHECK(msync(p, 2 * PAGE, MS_SYNC) == 0 && byte_at(file, PAGE) == 2);
    CHECK(ftruncate(file, 10) == 0 && try_read(p + PAGE) == SIGBUS);
    CHECK(holds(p, 10, 1) && holds(p + 10, PAGE - 10, 0));
}

CASE(dontneed_restores_private_contents) {
    char *p = map_file(filled_file("f", 2 * PAGE, 1), 2 * PAGE, MAP_PRIVATE, 0);
    memset(p, 2, 2 * PAGE);
    CHECK(madvise(p, PAGE, MADV_DONTNEED) == 0 && holds(p, PAGE, 1) && holds(p + PAGE, PAGE, 2));
    FAILS(madvise(p, PAGE, MADV_FREE), EINVAL);
}

CASE(dontneed_keeps_shared_writes) {
    char *p = map_file(filled_file("f", PAGE, 1), PAGE, MAP_SHARED, 0);
    CHECK(madvise(memset(p, 2, PAGE), PAGE, MADV_DONTNEED) == 0 && holds(p, PAGE, 2));
}

CASE(mremap_shows_more_of_the_file) {
    int file = filled_file("f", 8 * PAGE, 1);
    const int kinds[] = {MAP_PRIVATE, MAP_SHARED};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        char *p = memset(map_file(file, PAGE, kinds[i], 0), 2, PAGE);
        p = mremap(p, PAGE, 8 * PAGE, MREMAP_MAYMOVE);
        CHECK(p != MAP_FAILED && holds(p, PAGE, 2) && holds(p + PAGE, 7 * PAGE, 1));
        CHECK(munmap(p, 8 * PAGE) == 0 && byte_at(file, 0) == (kinds[i] == MAP_SHARED ? 2 : 1));
    }
}

CASE(descriptor_limits_the_mapping) {
    put_text("f", "text");
    int reader = open("f", O_RDONLY);
    FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("f", O_WRONLY), 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(".", O_RDONLY), 0), ENODEV);
    char *p = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0);
    FAILS(mprotect(p, PAGE, RW), EACCES);
    CHECK(p[0] == 't' && try_write(p) == SIGSEGV);
}
