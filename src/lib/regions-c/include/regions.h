/* Memory that enclaves of Bellows share. Link with -lregions; docs/regions.md is the manual.
 *
 * Calls on one region take turns, so a thread that waits keeps others out of it. A call that fails
 * sets no result. A timeout is in milliseconds, and a negative one never ends. */
#ifndef REGIONS_H
#define REGIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REGION_PAGE_SIZE 4096

/* The bits of a maximum or a view. */
#define REGION_READ 1U
#define REGION_WRITE 2U
#define REGION_LOCK 4U

struct region_owner;
struct region;
/* One mapping of a region. No two get the same number. */
typedef uint64_t region_accessor_id;

enum region_status {
    REGION_OK = 0,
    REGION_INVALID = 1,        /* A null pointer, or an argument that is not allowed */
    REGION_NOT_IN_BELLOWS = 2, /* The program runs in no enclave */
    REGION_SYSTEM = 3,         /* The system refused a file, memory or a thread */
    REGION_NOT_FOUND = 4,      /* No region with a living owner has that path */
    REGION_EXISTS = 5,         /* One has, or some other file */
    REGION_WRONG_OWNER = 6,    /* Its owner is not the one that was named */
    REGION_NOT_SHARED = 7,     /* The owner has not shared it with this enclave */
    REGION_FULL = 8,           /* It has 31 other accessors */
    REGION_DENIED = 9,         /* The view or the maximum does not allow it */
    REGION_LOCKED = 10,        /* Another accessor has the lock */
    REGION_NOT_HOLDER = 11,    /* The call needs the lock */
    REGION_NO_ACCESSOR = 12,   /* No such accessor may have the lock */
    REGION_AMBIGUOUS = 13,     /* Several accessors have the name */
    REGION_OUT_OF_RANGE = 14,  /* The bytes go past the end */
    REGION_TIMED_OUT = 15,     /* Nothing came in time */
    REGION_TAMPERED = 16,      /* A page or a message was changed or replayed */
    REGION_DESTROYED = 17,     /* The owner has destroyed the region */
    REGION_OWNER_DIED = 18,    /* The owner's process has ended */
    REGION_HOLDER_DIED = 19,   /* An accessor has gone with the lock, and the region is lost */
    REGION_FORKED = 20,        /* It was made before a fork, and this is the child */
    REGION_INTERNAL = 21       /* A fault in the library. Stop using the region */
};

/* What local attestation shows of an enclave. */
struct region_identity {
    uint8_t measurement[32], signer[32];
    uint16_t product_id, version;
    bool is_debuggable;
};

/* Some enclaves of one signer. With zeros in the other fields, that is all of them. */
struct region_name {
    uint8_t signer[32], measurement[32];
    uint16_t product_id, least_version;
    bool has_measurement, has_product_id;
};

struct region_accessor {
    region_accessor_id id;
    struct region_identity identity;
    uint32_t maximum;
};

struct region_info {
    size_t size;
    struct region_accessor self;
    uint32_t view;
    uint64_t pages_opened, pages_sealed;
};

/* Why this thread's last failed call failed. The text lasts until its next failure. */
const char *region_last_error(void);
enum region_status region_own_identity(struct region_identity *identity);

/* Makes a region of zeros, as the file `path` on a hostfs mount. */
enum region_status region_create(const char *path, size_t size, struct region_owner **owner);
enum region_status region_share(struct region_owner *owner, const struct region_name *name,
                                uint32_t maximum);
/* Frees `owner`. Its mapping must still be unmapped. Null is ignored. */
void region_destroy(struct region_owner *owner);

/* The view starts as the maximum, without the lock. It waits for the region to be made and shared.
 */
enum region_status region_map(const char *path, const struct region_name *owner, int64_t timeout,
                              struct region **region);
enum region_status region_map_own(struct region_owner *owner, struct region **region);
/* Publishes the changes, frees the lock, and frees `region` even if it fails. */
enum region_status region_unmap(struct region *region);

/* Sets the view. It waits to gain the lock, and giving that up publishes the changes. */
enum region_status region_change(struct region *region, uint32_t view, int64_t timeout);
/* Publishes the changes and hands the lock on. */
enum region_status region_transfer(struct region *region, region_accessor_id to);
/* Waits to be handed the lock. */
enum region_status region_wait(struct region *region, int64_t timeout, region_accessor_id *from);
/* Waits for the one other accessor with this name that may have the lock. */
enum region_status region_find(struct region *region, const struct region_name *name,
                               int64_t timeout, region_accessor_id *id);
/* Lists every accessor, this one included. */
enum region_status region_accessors(struct region *region, struct region_accessor (*all)[32],
                                    size_t *count);

/* The buffers must not be the region's own bytes. */
enum region_status region_read(struct region *region, size_t offset, void *into, size_t length);
enum region_status region_write(struct region *region, size_t offset, const void *bytes,
                                size_t length);
/* The holder's bytes, where they lie. They may be used until the lock is given up. */
enum region_status region_bytes(struct region *region, size_t offset, size_t length,
                                const void **bytes);
/* The same, to change them. All their pages are sealed when the lock is given up. */
enum region_status region_bytes_mut(struct region *region, size_t offset, size_t length,
                                    void **bytes);

enum region_status region_get_info(struct region *region, struct region_info *info);

#ifdef __cplusplus
}
#endif

#endif
