// A seeded Redis client for the YCSB mixes. Usage: ycsb PORT PASSWORD MIX RECORDS OPERATIONS
//
// It loads RECORDS hashes of ten 100-byte fields into the server on the loopback, runs the mix (a
// to f) and shuts the server down. The mix `refill` flushes and loads again, OPERATIONS times. One
// pipelined connection fixes the order, so the printed hash of all replies is the same in each run.
#include "common.h"

#include <arpa/inet.h>
#include <math.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <unistd.h>

#define FIELDS 10
#define FIELD_BYTES 100
#define PIPELINE 64
#define MAX_SCAN 100
#define THETA 0.99
#define CONNECT_MILLISECONDS 120000

// Percentages of the operations. The rest read, modify and write.
static const struct mix {
    const char *name;
    int read, update, insert, scan;
    enum { ZIPFIAN, LATEST } keys;
} mixes[] = {
    {"a", 50, 50, 0, 0, ZIPFIAN}, {"b", 95, 5, 0, 0, ZIPFIAN}, {"c", 100, 0, 0, 0, ZIPFIAN},
    {"d", 95, 0, 5, 0, LATEST},   {"e", 0, 0, 5, 95, ZIPFIAN}, {"f", 50, 0, 0, 0, ZIPFIAN},
};

static FILE *requests, *replies;
static long unanswered, records;
static uint64_t seed = 1, digest;
// The sum of 1 / rank^THETA over all records.
static double zeta;

static void connect_to(long port) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    for (int waited = 0;; waited++) {
        int server = socket(AF_INET, SOCK_STREAM, 0), on = 1;
        require(server >= 0, "socket");
        if (connect(server, (struct sockaddr *)&address, sizeof(address)) == 0) {
            require(setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0, "nodelay");
            requests = fdopen(server, "w");
            replies = fdopen(dup(server), "r");
            require(requests && replies, "fdopen");
            static char outgoing[1 << 16], incoming[1 << 16];
            setbuffer(requests, outgoing, sizeof(outgoing));
            setbuffer(replies, incoming, sizeof(incoming));
            return;
        }
        require(waited < CONNECT_MILLISECONDS, "connect");
        close(server);
        usleep(1000);
    }
}

// No value holds a line break, so a reply is a matter of counting lines.
static void receive(void) {
    for (long lines = 1; lines > 0; lines--) {
        char line[256] = {0};
        require(fgets(line, sizeof(line), replies) != NULL, "reading a reply");
        require(line[0] != '-', line);
        for (size_t offset = 0; offset < sizeof(line) && line[offset]; offset += sizeof(uint64_t)) {
            uint64_t word;
            memcpy(&word, line + offset, sizeof(word));
            digest = scramble(digest ^ word);
        }
        if (line[0] == '*') {
            lines += strtol(line + 1, NULL, 10);
        } else if (line[0] == '$' && line[1] != '-') {
            lines++;
        }
    }
}

static void drain(void) {
    require(fflush(requests) == 0, "sending");
    for (; unanswered > 0; unanswered--) {
        receive();
    }
}

// Queues a command, whose words are separated by blanks, as an array of bulk strings.
__attribute__((format(printf, 1, 2))) static void command(const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    // The analyser loses track of va_start in all but the first file of a run.
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized)
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    int words = 1;
    for (char *blank = strchr(text, ' '); blank; blank = strchr(blank + 1, ' ')) {
        words++;
    }
    fprintf(requests, "*%d\r\n", words);
    for (char *word = strtok(text, " "); word; word = strtok(NULL, " ")) {
        fprintf(requests, "$%zu\r\n%s\r\n", strlen(word), word);
    }
    if (++unanswered == PIPELINE) {
        drain();
    }
}

// Writes a blank, the field's name and a random value, and returns their length.
static int random_field(char *text, long field) {
    return sprintf(text, " f%ld %0*lx", field, FIELD_BYTES, next_random(&seed));
}

static void insert(void) {
    char fields[FIELDS * (FIELD_BYTES + 8)];
    for (long field = 0, length = 0; field < FIELDS; field++) {
        length += random_field(fields + length, field);
    }
    command("HSET user%ld%s", records, fields);
    command("ZADD index %ld user%ld", records, records);
    zeta += pow((double)++records, -THETA);
}

static void fetch(long key) {
    command("HMGET user%ld f0 f1 f2 f3 f4 f5 f6 f7 f8 f9", key);
}

static void update(long key) {
    char field[FIELD_BYTES + 8];
    random_field(field, random_below(&seed, FIELDS));
    command("HSET user%ld%s", key, field);
}

// A record's score is its number, so the fetches need not wait for the index's reply.
static void scan(long first) {
    long length = 1 + random_below(&seed, MAX_SCAN);
    command("ZRANGEBYSCORE index %ld +inf LIMIT 0 %ld", first, length);
    for (long key = first; key < first + length && key < records; key++) {
        fetch(key);
    }
}

// After Gray et al., "Quickly generating billion-record synthetic databases". Rank 0 is likeliest.
static long zipfian_rank(void) {
    double uniform = ldexp((double)(next_random(&seed) >> 11), -53), first_two = 1 + pow(2, -THETA);
    if (uniform * zeta < first_two) {
        return uniform * zeta >= 1;
    }
    double eta = (1 - pow(2 / (double)records, 1 - THETA)) / (1 - first_two / zeta);
    return (long)((double)records * pow(eta * (uniform - 1) + 1, 1 / (1 - THETA))) % records;
}

static void operate(const struct mix *mix, long loaded) {
    long rank = zipfian_rank(), choice = random_below(&seed, 100);
    long key = mix->keys == LATEST ? records - 1 - rank : (long)(scramble(rank) % loaded);
    if (choice < mix->read) {
        fetch(key);
    } else if (choice < mix->read + mix->update) {
        update(key);
    } else if (choice < mix->read + mix->update + mix->insert) {
        insert();
    } else if (choice < mix->read + mix->update + mix->insert + mix->scan) {
        scan(key);
    } else {
        fetch(key);
        update(key);
    }
}

static void load(long count) {
    for (records = 0, zeta = 0; records < count;) {
        insert();
    }
    fetch(count / 2);
    command("DBSIZE");
}

int main(int argc, char **argv) {
    const struct mix *mix = NULL;
    for (size_t i = 0; i < sizeof(mixes) / sizeof(mixes[0]) && argc == 6; i++) {
        mix = strcmp(argv[3], mixes[i].name) == 0 ? &mixes[i] : mix;
    }
    long loaded = argc == 6 ? number(argv[4]) : 0;
    if (loaded < 3 || (!mix && strcmp(argv[3], "refill") != 0)) {
        fputs("usage: ycsb PORT PASSWORD a|b|c|d|e|f|refill RECORDS(3 or more) OPERATIONS\n",
              stderr);
        return 2;
    }
    long operations = number(argv[5]);
    connect_to(number(argv[1]));
    // Any other server that has taken the port refuses this, and so keeps its data.
    command("AUTH %s", argv[2]);
    drain();
    load(loaded);
    for (long i = 0; i < operations; i++) {
        if (mix) {
            operate(mix, loaded);
        } else {
            command("FLUSHALL SYNC");
            command("MEMORY PURGE");
            load(loaded);
        }
    }
    drain();
    printf("%ld records; replies hash to %016lx\n", records, digest);
    command("SHUTDOWN NOSAVE");
    require(fflush(requests) == 0 && fgetc(replies) == EOF, "shutting down");
    return 0;
}
