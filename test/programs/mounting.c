// Mounts that a program makes, and what not every file system of Linux's can do. Enclave only.
#include "check.h"

#include <sys/mount.h>
#include <sys/xattr.h>

#define KEY "key=00-11-22-33-44-55-66-77-88-99-aa-bb-cc-dd-ee-"

CASE(memory_and_host_folders_are_mounted) {
    CHECK(mkdir("at", 0755) == 0 && mount("", "at", "tmpfs", 0, "mode=700") == 0);
    int file = creat("at/file", 0644);
    FAILS(umount("at"), EBUSY);
    CHECK(close(file) == 0 && umount("at") == 0 && lists("at", ""));
    CHECK(mount("", "at", "hostfs", 0, "dir=shared") == 0 && has_text("at/file", "of the host"));
    CHECK(umount("at") == 0 && mount("", "at", "hostfs", 0, "dir=image") == 0);
    FAILS(creat("at/planted", 0644), EROFS);
    CHECK(umount("at") == 0);
    FAILS(mount("", "at", "sefs", 0, "dir=image/store"), EROFS);
    FAILS(mount("", "at", "ext4", 0, NULL), ENODEV);
}

CASE(makes_a_store) {
    CHECK(mkdir("at", 0755) == 0 && mount("", "at", "sefs", 0, "dir=keyed," KEY "ff") == 0);
    put_text("at/file", "confidential");
    CHECK(setxattr("at/file", "user.colour", "green", 5, 0) == 0 && umount("at") == 0);
    FAILS(mount("", "at", "sefs", 0, "dir=keyed"), EACCES);
}

CASE(finds_the_store) {
    char colour[8] = "";
    CHECK(mkdir("at", 0755) == 0);
    FAILS(mount("", "at", "sefs", 0, "dir=keyed," KEY "fe"), EACCES);
    CHECK(mount("", "at", "sefs", 0, "dir=keyed," KEY "ff") == 0);
    CHECK(has_text("at/file", "confidential"));
    CHECK(getxattr("at/file", "user.colour", colour, 7) == 5 && strcmp(colour, "green") == 0);
}

static bool has_pages(int file, const char *bytes, long count) {
    char page[PAGE];
    bool is_same = lseek(file, 0, SEEK_END) == count * PAGE;
    for (long i = 0; i < count; i++) {
        is_same &= pread(file, page, PAGE, i * PAGE) == PAGE && holds(page, PAGE, bytes[i]);
    }
    return is_same;
}

CASE(ranges_are_zeroed_and_moved) {
    int file = open("file", O_RDWR | O_CREAT, 0644);
    for (int byte = 'a'; byte <= 'd'; byte++) {
        CHECK(write(file, map_filled(PAGE, byte), PAGE) == PAGE);
    }
    CHECK(fallocate(file, FALLOC_FL_COLLAPSE_RANGE, PAGE, PAGE) == 0 && has_pages(file, "acd", 3));
    CHECK(fallocate(file, FALLOC_FL_INSERT_RANGE, 0, PAGE) == 0 && has_pages(file, "\0acd", 4));
    CHECK(fallocate(file, FALLOC_FL_ZERO_RANGE, 3 * PAGE, 2 * PAGE) == 0);
    CHECK(has_pages(file, "\0ac\0\0", 5));
}
