// Moving bytes between files, and the calls on files that databases and proxies make.
#include "check.h"

#include <linux/aio_abi.h>
#include <linux/openat2.h>
#include <sys/socket.h>
#include <sys/xattr.h>

static bool gives(int file, const char *text) {
    char found[64] = "";
    return read(file, found, sizeof found - 1) >= 0 && strcmp(found, text) == 0;
}

CASE(bytes_are_spliced_through_a_pipe) {
    int pipe_ends[2];
    int copy[2];
    int sockets[2];
    loff_t offset = 2;
    put_text("from", "0123456789");
    CHECK(pipe(pipe_ends) == 0 && pipe(copy) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    FAILS(splice(pipe_ends[0], NULL, sockets[0], NULL, 9, SPLICE_F_NONBLOCK), EAGAIN);
    CHECK(splice(open("from", O_RDONLY), &offset, pipe_ends[1], NULL, 4, 0) == 4 && offset == 6);
    struct iovec more = {"ab", 2};
    CHECK(vmsplice(pipe_ends[1], &more, 1, 0) == 2 && tee(pipe_ends[0], copy[1], 99, 0) == 6);
    CHECK(splice(pipe_ends[0], NULL, sockets[0], NULL, 99, 0) == 6 && gives(copy[0], "2345ab"));
    CHECK(splice(sockets[1], NULL, copy[1], NULL, 99, 0) == 6);
    CHECK(splice(copy[0], NULL, creat("to", 0644), NULL, 99, 0) == 6 && has_text("to", "2345ab"));
    FAILS(splice(sockets[0], NULL, sockets[1], NULL, 1, 0), EINVAL);
}

CASE(a_range_is_copied_between_files) {
    int from = filled_file("from", MIB, 7);
    int to = open("to", O_RDWR | O_CREAT, 0644);
    loff_t offset = PAGE;
    CHECK(copy_file_range(from, NULL, to, &offset, 2 * MIB, 0) == MIB && offset == PAGE + MIB);
    CHECK(copy_file_range(from, NULL, to, NULL, 1, 0) == 0 && readahead(to, 0, MIB) == 0);
    CHECK(sync_file_range(to, 0, 0, SYNC_FILE_RANGE_WRITE) == 0);
    char *bytes = mmap(NULL, PAGE + MIB, PROT_READ, MAP_PRIVATE, to, 0);
    CHECK(holds(bytes, PAGE, 0) && holds(bytes + PAGE, MIB, 7));
}

CASE(a_pipe_keeps_packets) {
    int ends[2];
    char part[2];
    CHECK(pipe2(ends, O_DIRECT) == 0 && write(ends[1], "one", 3) == 3);
    CHECK(write(ends[1], "two", 3) == 3 && write(ends[1], "three", 5) == 5);
    CHECK(gives(ends[0], "one") && read(ends[0], part, 2) == 2 && gives(ends[0], "three"));
}

CASE(seals_hold) {
    int file = memfd_create("sealed", MFD_ALLOW_SEALING);
    CHECK(ftruncate(file, PAGE) == 0);
    char *shared = mmap(NULL, PAGE, RW, MAP_SHARED, file, 0);
    FAILS(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    CHECK(fcntl(file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK) == 0);
    FAILS(ftruncate(file, 1), EPERM);
    FAILS(pwrite(file, "x", 1, PAGE), EPERM);
    CHECK(munmap(shared, PAGE) == 0 && fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SEAL) == 0);
    FAILS(write(file, "x", 1), EPERM);
    FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, file, 0), EPERM);
    FAILS(fcntl(memfd_create("plain", 0), F_ADD_SEALS, F_SEAL_GROW), EPERM);
}

CASE(asynchronous_requests_complete) {
    aio_context_t context = 0;
    char found[6] = "";
    struct iocb request = {.aio_data = 9,
                           .aio_lio_opcode = IOCB_CMD_PWRITE,
                           .aio_fildes = open("file", O_RDWR | O_CREAT, 0644),
                           .aio_buf = (uintptr_t) "hello",
                           .aio_nbytes = 5};
    struct iocb *list = &request;
    struct io_event event;
    CHECK(syscall(SYS_io_setup, 8L, &context) == 0);
    for (int round = 0; round < 2; round++) {
        CHECK(syscall(SYS_io_submit, context, 1L, &list) == 1);
        CHECK(syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL) == 1);
        CHECK(event.data == 9 && event.res == 5);
        request.aio_lio_opcode = IOCB_CMD_PREAD;
        request.aio_buf = (uintptr_t)found;
    }
    CHECK(strcmp(found, "hello") == 0 && syscall(SYS_io_destroy, context) == 0);
    FAILS(syscall(SYS_io_submit, context, 1L, &list), EINVAL);
}

CASE(extended_attributes_are_kept) {
    char found[16] = "";
    put_text("file", "");
    CHECK(setxattr("file", "user.a", "one", 3, XATTR_CREATE) == 0);
    FAILS(setxattr("file", "user.a", "two", 3, XATTR_CREATE), EEXIST);
    FAILS(setxattr("file", "user.b", "two", 3, XATTR_REPLACE), ENODATA);
    CHECK(rename("file", "moved") == 0 && getxattr("moved", "user.a", NULL, 0) == 3);
    FAILS(getxattr("moved", "user.a", found, 2), ERANGE);
    CHECK(getxattr("moved", "user.a", found, 3) == 3 && strcmp(found, "one") == 0);
    CHECK(removexattr("moved", "user.a") == 0);
    FAILS(getxattr("moved", "user.a", found, 3), ENODATA);
}

static long open_resolving(const char *path, uint64_t resolve) {
    struct open_how how = {.flags = O_RDONLY, .resolve = resolve};
    return syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
}

CASE(a_path_stays_within_its_bounds) {
    put_text("file", "inner");
    CHECK(symlink("/file", "link") == 0);
    FAILS(open_resolving("../x", RESOLVE_BENEATH), EXDEV);
    FAILS(open_resolving("link", RESOLVE_NO_SYMLINKS), ELOOP);
    FAILS(open_resolving("/proc/self/exe", RESOLVE_NO_MAGICLINKS), ELOOP);
    CHECK(gives((int)open_resolving("../link", RESOLVE_IN_ROOT), "inner"));
}

CASE(a_running_program_cannot_be_written) {
    CHECK(open("/proc/self/exe", O_WRONLY) == -1 && errno == ETXTBSY);
}
