// A library to preload into the host's process. While the file that $DISK_SIZE names exists, it
// holds the number of bytes past which no store can be grown or written.
//
// RLIMIT_FSIZE would not do, since the emulator's EPC is a file too.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int has_room(int file, off_t end) {
    char link[32];
    char path[4096] = "";
    char size[32] = "";
    if (snprintf(link, sizeof link, "/proc/self/fd/%d", file) < 0 ||
        readlink(link, path, sizeof path - 1) < 0 || strstr(path, "/__ROOT/") == NULL) {
        return 1;
    }
    const char *name = getenv("DISK_SIZE");
    int limit = name == NULL ? -1 : open(name, O_RDONLY | O_CLOEXEC);
    if (limit < 0) {
        return 1;
    }
    ssize_t length = read(limit, size, sizeof size - 1);
    close(limit);
    return length > 0 && end <= strtol(size, NULL, 10);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t pwrite64(int file, const void *bytes, size_t length, off_t offset) {
    if (!has_room(file, offset + (off_t)length)) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_pwrite64, file, bytes, length, offset);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int posix_fallocate(int file, off_t offset, off_t length) {
    if (!has_room(file, offset + length)) {
        return ENOSPC;
    }
    return syscall(SYS_fallocate, file, 0, offset, length) == 0 ? 0 : errno;
}
