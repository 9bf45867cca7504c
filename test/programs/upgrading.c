// Changes to an image's files that store no content, and then some that do. The folder above the
// case's own has the image's `one` to `six`, each of 3 pages of 'i'.
#include "check.h"

enum { SIZE = 3 * PAGE };

static int has_bytes(int file, long offset, long length, char byte) {
    static char bytes[SIZE];
    return pread(file, bytes, length, offset) == length && holds(bytes, length, byte);
}

CASE(changes_attributes) {
    CHECK(chdir("..") == 0 && chmod("one", 0600) == 0 && chown("two", 5, 6) == 0);
    CHECK(rename("three", "moved") == 0 && link("four", "twin") == 0);
    CHECK(utimensat(AT_FDCWD, "five", (struct timespec[]){{1, 0}, {2, 0}}, 0) == 0);
    CHECK(truncate("six", SIZE) == 0);
}

CASE(changes_content) {
    CHECK(chdir("..") == 0);
    int reader = open("twin", O_RDONLY);
    CHECK(lseek(reader, 0, SEEK_HOLE) == SIZE && status_of("twin").st_blocks >= SIZE / 512);
    CHECK(pwrite(open("four", O_WRONLY), "p", 1, PAGE) == 1 && has_bytes(reader, PAGE, 1, 'p'));
    CHECK(truncate("one", 5) == 0 && truncate("two", 2L * SIZE) == 0);
    CHECK(write(open("moved", O_WRONLY | O_APPEND), "p", 1) == 1);
    CHECK(fallocate(open("five", O_WRONLY), FALLOC_FL_KEEP_SIZE, 0, SIZE) == 0);
    int removed = open("six", O_RDWR);
    CHECK(unlink("six") == 0 && pwrite(removed, "p", 1, 0) == 1 && has_bytes(removed, 1, 9, 'i'));
}

CASE(finds_the_changes) {
    CHECK(chdir("..") == 0 && has_text("one", "iiiii") && status_of("one").st_mode == 0100600);
    int two = open("two", O_RDONLY);
    CHECK(has_bytes(two, 0, SIZE, 'i') && has_bytes(two, SIZE, SIZE, 0));
    CHECK(status_of("two").st_uid == 5 && status_of("moved").st_size == SIZE + 1);
    int twin = open("twin", O_RDONLY);
    CHECK(has_bytes(twin, 0, PAGE, 'i') && has_bytes(twin, PAGE, 1, 'p'));
    CHECK(has_bytes(open("five", O_RDONLY), 0, SIZE, 'i') && status_of("five").st_mtime == 2);
    CHECK(access("three", F_OK) != 0 && access("six", F_OK) != 0);
}
