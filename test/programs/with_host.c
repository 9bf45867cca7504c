// Cases in which the harness plays a part. Each runs alone.
#include "concurrent.h"

#include <netinet/in.h>
#include <sys/socket.h>

CASE(sends_and_exits) {
    struct sockaddr_in address = {AF_INET, htons(given_number()), {htonl(INADDR_LOOPBACK)}, {0}};
    int file = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(file, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(send_pattern(file, 0, 4 * MIB) == 4 * MIB);
    put(file, '!');
    _exit(0);
}

// Notes its port in /host/port before it listens, and sends each client a line.
CASE(serves_until_killed) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t length = sizeof address;
    int file = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(file, (struct sockaddr *)&address, length) == 0);
    CHECK(getsockname(file, (struct sockaddr *)&address, &length) == 0);
    FILE *note = fopen("/host/port", "w");
    CHECK(note != NULL && fprintf(note, "%d", ntohs(address.sin_port)) > 0 && fclose(note) == 0);
    CHECK(listen(file, 1) == 0);
    for (;;) {
        int client = accept(file, NULL, NULL);
        put(client, '\n');
        CHECK(close(client) == 0);
    }
}

static volatile sig_atomic_t received;

static void note(int number) {
    received = number;
}

CASE(handles_two_signals) {
    signal(SIGINT, note);
    signal(SIGTERM, note);
    put_text("INT", "");
    while (received != SIGINT) {
    }
    sigset_t none;
    mask(SIG_BLOCK, SIGTERM);
    put_text("TERM", "");
    CHECK(sigemptyset(&none) == 0 && sigsuspend(&none) == -1 && received == SIGTERM);
}

CASE(prints_the_resolver_files) {
    const char *paths[] = {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        int file = open(paths[i], O_RDONLY);
        for (int byte; file >= 0 && (byte = get(file)) != -1;) {
            putchar(byte);
        }
    }
}
