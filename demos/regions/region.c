// The message is a region, and handing it on is a transfer of the lock.
#include "transport.h"

#include <regions.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALL (REGION_READ | REGION_WRITE | REGION_LOCK)
#define TIMEOUT 120000

static struct region_owner *owner;
static struct region *region;
static region_accessor_id next;

static void check(enum region_status status) {
    if (status != REGION_OK) {
        fail(region_last_error());
    }
}

// The parties have one signer, and their numbers as product ids.
static struct region_name name_of(int party) {
    struct region_identity own;
    check(region_own_identity(&own));
    struct region_name name = {.has_product_id = true, .product_id = party};
    memcpy(name.signer, own.signer, sizeof name.signer);
    return name;
}

static void open_region(const struct ring *ring) {
    char path[256];
    snprintf(path, sizeof path, "%s/region-%zu", ring->folder, ring->size);
    struct region_name name = name_of(1);
    if (ring->party == 1) {
        check(region_create(path, ring->size, &owner));
        check(region_map_own(owner, &region));
        for (int party = 0; party < ring->parties; party += 2) {
            name = name_of(party);
            check(region_share(owner, &name, ALL));
        }
    } else {
        check(region_map(path, &name, TIMEOUT, &region));
    }
    name = name_of((ring->party + 1) % ring->parties);
    check(region_find(region, &name, TIMEOUT, &next));
    if (ring->party == 0) {
        check(region_change(region, ALL, TIMEOUT));
    }
}

static void *view(size_t offset, size_t length, bool will_write) {
    void *bytes = NULL;
    check(will_write ? region_bytes_mut(region, offset, length, &bytes)
                     : region_bytes(region, offset, length, (const void **)&bytes));
    return bytes;
}

static void pass(bool is_needed) {
    (void)is_needed;
    check(region_transfer(region, next));
}

static void take(bool is_needed) {
    (void)is_needed;
    region_accessor_id from;
    check(region_wait(region, TIMEOUT, &from));
}

static void close_region(void) {
    struct region_accessor all[32];
    size_t count = 2;
    // The owner goes last.
    while (owner != NULL && count > 1) {
        REQUIRE(region_wait(region, 5, &next) == REGION_TIMED_OUT);
        check(region_accessors(region, &all, &count));
    }
    check(region_unmap(region));
    region_destroy(owner);
}

const struct transport by_region = {"region", open_region, view, pass, take, close_region};
