// What the benchmark's programs share.
#ifndef COMMON_H
#define COMMON_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s failed (errno: %s)\n", what, strerror(errno));
        exit(1);
    }
}

static inline long number(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    require(end != text && !*end && value >= 0, "reading a whole number");
    return value;
}

// The finaliser of SplitMix64.
static inline uint64_t scramble(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

static inline uint64_t next_random(uint64_t *state) {
    return scramble(*state += 0x9e3779b97f4a7c15);
}

static inline long random_below(uint64_t *state, long limit) {
    require(limit > 0, "drawing from an empty range");
    return (long)(next_random(state) % (uint64_t)limit);
}

#endif
