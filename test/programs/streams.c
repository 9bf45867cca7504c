// The standard streams, which must be pipes, and /dev.
#include "check.h"

CASE(streams_are_pipes) {
    struct stat status;
    CHECK(fstat(STDIN_FILENO, &status) == 0 && S_ISFIFO(status.st_mode));
    CHECK(!isatty(STDOUT_FILENO) && errno == ENOTTY);
    FAILS(lseek(STDOUT_FILENO, 0, SEEK_CUR), ESPIPE);
}

CASE(input_is_copied_to_standard_error) {
    char bytes[10000];
    FAILS(read(STDIN_FILENO, map(PAGE, PROT_NONE), 1), EFAULT);
    for (long length; (length = read(STDIN_FILENO, bytes, sizeof bytes)) != 0;) {
        CHECK(length > 0 && write(STDERR_FILENO, bytes, length) == length);
    }
}

CASE(output_is_redirected_and_restored) {
    int saved = dup(STDOUT_FILENO);
    CHECK(dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO) == STDOUT_FILENO);
    puts("FAIL: this line is never seen");
    CHECK(dup2(saved, STDOUT_FILENO) == STDOUT_FILENO && close(saved) == 0);
}

CASE(dev_null_is_empty) {
    char byte;
    int file = open("/dev/null", O_RDWR);
    CHECK(write(file, "x", 1) == 1 && read(file, &byte, 1) == 0);
    CHECK(S_ISCHR(status_of("/dev/null").st_mode));
}

CASE(dev_zero_reads_and_maps_zeros) {
    int file = open("/dev/zero", O_RDONLY);
    char *p = map_filled(PAGE, 1);
    CHECK(read(file, p, PAGE) == PAGE && holds(p, PAGE, 0));
    p = mmap(NULL, PAGE, RW, MAP_PRIVATE, file, 0);
    CHECK(p != MAP_FAILED && holds(p, PAGE, 0) && try_write(p) == 0);
}

CASE(random_devices_differ) {
    char first[32] = "";
    char second[32] = "";
    CHECK(read(open("/dev/urandom", O_RDONLY), first, 32) == 32 && !holds(first, 32, 0));
    CHECK(read(open("/dev/random", O_RDONLY), second, 32) == 32 && memcmp(first, second, 32) != 0);
}
