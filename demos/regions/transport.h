// A way to hand a message round a ring of enclaves. Party 0 has it first.
#ifndef TRANSPORT_H
#define TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>

#define PAGE 4096

struct ring {
    int party, parties;
    size_t size;
    // A folder that all of them share, and the first of their ports.
    const char *folder;
    int port;
};

struct transport {
    const char *name;
    void (*open)(const struct ring *ring);
    // Part of the message, for the party that has it.
    void *(*view)(size_t offset, size_t length, bool will_write);
    // Without `is_needed`, only the turn has to go on.
    void (*pass)(bool is_needed);
    void (*take)(bool is_needed);
    void (*close)(void);
};

extern const struct transport by_region, by_tcp, by_memory;

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition))
_Noreturn void fail(const char *what);

#endif
