// TCP and UDP on loopback, with ports that the kernel picks, and Unix sockets.
#include "concurrent.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

struct bound {
    int file;
    socklen_t length;
    union {
        struct sockaddr any;
        struct sockaddr_in inet;
        struct sockaddr_un local;
    };
};

// A socket on loopback, or else at `path`.
static struct bound bound(int type, const char *path) {
    struct bound it = {.inet = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}}};
    if (path != NULL) {
        it.local.sun_family = AF_UNIX;
        snprintf(it.local.sun_path, sizeof it.local.sun_path, "%s", path);
    }
    it.file = socket(it.any.sa_family, type, 0);
    it.length = sizeof it.local;
    CHECK(bind(it.file, &it.any, path == NULL ? sizeof it.inet : sizeof it.local) == 0);
    CHECK(getsockname(it.file, &it.any, &it.length) == 0);
    return it;
}

static struct ends connected(const char *path) {
    struct bound server = bound(SOCK_STREAM, path);
    int client = socket(server.any.sa_family, SOCK_STREAM, 0);
    CHECK(listen(server.file, 4) == 0 && connect(client, &server.any, server.length) == 0);
    int accepted = accept(server.file, NULL, NULL);
    CHECK(accepted >= 0 && close(server.file) == 0);
    return (struct ends){accepted, client};
}

static int option(int file, int level, int name) {
    int value;
    CHECK(getsockopt(file, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

static void *drain(void *file) {
    long total = receive_pattern(*(int *)file);
    CHECK(write(*(int *)file, &total, sizeof total) == sizeof total);
    return NULL;
}

// Fills the socket until it pushes back, and then sends megabytes more to a reader.
static void flood(struct ends ends) {
    CHECK(fcntl(ends.out, F_SETFL, O_NONBLOCK) == 0);
    long held = send_pattern(ends.out, 0, 256 * MIB);
    CHECK(held > 0 && held < 256 * MIB);
    pthread_t reader = start(drain, &ends.in);
    CHECK(ready(ends.out, POLLOUT, -1) == POLLOUT && fcntl(ends.out, F_SETFL, 0) == 0);
    long total = send_pattern(ends.out, held, held + 8 * MIB);
    long received;
    CHECK(shutdown(ends.out, SHUT_WR) == 0);
    CHECK(recv(ends.out, &received, sizeof received, MSG_WAITALL) == sizeof received);
    CHECK(received == total && total == held + 8 * MIB);
    join(reader);
}

CASE(tcp_carries_megabytes_with_back_pressure) {
    flood(connected(NULL));
}

CASE(a_unix_stream_carries_megabytes_with_back_pressure) {
    flood(connected("socket"));
}

CASE(tcp_has_names_options_and_flags) {
    struct ends ends = connected(NULL);
    struct bound own = {.length = sizeof own.local};
    struct bound peer = own;
    CHECK(getsockname(ends.out, &own.any, &own.length) == 0);
    CHECK(getpeername(ends.in, &peer.any, &peer.length) == 0 && peer.length == sizeof peer.inet);
    CHECK(memcmp(&own.inet, &peer.inet, sizeof own.inet) == 0);
    CHECK(setsockopt(ends.out, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    CHECK(option(ends.out, IPPROTO_TCP, TCP_NODELAY) == 1);
    CHECK(option(ends.in, SOL_SOCKET, SO_TYPE) == SOCK_STREAM);
    char byte;
    struct timeval brief = {0, 5000};
    FAILS(recv(ends.in, &byte, 1, MSG_DONTWAIT), EAGAIN);
    put(ends.out, 'x');
    CHECK(recv(ends.in, &byte, 1, MSG_PEEK) == 1 && byte == 'x' && get(ends.in) == 'x');
    CHECK(setsockopt(ends.in, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief) == 0);
    FAILS(read(ends.in, &byte, 1), EAGAIN);
    CHECK(close(ends.out) == 0 && ready(ends.in, POLLRDHUP, -1) == POLLRDHUP && get(ends.in) == -1);
    while (send(ends.in, "x", 1, MSG_NOSIGNAL) == 1) {
        nap(1);
    }
    CHECK(errno == EPIPE || errno == ECONNRESET);
}

CASE(a_port_that_is_bound_but_not_listening_refuses) {
    struct bound deaf = bound(SOCK_STREAM, NULL);
    FAILS(bind(socket(AF_INET, SOCK_STREAM, 0), &deaf.any, deaf.length), EADDRINUSE);
    FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), &deaf.any, deaf.length), ECONNREFUSED);
    int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(connect(client, &deaf.any, deaf.length), EINPROGRESS);
    CHECK((ready(client, POLLOUT, -1) & POLLERR) != 0);
    CHECK(option(client, SOL_SOCKET, SO_ERROR) == ECONNREFUSED);
}

#define CLIENTS 8

static void *ask(void *address) {
    const struct bound *server = address;
    int file = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(file, &server->any, server->length) == 0);
    for (char i = 0; i < 100; i++) {
        put(file, i);
        CHECK(get(file) == i + 1);
    }
    CHECK(close(file) == 0);
    return NULL;
}

CASE(an_edge_triggered_server_answers_every_client) {
    struct bound server = bound(SOCK_STREAM | SOCK_NONBLOCK, NULL);
    struct epoll_event event = {EPOLLIN | EPOLLET, {.fd = server.file}};
    int set = epoll_create1(0);
    CHECK(listen(server.file, CLIENTS) == 0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, server.file, &event) == 0);
    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = start(ask, &server);
    }
    for (int left = CLIENTS; left > 0;) {
        CHECK(epoll_wait(set, &event, 1, -1) == 1);
        int file = event.data.fd;
        if (file == server.file) {
            while ((event.data.fd = accept4(file, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
                event.events = EPOLLIN | EPOLLET;
                CHECK(epoll_ctl(set, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
            }
            continue;
        }
        char byte;
        long count;
        while ((count = read(file, &byte, 1)) == 1) {
            put(file, ++byte);
        }
        CHECK(count == 0 ? close(file) == 0 : errno == EAGAIN);
        left -= count == 0;
    }
    for (int i = 0; i < CLIENTS; i++) {
        join(clients[i]);
    }
}

CASE(a_child_inherits_a_connection) {
    struct ends ends = connected(NULL);
    pid_t child = CHILD(send_pattern(ends.out, 0, MIB));
    CHECK(close(ends.out) == 0 && receive_pattern(ends.in) == MIB && reap(child) == 0);
}

static void exchange_datagrams(struct bound from, struct bound to) {
    const long lengths[] = {30000, 0, 10, 1};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        CHECK(sendto(from.file, pattern_at(0), lengths[i], 0, &to.any, to.length) == lengths[i]);
    }
    char bytes[PIECE];
    struct bound sender = {.length = sizeof sender.local};
    CHECK(recvfrom(to.file, bytes, PIECE, 0, &sender.any, &sender.length) == 30000);
    CHECK(memcmp(bytes, pattern_at(0), 30000) == 0 && sender.length == from.length);
    CHECK(memcmp(&sender.any, &from.any, from.length) == 0 && get(to.file) == -1);
    CHECK(recv(to.file, bytes, 4, MSG_TRUNC) == 10 && recv(to.file, bytes, PIECE, 0) == 1);
    CHECK(connect(to.file, &from.any, from.length) == 0);
    put(to.file, 'x');
    CHECK(get(from.file) == 'x');
}

CASE(udp_keeps_boundaries_and_senders) {
    exchange_datagrams(bound(SOCK_DGRAM, NULL), bound(SOCK_DGRAM, NULL));
}

CASE(unix_datagrams_keep_boundaries_and_senders) {
    exchange_datagrams(bound(SOCK_DGRAM, "from"), bound(SOCK_DGRAM, "to"));
}

CASE(a_unix_name_outlives_its_socket) {
    struct bound server = bound(SOCK_STREAM, "socket");
    int other = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(close(server.file) == 0 && S_ISSOCK(status_of("socket").st_mode));
    FAILS(open("socket", O_RDONLY), ENXIO);
    FAILS(bind(other, &server.any, server.length), EADDRINUSE);
    FAILS(connect(other, &server.any, server.length), ECONNREFUSED);
    CHECK(unlink("socket") == 0);
    FAILS(connect(other, &server.any, server.length), ENOENT);
}

CASE(a_socket_pair_passes_a_descriptor) {
    int pair[2];
    struct ends ends = new_pipe(0);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
    struct iovec data = {(char[]){'x'}, 1};
    struct msghdr message = {NULL, 0, &data, 1, control, sizeof control, 0};
    struct cmsghdr *header = (struct cmsghdr *)control;
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &ends.out, sizeof(int));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && sendmsg(pair[0], &message, 0) == 1);
    CHECK(close(ends.out) == 0 && ready(ends.in, POLLIN, 0) == 0);
    memset(control, 0, sizeof control);
    CHECK(recvmsg(pair[1], &message, 0) == 1 && header->cmsg_type == SCM_RIGHTS);
    memcpy(&ends.out, CMSG_DATA(header), sizeof(int));
    put(ends.out, 'y');
    CHECK(close(ends.out) == 0 && get(ends.in) == 'y' && get(ends.in) == -1);
}

CASE(each_waiting_client_gets_its_answer_and_then_the_end) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in own = {0};
    socklen_t length = sizeof address;
    int clients[4];
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, 8) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &length) == 0);
    for (size_t i = 0; i < COUNT(clients); i++) {
        clients[i] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connect(clients[i], (struct sockaddr *)&address, length) == 0);
    }
    for (size_t i = 0; i < COUNT(clients); i++) {
        int served = accept(listener, NULL, NULL);
        CHECK(getsockname(served, (struct sockaddr *)&own, &length) == 0);
        CHECK(own.sin_port == address.sin_port && own.sin_addr.s_addr == address.sin_addr.s_addr);
        put(served, 'a');
        put(served, 'b');
        CHECK(close(served) == 0);
    }
    for (size_t i = 0; i < COUNT(clients); i++) {
        CHECK(get(clients[i]) == 'a');
        CHECK(get(clients[i]) == 'b');
        CHECK(get(clients[i]) == -1);
    }
}
