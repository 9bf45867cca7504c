// The baselines: each party has a copy of the message, which crosses under AES-128-GCM.
// The key is a constant, since agreeing on one is no part of what is timed.
#include "transport.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// Messages go in records of this size, so that sender and receiver work at the same time.
#define RECORD ((size_t)128 << 10)
#define TAG 16
#define SPIN_NS 50000

enum { SYS_HOST_AREA = 400, UNMAP = 1, MAP_FILE = 3, WAIT = 6, WAKE = 7 };

static struct ring ring;
static unsigned char *message;
static EVP_CIPHER_CTX *sealer, *opener;
// Records so far.
static uint64_t sent, received;

static void open_channel(const struct ring *given) {
    static const unsigned char key[16] = "no secret at all";
    ring = *given;
    sent = received = 0;
    REQUIRE((message = calloc(1, ring.size)) != NULL);
    REQUIRE((sealer = EVP_CIPHER_CTX_new()) != NULL && (opener = EVP_CIPHER_CTX_new()) != NULL);
    REQUIRE(EVP_EncryptInit_ex(sealer, EVP_aes_128_gcm(), NULL, key, NULL));
    REQUIRE(EVP_DecryptInit_ex(opener, EVP_aes_128_gcm(), NULL, key, NULL));
}

static void close_channel(void) {
    EVP_CIPHER_CTX_free(sealer);
    EVP_CIPHER_CTX_free(opener);
    free(message);
}

static int previous(void) {
    return (ring.party + ring.parties - 1) % ring.parties;
}

static void *view(size_t offset, size_t length, bool will_write) {
    (void)length;
    (void)will_write;
    return message + offset;
}

static size_t record_length(size_t offset, bool is_needed) {
    return !is_needed ? 0 : ring.size - offset < RECORD ? ring.size - offset : RECORD;
}

static unsigned char record[RECORD + TAG];

static void seal(size_t offset, size_t length) {
    uint64_t nonce[2] = {sent++, ring.party};
    int count;
    REQUIRE(EVP_EncryptInit_ex(sealer, NULL, NULL, NULL, (unsigned char *)nonce));
    REQUIRE(EVP_EncryptUpdate(sealer, record, &count, message + offset, (int)length));
    REQUIRE(EVP_EncryptFinal_ex(sealer, record, &count));
    REQUIRE(EVP_CIPHER_CTX_ctrl(sealer, EVP_CTRL_GCM_GET_TAG, TAG, record + length));
}

static void unseal(size_t offset, size_t length) {
    uint64_t nonce[2] = {received++, previous()};
    int count;
    REQUIRE(EVP_DecryptInit_ex(opener, NULL, NULL, NULL, (unsigned char *)nonce));
    REQUIRE(EVP_DecryptUpdate(opener, message + offset, &count, record, (int)length));
    REQUIRE(EVP_CIPHER_CTX_ctrl(opener, EVP_CTRL_GCM_SET_TAG, TAG, record + length));
    REQUIRE(EVP_DecryptFinal_ex(opener, record, &count));
}

static int input = -1, output = -1;

static struct sockaddr_in address_of(int party) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(ring.port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + party)};
}

static void open_tcp(const struct ring *given) {
    open_channel(given);
    if (input >= 0) {
        return;
    }
    const int on = 1;
    struct sockaddr_in own = address_of(ring.party);
    struct sockaddr_in next = address_of((ring.party + 1) % ring.parties);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    REQUIRE(bind(listener, (struct sockaddr *)&own, sizeof own) == 0 && listen(listener, 1) == 0);
    for (int tries = 0;; tries++) {
        output = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(output, (struct sockaddr *)&next, sizeof next) == 0) {
            break;
        }
        REQUIRE(tries < 12000 && close(output) == 0 && usleep(10000) == 0);
    }
    REQUIRE(setsockopt(output, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    REQUIRE((input = accept(listener, NULL, NULL)) >= 0 && close(listener) == 0);
}

static void send_tcp(bool is_needed) {
    for (size_t offset = 0; offset < (is_needed ? ring.size : 1); offset += RECORD) {
        size_t length = record_length(offset, is_needed);
        seal(offset, length);
        REQUIRE(write(output, record, length + TAG) == (ssize_t)(length + TAG));
    }
}

static void receive_tcp(bool is_needed) {
    for (size_t offset = 0; offset < (is_needed ? ring.size : 1); offset += RECORD) {
        size_t length = record_length(offset, is_needed);
        REQUIRE(recv(input, record, length + TAG, MSG_WAITALL) == (ssize_t)(length + TAG));
        unseal(offset, length);
    }
}

const struct transport by_tcp = {"tcp", open_tcp, view, send_tcp, receive_tcp, close_channel};

// Host memory that holds one party's whole message.
struct box {
    atomic_ulong records, is_asleep;
    _Alignas(PAGE) unsigned char bytes[];
};

static struct box *inbox, *outbox;
static long processors;

static size_t box_length(void) {
    return 2 * PAGE + ring.size + ring.size / RECORD * TAG;
}

static struct box *map_box(int sender) {
    char path[256];
    snprintf(path, sizeof path, "%s/box-%zu-%d", ring.folder, ring.size, sender);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    REQUIRE(file >= 0 && ftruncate(file, (off_t)box_length()) == 0);
    long area = syscall(SYS_HOST_AREA, MAP_FILE, box_length(), file);
    REQUIRE(area != -1 && close(file) == 0);
    return (struct box *)area;
}

static void open_memory(const struct ring *given) {
    open_channel(given);
    processors = sysconf(_SC_NPROCESSORS_ONLN);
    inbox = map_box(previous());
    outbox = map_box(ring.party);
}

static void close_memory(void) {
    REQUIRE(syscall(SYS_HOST_AREA, UNMAP, inbox, box_length()) == 0);
    REQUIRE(syscall(SYS_HOST_AREA, UNMAP, outbox, box_length()) == 0);
    close_channel();
}

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

// The cipher works only on the enclave's copy of a record, since the host could change its own.
static void send_memory(bool is_needed) {
    for (size_t offset = 0; offset < (is_needed ? ring.size : 1); offset += RECORD) {
        size_t length = record_length(offset, is_needed);
        seal(offset, length);
        memcpy(outbox->bytes + offset + offset / RECORD * TAG, record, length + TAG);
        outbox->records = sent;
        if (outbox->is_asleep) {
            syscall(SYS_HOST_AREA, WAKE, &outbox->records);
        }
    }
}

static void receive_memory(bool is_needed) {
    for (size_t offset = 0; offset < (is_needed ? ring.size : 1); offset += RECORD) {
        size_t length = record_length(offset, is_needed);
        for (long began = nanoseconds(); inbox->records == received;) {
            // With three parties on two processors, spinning keeps the sender from running.
            if (ring.parties > processors || nanoseconds() - began > SPIN_NS) {
                inbox->is_asleep = true;
                syscall(SYS_HOST_AREA, WAIT, &inbox->records, received, -1L);
                inbox->is_asleep = false;
            }
        }
        memcpy(record, inbox->bytes + offset + offset / RECORD * TAG, length + TAG);
        unseal(offset, length);
    }
}

const struct transport by_memory = {"memory",    open_memory,    view,
                                    send_memory, receive_memory, close_memory};
