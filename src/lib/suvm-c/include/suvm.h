/* Paging that a program in Bellows does for itself. Link with -lsuvm; docs/suvm.md is the manual.
 *
 * Threads may share a store, and an access is atomic within each page. A call that fails sets no
 * result, though one that spans pages has done the pages before the failure. */
#ifndef SUVM_H
#define SUVM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SUVM_PAGE_SIZE 4096

struct suvm;
struct suvm_guard;
/* An offset into the store, to which bytes may be added. Zero is a valid address. */
typedef uint64_t suvm_addr;

enum suvm_status {
    SUVM_OK = 0,
    SUVM_INVALID = 1,        /* A null pointer, or an option or size that is not allowed */
    SUVM_NOT_IN_BELLOWS = 2, /* SUVM_STORE_HOST outside an enclave */
    SUVM_SYSTEM = 3,         /* The system refused memory, randomness or a thread */
    SUVM_FULL = 4,           /* The store has no room */
    SUVM_OUT_OF_RANGE = 5,   /* The bytes go past the end of the store */
    SUVM_NOT_ALLOCATED = 6,  /* Not the start of a live allocation */
    SUVM_TAMPERED = 7,       /* The host changed or replayed a page */
    SUVM_ALL_PINNED = 8,     /* Guards hold the whole cache */
    SUVM_BUSY = 9,           /* A guard excludes the access, and this thread holds one too */
    SUVM_FORKED = 10,        /* The store was made before a fork, and this is the child */
    SUVM_INTERNAL = 11       /* A fault in the library. Stop using the store */
};

enum suvm_policy {
    SUVM_POLICY_BOTH = 0,
    SUVM_POLICY_CLOCK = 1,
    SUVM_POLICY_PINNING = 2,
    SUVM_POLICY_PREFETCH = 3
};

enum suvm_store {
    SUVM_STORE_HOST = 0,
    SUVM_STORE_PROCESS = 1 /* The process's own memory, for tests */
};

/* The two sizes are required. For the rest, zero is the default. */
struct suvm_options {
    size_t capacity;
    size_t cache_size;
    size_t sub_page_size; /* The unit of sealing: a power of two from 256 to 4096, the default */
    enum suvm_policy policy;
    enum suvm_store store;
};

/* Counts since the start. An access counts once for each page that it touches. */
struct suvm_stats {
    uint64_t hits, misses;
    uint64_t fetched, prefetched, written_back;
    uint64_t direct_reads;
    size_t cache_bytes;
};

/* Why this thread's last failed call failed. The text lasts until its next failure. */
const char *suvm_last_error(void);

enum suvm_status suvm_new(const struct suvm_options *options, struct suvm **memory);
/* No guard may be left, and no other thread may be using it. Null is ignored. */
void suvm_delete(struct suvm *memory);

/* The bytes hold zeros, or what was last written there. */
enum suvm_status suvm_allocate(struct suvm *memory, size_t length, suvm_addr *at);
enum suvm_status suvm_free(struct suvm *memory, suvm_addr at);

enum suvm_status suvm_read(struct suvm *memory, suvm_addr at, void *into, size_t length);
/* Reads without bringing pages into the cache. */
enum suvm_status suvm_read_direct(struct suvm *memory, suvm_addr at, void *into, size_t length);
enum suvm_status suvm_write(struct suvm *memory, suvm_addr at, const void *bytes, size_t length);
/* The ranges may overlap. */
enum suvm_status suvm_copy(struct suvm *memory, suvm_addr to, suvm_addr from, size_t length);
enum suvm_status suvm_fill(struct suvm *memory, suvm_addr at, uint8_t byte, size_t length);
/* Sets `order` to -1, 0 or 1, as the stored bytes are below, equal to or above `bytes`. */
enum suvm_status suvm_compare(struct suvm *memory, suvm_addr at, const void *bytes, size_t length,
                              int *order);

/* Pins a page, and gives its bytes from `at` to its end. They are valid until the same thread
 * unpins. Writers of the page wait until then, and after suvm_pin_mut its readers do too. */
enum suvm_status suvm_pin(struct suvm *memory, suvm_addr at, struct suvm_guard **guard,
                          const void **bytes, size_t *length);
enum suvm_status suvm_pin_mut(struct suvm *memory, suvm_addr at, struct suvm_guard **guard,
                              void **bytes, size_t *length);
/* Null is ignored. */
void suvm_unpin(struct suvm_guard *guard);

/* Sets the size of the cache, as far as commit_limit allows. Guards stay valid. */
enum suvm_status suvm_resize_cache(struct suvm *memory, size_t bytes);
/* Fits the cache to the room under commit_limit now, as the library's thread does regularly. */
enum suvm_status suvm_follow_limit(struct suvm *memory);
enum suvm_status suvm_get_stats(struct suvm *memory, struct suvm_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
