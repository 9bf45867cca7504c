// Files and folders that the program makes. Run it with -C.
#include "check.h"

#include <dirent.h>

CASE(reads_and_writes_move_the_offset) {
    char text[8];
    int file = filled_file("f", 6, '-');
    CHECK(write(file, "ab", 2) == 2 && pwrite(file, "z", 1, 5) == 1);
    CHECK(read(file, text, 8) == 4 && memcmp(text, "---z", 4) == 0 && read(file, text, 8) == 0);
    CHECK(lseek(file, -2, SEEK_END) == 4 && has_text("f", "ab---z"));
    FAILS(lseek(file, -9, SEEK_CUR), EINVAL);
}

CASE(vectors_scatter_and_gather) {
    char head[1];
    char tail[8];
    int file = filled_file("f", 1, 0);
    CHECK(writev(file, (struct iovec[]){{"ab", 2}, {NULL, 0}, {"cd", 2}}, 3) == 4);
    CHECK(preadv(file, (struct iovec[]){{head, 1}, {tail, 8}}, 2, 0) == 4);
    CHECK(head[0] == 'a' && memcmp(tail, "bcd", 3) == 0);
}

CASE(append_and_truncate) {
    put_text("f", "one");
    CHECK(write(open("f", O_WRONLY | O_APPEND), "two", 3) == 3 && has_text("f", "onetwo"));
    CHECK(truncate("f", 2) == 0 && has_text("f", "on"));
    CHECK(open("f", O_WRONLY | O_TRUNC) >= 0 && has_text("f", ""));
}

CASE(holes_and_regrown_bytes_read_zero) {
    char bytes[2 * PAGE];
    int file = filled_file("f", PAGE, 1);
    CHECK(ftruncate(file, 1) == 0 && pwrite(file, "x", 1, GIB) == 1);
    CHECK(pread(file, bytes, sizeof bytes, 1) == sizeof bytes && holds(bytes, sizeof bytes, 0));
    CHECK(status_of("f").st_size == GIB + 1 && unlink("f") == 0);
}

CASE(large_transfer_is_whole) {
    long *out = (long *)map(5 * MIB, RW);
    char *in = map(5 * MIB, RW);
    for (long i = 0; i < 5 * MIB / 8; i++) {
        out[i] = i;
    }
    int file = filled_file("f", 1, 0);
    CHECK(write(file, out, 5 * MIB) == 5 * MIB && fsync(file) == 0);
    CHECK(pread(file, in, 5 * MIB, 0) == 5 * MIB && memcmp(in, out, 5 * MIB) == 0);
}

CASE(duplicates_share_the_offset_but_not_cloexec) {
    int file = filled_file("f", 8, 1);
    int copy = fcntl(file, F_DUPFD_CLOEXEC, 100);
    CHECK(copy == 100 && lseek(file, 3, SEEK_SET) == 3 && lseek(copy, 0, SEEK_CUR) == 3);
    CHECK(fcntl(file, F_GETFD) == 0 && fcntl(copy, F_GETFD) == FD_CLOEXEC);
    CHECK(close(file) == 0 && dup(copy) == file && dup2(file, copy) == copy && close(copy) == 0);
    FAILS(close(copy), EBADF);
}

CASE(open_and_io_errors) {
    char name[300] = "";
    put_text("f", "text");
    FAILS(open("missing", O_RDONLY), ENOENT);
    FAILS(open("f", O_CREAT | O_EXCL | O_WRONLY, 0644), EEXIST);
    FAILS(open("f/below", O_RDONLY), ENOTDIR);
    FAILS(open("f", O_RDONLY | O_DIRECTORY), ENOTDIR);
    FAILS(open(".", O_WRONLY), EISDIR);
    FAILS(open(memset(name, 'n', 256), O_RDONLY), ENAMETOOLONG);
    FAILS(write(open("f", O_RDONLY), "x", 1), EBADF);
    FAILS(read(open("f", O_WRONLY), name, 1), EBADF);
    FAILS(read(open(".", O_RDONLY), name, 1), EISDIR);
}

CASE(folders_are_made_entered_and_removed) {
    char path[PAGE];
    CHECK(mkdir("d", 0755) == 0 && chdir("d") == 0 && getcwd(path, sizeof path) != NULL);
    put_text("f", "text");
    CHECK(strcmp(strrchr(path, '/'), "/d") == 0 && chdir("..") == 0);
    FAILS(mkdir("d", 0755), EEXIST);
    FAILS(rmdir("d"), ENOTEMPTY);
    FAILS(unlink("d"), EISDIR);
    CHECK(unlinkat(open("d", O_RDONLY), "f", 0) == 0 && rmdir("d") == 0 && lists(".", ""));
}

CASE(large_folder_empties_while_it_is_listed) {
    for (int i = 0; i < 600; i++) {
        char name[100];
        CHECK(snprintf(name, sizeof name, "%080d", i) == 80);
        put_text(name, "");
    }
    int removed = 0;
    DIR *folder = opendir(".");
    CHECK(folder != NULL);
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        removed += entry->d_name[0] != '.' && unlink(entry->d_name) == 0;
    }
    CHECK(closedir(folder) == 0 && removed == 600 && lists(".", ""));
}

CASE(rename_replaces_while_readers_keep_the_old_file) {
    char byte;
    int old = filled_file("b", 1, 7);
    put_text("a", "new");
    CHECK(rename("a", "b") == 0 && has_text("b", "new") && lists(".", "b "));
    CHECK(read(old, &byte, 1) == 1 && byte == 7 && mkdir("d", 0755) == 0);
    FAILS(rename("b", "d"), EISDIR);
    FAILS(rename("d", "b"), ENOTDIR);
    FAILS(rename("d", "d/inside"), EINVAL);
}

CASE(symbolic_links_resolve_dangle_and_loop) {
    char target[8];
    CHECK(symlink("f", "link") == 0 && symlink("loop", "loop") == 0);
    FAILS(open("link", O_RDONLY), ENOENT);
    put_text("link", "text");
    CHECK(has_text("f", "text") && S_ISLNK(status_of("link").st_mode));
    CHECK(readlink("link", target, sizeof target) == 1 && target[0] == 'f');
    FAILS(open("link", O_RDONLY | O_NOFOLLOW), ELOOP);
    FAILS(open("loop", O_RDONLY), ELOOP);
}

CASE(hard_links_share_a_file) {
    put_text("a", "one");
    CHECK(link("a", "b") == 0 && status_of("a").st_nlink == 2);
    CHECK(status_of("a").st_ino == status_of("b").st_ino);
    put_text("b", "two");
    CHECK(unlink("b") == 0 && has_text("a", "two") && status_of("a").st_nlink == 1);
}

CASE(modes_and_times_are_stored) {
    mode_t old = umask(027);
    put_text("f", "");
    CHECK(umask(old) == 027 && status_of("f").st_mode == (S_IFREG | 0640));
    CHECK(chmod("f", 0600) == 0 && status_of("f").st_mode == (S_IFREG | 0600));
    CHECK(utimensat(AT_FDCWD, "f", (struct timespec[]){{1000, 0}, {2000, 0}}, 0) == 0);
    CHECK(status_of("f").st_mtime == 2000);
}
