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
