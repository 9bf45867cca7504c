// One party of one of Elasticlave's patterns. Party 0 prints the median time of a round.
// Usage: pipeline PATTERN TRANSPORT PARTY FOLDER PORT MILLISECONDS SIZE...
#include "transport.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_ROUNDS 2000
#define MIN_ROUNDS 5
#define WARM_ROUNDS 2
#define LAST (1UL << 63)

enum extent { NONE, ONE_PAGE, ALL };

// What each party touches. Party 0 writes, party 1 may edit, and the last to come checks.
static const struct pattern {
    const char *name;
    int parties;
    enum extent written, edited;
} patterns[] = {
    {"producer-consumer", 2, ALL, NONE},
    {"client-server", 2, ALL, ALL},
    {"proxy", 3, ONE_PAGE, ONE_PAGE},
    {"proxy-all", 3, ALL, ONE_PAGE},
};

static const struct pattern *pattern;
static const struct transport *transport;
static struct ring ring;

void fail(const char *what) {
    fprintf(stderr, "party %d: %s (%s)\n", ring.party, what, strerror(errno));
    exit(1);
}

static size_t words(enum extent extent) {
    return (extent == ALL ? ring.size : extent * PAGE) / sizeof(uint64_t);
}

static uint64_t *view(enum extent extent, bool will_write) {
    return transport->view(0, words(extent) * sizeof(uint64_t), will_write);
}

// Word i of a message is its round plus i.
static void produce(enum extent extent, uint64_t round) {
    uint64_t *message = view(extent, true);
    for (size_t i = 0, count = words(extent); i < count; i++) {
        message[i] = round + i;
    }
}

static uint64_t edit(void) {
    uint64_t *message = view(pattern->edited, true);
    for (size_t i = 0, count = words(pattern->edited); i < count; i++) {
        message[i] = ~message[i];
    }
    return ~message[0];
}

static uint64_t consume(void) {
    const uint64_t *message = view(pattern->written, false);
    size_t edited = words(pattern->edited);
    uint64_t round = edited > 0 ? ~message[0] : message[0];
    uint64_t wrong = 0;
    for (size_t i = 0; i < edited; i++) {
        wrong |= ~message[i] ^ (round + i);
    }
    for (size_t i = edited, count = words(pattern->written); i < count; i++) {
        wrong |= message[i] ^ (round + i);
    }
    REQUIRE(wrong == 0);
    return round;
}

static bool returns_message(void) {
    return pattern->edited == ALL;
}

static void follow(void) {
    bool is_last_party = ring.party == ring.parties - 1;
    for (uint64_t round = 0, expected = 0; !(round & LAST); expected++) {
        transport->take(true);
        round = ring.party == 1 && pattern->edited != NONE ? edit() : consume();
        REQUIRE((round & ~LAST) == expected);
        // What no round has touched must have come along too.
        if (round & LAST && ring.party == 2 && pattern->written == ONE_PAGE) {
            const uint64_t *message = view(ALL, false);
            for (size_t i = words(ONE_PAGE); i < words(ALL); i++) {
                REQUIRE(message[i] == i);
            }
        }
        transport->pass(!is_last_party || returns_message());
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static double time_round(uint64_t round) {
    double began = now();
    produce(round == 0 ? ALL : pattern->written, round);
    transport->pass(true);
    transport->take(returns_message());
    REQUIRE(!returns_message() || consume() == round);
    return now() - began;
}

static int compare(const void *first, const void *second) {
    double difference = *(const double *)first - *(const double *)second;
    return (difference > 0) - (difference < 0);
}

static void lead(double microseconds) {
    static double times[MAX_ROUNDS];
    uint64_t round = 0;
    size_t count = 0;
    while (round < WARM_ROUNDS) {
        time_round(round++);
    }
    for (double end = now() + microseconds;
         count < MIN_ROUNDS || (count < MAX_ROUNDS && now() < end);) {
        times[count++] = time_round(round++);
    }
    time_round(round | LAST);
    qsort(times, count, sizeof *times, compare);
    printf("{\"pattern\": \"%s\", \"transport\": \"%s\", \"bytes\": %zu, \"microseconds\": %.1f}\n",
           pattern->name, transport->name, ring.size, times[count / 2]);
}

int main(int count, char **arguments) {
    const struct transport *transports[] = {&by_region, &by_tcp, &by_memory};
    REQUIRE(count > 7);
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        pattern = strcmp(arguments[1], patterns[i].name) == 0 ? &patterns[i] : pattern;
    }
    for (size_t i = 0; i < 3; i++) {
        transport = strcmp(arguments[2], transports[i]->name) == 0 ? transports[i] : transport;
    }
    REQUIRE(pattern != NULL && transport != NULL);
    ring = (struct ring){.party = atoi(arguments[3]),
                         .parties = pattern->parties,
                         .folder = arguments[4],
                         .port = atoi(arguments[5])};
    for (int i = 7; i < count && ring.party < ring.parties; i++) {
        ring.size = atol(arguments[i]);
        transport->open(&ring);
        if (ring.party == 0) {
            lead(atof(arguments[6]) * 1e3);
        } else {
            follow();
        }
        transport->close();
    }
}
