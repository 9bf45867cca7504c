// An owner or an accessor of the region /shared/region, which does what its input says.
// Each line of output is a status and a number.
#include "check.h"

#include <regions.h>

#define PATH "/shared/region"
#define ALL (REGION_READ | REGION_WRITE | REGION_LOCK)

static struct region_owner *owner;
static struct region *region;
static long result;

static struct region_name name_of(long product) {
    struct region_identity own;
    CHECK(region_own_identity(&own) == REGION_OK);
    struct region_name name = {.has_product_id = true, .product_id = product};
    memcpy(name.signer, own.signer, sizeof name.signer);
    return name;
}

static enum region_status touch_all(bool will_write, long byte) {
    struct region_info info;
    void *bytes = NULL;
    CHECK(region_get_info(region, &info) == REGION_OK);
    enum region_status status = will_write
                                    ? region_bytes_mut(region, 0, info.size, &bytes)
                                    : region_bytes(region, 0, info.size, (const void **)&bytes);
    if (status == REGION_OK && will_write) {
        memset(bytes, (int)byte, info.size);
    }
    result = status == REGION_OK && holds(bytes, (long)info.size, (int)byte);
    return status;
}

// Counts up in turns with another accessor.
static enum region_status rally(long rounds, region_accessor_id other) {
    for (long round = 0; round < rounds; round++) {
        region_accessor_id from;
        CHECK(region_wait(region, -1, &from) == REGION_OK && from == other);
        CHECK(region_read(region, 0, &result, sizeof result) == REGION_OK);
        result++;
        CHECK(region_write(region, 0, &result, sizeof result) == REGION_OK);
        CHECK(region_transfer(region, other) == REGION_OK);
    }
    return REGION_OK;
}

static enum region_status obey(const char *verb, long first, long second) {
    struct region_name name = name_of(first);
    struct region_info info;
#define ON(word, action)                                                                           \
    if (strcmp(verb, word) == 0) {                                                                 \
        return action;                                                                             \
    }
    ON("create", region_create(PATH, first, &owner))
    ON("share", region_share(owner, &name, second))
    ON("own", region_map_own(owner, &region))
    ON("destroy", (region_destroy(owner), REGION_OK))
    ON("map", region_map(PATH, &name, second, &region))
    ON("unmap", region_unmap(region))
    ON("change", region_change(region, first, second))
    ON("find", region_find(region, &name, second, (region_accessor_id *)&result))
    ON("transfer", region_transfer(region, first))
    ON("wait", region_wait(region, first, (region_accessor_id *)&result))
    ON("read", region_read(region, first, &result, sizeof result))
    ON("write", region_write(region, first, &second, sizeof second))
    ON("fill", touch_all(true, first))
    ON("holds", touch_all(false, first))
    ON("rally", rally(first, second))
    ON("room", (result = syscall(SYS_host_area, AREA_ROOM), REGION_OK))
    CHECK(region_get_info(region, &info) == REGION_OK);
    ON("opened", (result = (long)info.pages_opened, REGION_OK))
    ON("sealed", (result = (long)info.pages_sealed, REGION_OK))
    fail(__FILE__, __LINE__, verb);
}

CASE(puppet) {
    char verb[16];
    long first;
    long second;
    while (scanf("%15s %ld %ld", verb, &first, &second) == 3) {
        result = 0;
        enum region_status status = obey(verb, first, second);
        printf("= %d %ld\n", status, result);
        fflush(stdout);
    }
}
