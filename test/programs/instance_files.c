// Tries every change to files that a hostfs mount must keep as they are. Enclave only.
// Each case reads its paths from standard input, one on a line. /host/spare is a writable file.
#include "check.h"

#include <limits.h>

static char path[PATH_MAX];

static bool next_path(void) {
    if (fgets(path, sizeof path, stdin) == NULL) {
        return false;
    }
    printf("%s", path);
    path[strcspn(path, "\n")] = 0;
    return true;
}

static const char *with(const char *suffix) {
    static char joined[2 * PATH_MAX];
    CHECK(snprintf(joined, sizeof joined, "%s%s", path, suffix) > 0);
    return joined;
}

static void cannot_be_made(const char *name) {
    FAILS(open(name, O_RDONLY | O_CREAT, 0600), EROFS);
    FAILS(mkdir(name, 0700), EROFS);
    FAILS(symlink("spare", name), EROFS);
    FAILS(mknod(name, S_IFREG | 0600, 0), EROFS);
    FAILS(link("/host/spare", name), EROFS);
}

static void stays_in_place(bool is_folder) {
    FAILS(rename(path, with(".moved")), EROFS);
    FAILS(is_folder ? rmdir(path) : unlink(path), EROFS);
}

static void content_is_read_only(void) {
    const int flags[] = {O_WRONLY, O_RDWR, O_RDONLY | O_TRUNC, O_WRONLY | O_APPEND | O_CREAT};
    for (size_t i = 0; i < COUNT(flags); i++) {
        FAILS(open(path, flags[i], 0600), EROFS);
    }
    FAILS(truncate(path, 0), EROFS);
    int file = open(path, O_RDONLY);
    char byte, again[32];
    CHECK(read(file, &byte, 1) == 1);
    FAILS(fchmod(file, 0777), EROFS);
    CHECK(snprintf(again, sizeof again, "/proc/self/fd/%d", file) > 0);
    FAILS(open(again, O_RDWR), EROFS);
    FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, file, 0), EACCES);
    char *view = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0);
    CHECK(*view == byte);
    FAILS(mprotect(view, PAGE, RW), EACCES);
    FAILS(madvise(view, PAGE, MADV_REMOVE), EACCES);
    CHECK(munmap(view, PAGE) == 0 && close(file) == 0);
}

static mode_t is_read_only(void) {
    mode_t mode = status_of(path).st_mode;
    FAILS(lchown(path, getuid(), -1), EROFS);
    FAILS(utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW), EROFS);
    if (!S_ISLNK(mode)) {
        FAILS(chmod(path, 0777), EROFS);
    }
    if (S_ISDIR(mode)) {
        cannot_be_made(with("/new"));
        FAILS(open(path, O_RDWR | O_TMPFILE, 0600), EROFS);
    } else {
        FAILS(link(path, "/host/linked"), EROFS);
    }
    if (S_ISREG(mode)) {
        content_is_read_only();
    }
    return mode;
}

CASE(read_only) {
    while (next_path()) {
        is_read_only();
    }
}

CASE(in_place) {
    while (next_path()) {
        stays_in_place(S_ISDIR(status_of(path).st_mode));
    }
}

// These are in the same mount as /host/spare.
CASE(own) {
    while (next_path()) {
        stays_in_place(S_ISDIR(is_read_only()));
        FAILS(rename("/host/spare", path), EROFS);
        FAILS(renameat2(AT_FDCWD, "/host/spare", AT_FDCWD, path, RENAME_EXCHANGE), EROFS);
    }
}

CASE(missing) {
    while (next_path()) {
        cannot_be_made(path);
        FAILS(rename("/host/spare", path), EROFS);
    }
}

CASE(writable) {
    while (next_path()) {
        put_text(path, "text");
        CHECK(link(path, with(".twin")) == 0 && chmod(path, 0600) == 0 && truncate(path, 1) == 0);
        CHECK(unlink(path) == 0 && rename(with(".twin"), path) == 0 && has_text(path, "t"));
        CHECK(unlink(path) == 0 && mkdir(path, 0700) == 0 && rmdir(path) == 0);
    }
}
