// Occlum's /dev/sgx. Enclave only. The cases that print do so in hex, on their first line.
#include "check.h"

#include <sys/ioctl.h>

struct target {
    uint8_t bytes[512];
};

struct report {
    uint8_t identity[320], data[64], key_id[32], mac[16];
};

struct key_request {
    uint16_t name, policy, version, reserved;
    uint8_t cpu_version[16], attribute_mask[16], key_id[32];
    uint32_t misc_mask;
    uint16_t config_version;
    uint8_t rest[434];
};

struct make_report {
    const struct target *target;
    const uint8_t *data;
    struct report *report;
};

struct derive_key {
    const struct key_request *request;
    uint8_t *key;
};

#define HAS_EDMM _IOR('s', 0, int)
#define OWN_TARGET _IOR('s', 3, struct target)
#define MAKE_REPORT _IOWR('s', 4, struct make_report)
#define VERIFY_REPORT _IOW('s', 5, struct report)
#define HAS_DCAP _IOR('s', 6, int)
#define DERIVE_KEY _IOWR('s', 11, struct derive_key)

enum { PROVISION_KEY = 1, SEAL_KEY = 4 };
enum { BY_ENCLAVE = 1, BY_SIGNER = 2, BY_CONFIGURATION = 8, NO_SUCH_POLICY = 0x40 };
enum { ATTRIBUTES = 48, KSS = 0x80 };

static int ask(unsigned long request, void *argument) {
    static int device;
    device = device > 0 ? device : open("/dev/sgx", O_RDONLY);
    return ioctl(device, request, argument);
}

static void print(const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) {
        printf("%02x", ((const uint8_t *)bytes)[i]);
    }
    puts("");
}

static struct report report_for(const struct target *target, const uint8_t *data) {
    struct report report = {0};
    CHECK(ask(MAKE_REPORT, &(struct make_report){target, data, &report}) == 0);
    return report;
}

static int derive(const struct key_request *request, uint8_t *key) {
    return ask(DERIVE_KEY, &(struct derive_key){request, key});
}

CASE(print_report) {
    struct report report = report_for(NULL, NULL);
    CHECK(holds(report.data, sizeof report.data, 0));
    print(report.identity, sizeof report.identity);
}

CASE(print_edmm) {
    int answer = -1;
    CHECK(ask(HAS_EDMM, &answer) == 0);
    print(&answer, 1);
}

CASE(print_configured_key) {
    uint8_t key[16] = {0};
    struct key_request request = {.name = SEAL_KEY, .policy = BY_SIGNER | BY_CONFIGURATION};
    if (report_for(NULL, NULL).identity[ATTRIBUTES] & KSS) {
        CHECK(derive(&request, key) == 0);
    } else {
        FAILS(derive(&request, key), EINVAL);
    }
    print(key, sizeof key);
}

CASE(print_signers_key) {
    uint8_t key[16] = {0};
    CHECK(read(open("/dev/attestation/keys/_sgx_mrsigner", O_RDONLY), key, 16) == 16);
    print(key, sizeof key);
}

CASE(only_an_unchanged_report_for_this_enclave_verifies) {
    struct target target = {0};
    const uint8_t data[64] = "vouched for";
    CHECK(ask(OWN_TARGET, &target) == 0);
    struct report report = report_for(&target, data);
    CHECK(ask(VERIFY_REPORT, &report) == 0 && memcmp(report.data, data, sizeof data) == 0);
    for (size_t i = 0; i < sizeof report; i += 7) {
        struct report changed = report;
        ((uint8_t *)&changed)[i] ^= 1;
        FAILS(ask(VERIFY_REPORT, &changed), EINVAL);
    }
    target.bytes[0] ^= 1;
    report = report_for(&target, data);
    FAILS(ask(VERIFY_REPORT, &report), EINVAL);
}

CASE(a_key_follows_its_request) {
    uint8_t keys[4][16] = {0};
    struct key_request request = {.name = SEAL_KEY, .policy = BY_SIGNER};
    CHECK(derive(&request, keys[0]) == 0 && derive(&request, keys[1]) == 0);
    request.key_id[0] = 1;
    CHECK(derive(&request, keys[2]) == 0);
    request.policy = BY_ENCLAVE;
    CHECK(derive(&request, keys[3]) == 0 && memcmp(keys[0], keys[1], 16) == 0);
    CHECK(memcmp(keys[1], keys[2], 16) != 0 && memcmp(keys[2], keys[3], 16) != 0);
}

CASE(bad_requests_fail_and_the_enclave_lives) {
    uint8_t key[16];
    const struct key_request requests[] = {
        {.name = 99},
        {.name = PROVISION_KEY},
        {.name = SEAL_KEY, .policy = NO_SUCH_POLICY},
        {.name = SEAL_KEY, .version = UINT16_MAX},
        {.name = SEAL_KEY, .config_version = UINT16_MAX},
        {.name = SEAL_KEY, .reserved = 1},
        {.name = SEAL_KEY, .rest[433] = 1},
    };
    for (size_t i = 0; i < COUNT(requests); i++) {
        FAILS(derive(&requests[i], key), EINVAL);
    }
    FAILS(derive(NULL, key), EINVAL);
    FAILS(derive((void *)8, key), EFAULT);
    FAILS(ask(MAKE_REPORT, &(struct make_report){0}), EINVAL);
    FAILS(ask(OWN_TARGET, NULL), EFAULT);
    FAILS(ask(_IOR('s', 12, int), key), ENOTTY);
    FAILS(read(open("/dev/sgx", O_RDONLY), key, sizeof key), EPERM);
}

CASE(epid_and_verification_are_refused) {
    int answer = -1;
    FAILS(ask(_IOR('s', 1, int), &answer), ENOSYS);
    FAILS(ask(_IOR('s', 9, int), &answer), ENOSYS);
}

CASE(arandom_is_random) {
    char bytes[32];
    CHECK(read(open("/dev/arandom", O_RDONLY), bytes, 32) == 32 && !holds(bytes, 32, bytes[0]));
}
