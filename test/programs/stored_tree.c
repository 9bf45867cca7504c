// One of everything that a store can hold, over an image whose /data has `kept`, `changed`,
// `deleted`, and `inner` in `moved` and in `remade`, and whose /shared has `owned` and `moved`.
// Each of those files holds its own name.
//
// The fixtures hold what `makes` made, so `finds` must stay true of them. From version 2 on, the
// same goes for `shares_and_waits` and `finds_the_shared`.
#include "check.h"

enum { MANY = 150 };

static const char *long_name(int number) {
    static char name[300];
    CHECK(snprintf(name, sizeof name, "many/%0*d", number == 0 ? 255 : 60, number) > 0);
    return name;
}

CASE(makes) {
    CHECK(chdir("/data") == 0 && pwrite(open("changed", O_WRONLY), "C", 1, 0) == 1);
    CHECK(unlink("deleted") == 0 && rename("moved", "arrived") == 0);
    CHECK(unlink("remade/inner") == 0 && rmdir("remade") == 0 && mkdir("remade", 0700) == 0);

    put_text("confidential-name", "confidential content");
    CHECK(link("confidential-name", "twin") == 0 && symlink("confidential-target", "link") == 0);
    CHECK(chown("twin", 12, 34) == 0 && chmod("twin", 04640) == 0 && mkfifo("pipe", 0600) == 0);
    CHECK(utimensat(AT_FDCWD, "twin", (struct timespec[]){{-1, 2}, {1L << 33, 4}}, 0) == 0);

    int sparse = filled_file("sparse", 2 * PAGE + 1, 5);
    CHECK(pwrite(sparse, "end", 3, 5 * GIB) == 3 && mkdir("many", 0755) == 0);
    for (int i = 0; i < MANY; i++) {
        put_text(long_name(i), "");
    }
    // This one is left for the exit to write.
    char *mapped = mmap(NULL, PAGE, RW, MAP_SHARED, filled_file("mapped", 2, 'a'), 0);
    CHECK(mapped != MAP_FAILED);
    mapped[1] = 'b';
}

static void finds_the_sparse_file(void) {
    char bytes[3 * PAGE];
    int file = open("sparse", O_RDONLY);
    CHECK(read(file, bytes, sizeof bytes) == sizeof bytes && holds(bytes, 2 * PAGE + 1, 5));
    CHECK(holds(bytes + 2 * PAGE + 1, PAGE - 1, 0) && lseek(file, 3 * PAGE, SEEK_DATA) == 5 * GIB);
    CHECK(read(file, bytes, sizeof bytes) == 3 && memcmp(bytes, "end", 3) == 0);
}

CASE(finds) {
    char target[32] = "";
    CHECK(chdir("/data") == 0);
    CHECK(lists(".", "arrived changed confidential-name kept link many mapped pipe remade sparse "
                     "twin "));
    CHECK(has_text("kept", "kept") && has_text("changed", "Changed") && has_text("mapped", "ab"));
    CHECK(has_text("arrived/inner", "inner") && lists("remade", ""));
    CHECK(status_of("remade").st_mode == (S_IFDIR | 0700) && S_ISFIFO(status_of("pipe").st_mode));
    CHECK(readlink("link", target, 31) > 0 && strcmp(target, "confidential-target") == 0);

    struct stat twin = status_of("twin");
    CHECK(twin.st_ino == status_of("confidential-name").st_ino && twin.st_nlink == 2);
    CHECK(twin.st_uid == 12 && twin.st_gid == 34 && twin.st_mode == (S_IFREG | 04640));
    CHECK(twin.st_atime == -1 && twin.st_atim.tv_nsec == 2);
    CHECK(twin.st_mtime == 1L << 33 && twin.st_mtim.tv_nsec == 4);
    CHECK(has_text("twin", "confidential content"));

    finds_the_sparse_file();
    for (int i = 0; i < MANY; i++) {
        CHECK(has_text(long_name(i), ""));
    }
}

CASE(removes_the_many) {
    CHECK(chdir("/data") == 0);
    for (int i = 0; i < MANY; i++) {
        CHECK(unlink(long_name(i)) == 0);
    }
    CHECK(rmdir("many") == 0);
}

CASE(shares_and_waits) {
    CHECK(chdir("/shared") == 0 && chown("owned", 56, 78) == 0 && rename("moved", "arrived") == 0);
    put_text("unsynced", "closed");
    puts("ready");
    pause();
}

CASE(finds_the_shared) {
    CHECK(chdir("/shared") == 0 && lists(".", "arrived owned unsynced "));
    CHECK(has_text("owned", "owned") && status_of("owned").st_uid == 56);
    CHECK(has_text("arrived", "moved") && has_text("unsynced", "closed"));
}
