// Quotes through Occlum's /dev/sgx and Gramine's /dev/attestation. Linux has neither.
#include "check.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#define FOLDER "/dev/attestation/"
#define ROOM 16384
#define BODY 48
#define REPORT_DATA 320

struct quote_request {
    const void *data;
    uint32_t *room;
    void *quote;
};

#define VERIFY_REPORT _IOW('s', 5, uint8_t[432])
#define HAS_DCAP _IOR('s', 6, int)
#define QUOTE_SIZE _IOR('s', 7, uint32_t)
#define MAKE_QUOTE _IOWR('s', 8, struct quote_request)

static const char data[64] = "vouched for";

static int ask(unsigned long request, void *argument) {
    return ioctl(open("/dev/sgx", O_RDONLY), request, argument);
}

// Reads in pieces, as a buffered reader may.
static long get(const char *path, void *into) {
    int file = open(path, O_RDONLY);
    long length = 0;
    for (long count = 1; count > 0; length += count) {
        count = read(file, (char *)into + length, 100);
        CHECK(count >= 0);
    }
    CHECK(close(file) == 0);
    return length;
}

static void set(const char *path, const void *bytes, long length) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    CHECK(write(file, bytes, length) == length && close(file) == 0);
}

CASE(occlums_requests_give_a_quote) {
    char quote[ROOM];
    int has_dcap = 0;
    uint32_t size = 0;
    CHECK(ask(HAS_DCAP, &has_dcap) == 0 && has_dcap == 1);
    CHECK(ask(QUOTE_SIZE, &size) == 0 && size > 1000 && size <= ROOM);
    uint32_t less = size - 1;
    FAILS(ask(MAKE_QUOTE, &(struct quote_request){data, &less, quote}), EINVAL);
    FAILS(ask(MAKE_QUOTE, &(struct quote_request){NULL, &size, quote}), EFAULT);
    CHECK(ask(MAKE_QUOTE, &(struct quote_request){data, &size, quote}) == 0);
    set("/host/occlum.quote", quote, size);
}

CASE(gramines_files_give_a_quote) {
    char bytes[ROOM];
    CHECK(get(FOLDER "attestation_type", bytes) == 4 && memcmp(bytes, "dcap", 4) == 0);
    set(FOLDER "user_report_data", data, sizeof data);
    set("/host/gramine.quote", bytes, get(FOLDER "quote", bytes));
    FAILS(open(FOLDER "quote", O_WRONLY), EACCES);
    FAILS(write(open(FOLDER "user_report_data", O_WRONLY), bytes, 65), EFBIG);
}

CASE(gramines_files_give_a_report_and_keys) {
    char bytes[ROOM];
    char other[ROOM];
    set(FOLDER "target_info", bytes, get(FOLDER "my_target_info", bytes));
    set(FOLDER "user_report_data", "short", 5);
    CHECK(get(FOLDER "report", bytes) == 432 && ask(VERIFY_REPORT, bytes) == 0);
    CHECK(memcmp(bytes + REPORT_DATA, "short", 5) == 0 && holds(bytes + REPORT_DATA + 5, 59, 0));
    CHECK(get(FOLDER "keys/_sgx_mrenclave", bytes) == 16);
    CHECK(get(FOLDER "keys/_sgx_mrsigner", other) == 16 && memcmp(bytes, other, 16) != 0);
}

CASE(each_process_has_its_own_report_data) {
    for (int child = 0; child < 4; child++) {
        if (fork() == 0) {
            char own[64] = {(char)child};
            char quote[ROOM];
            for (int round = 0; round < 3; round++) {
                own[1] = (char)round;
                set(FOLDER "user_report_data", own, sizeof own);
                sched_yield();
                CHECK(get(FOLDER "quote", quote) > 1000);
                CHECK(memcmp(quote + BODY + REPORT_DATA, own, sizeof own) == 0);
            }
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;) {
        CHECK(status == 0);
    }
}

CASE(no_program_can_speak_for_the_libos) {
    char quote[ROOM];
    const char reserved[64] = "Bellows key server request, v1";
    uint32_t room = ROOM;
    FAILS(ask(MAKE_QUOTE, &(struct quote_request){reserved, &room, quote}), EPERM);
    set(FOLDER "user_report_data", reserved, sizeof reserved);
    FAILS(open(FOLDER "quote", O_RDONLY), EPERM);
}
