// Hearing of files: signal-driven I/O, leases, inotify and exclusive waits.
#include "check.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

CASE(a_socket_signals_its_owner) {
    int ends[2];
    const int on = 1;
    block_signal(SIGIO);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(ioctl(ends[0], FIOASYNC, &on) == 0 && (fcntl(ends[0], F_GETFL) & O_ASYNC));
    CHECK(fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_GETOWN) == getpid());
    CHECK(write(ends[1], "x", 1) == 1 && take_signal(SIGIO).si_code == SI_KERNEL);
}

CASE(a_chosen_signal_names_the_descriptor) {
    int ends[2];
    block_signal(SIGRTMIN);
    CHECK(pipe(ends) == 0 && fcntl(ends[0], F_SETOWN, getpid()) == 0);
    CHECK(fcntl(ends[0], F_SETSIG, SIGRTMIN) == 0 && fcntl(ends[0], F_SETFL, O_ASYNC) == 0);
    CHECK(write(ends[1], "x", 1) == 1);
    siginfo_t info = take_signal(SIGRTMIN);
    CHECK(info.si_fd == ends[0] && info.si_code == POLL_IN && (info.si_band & POLLIN));
}

CASE(a_datagram_signals_a_program_that_polls_nothing) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int file = socket(AF_INET, SOCK_DGRAM, 0);
    block_signal(SIGUSR2);
    CHECK(bind(file, (void *)&address, length) == 0);
    CHECK(getsockname(file, (void *)&address, &length) == 0);
    CHECK(fcntl(file, F_SETOWN, getpid()) == 0 && fcntl(file, F_SETSIG, SIGUSR2) == 0);
    CHECK(fcntl(file, F_SETFL, O_ASYNC) == 0);
    CHECK(sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&address, length) == 1);
    CHECK(take_signal(SIGUSR2).si_fd == file && close(file) == 0);
}

static void open_leased(void) {
    CHECK(open("leased", O_WRONLY) >= 0);
}

CASE(a_writer_waits_for_a_lease_to_be_given_up) {
    put_text("leased", "text");
    int file = open("leased", O_RDONLY);
    block_signal(SIGIO);
    CHECK(fcntl(file, F_SETLEASE, F_RDLCK) == 0 && fcntl(file, F_GETLEASE) == F_RDLCK);
    pid_t child = start_child(open_leased);
    take_signal(SIGIO);
    FAILS(open("leased", O_WRONLY | O_NONBLOCK), EAGAIN);
    CHECK(fcntl(file, F_SETLEASE, F_UNLCK) == 0 && succeeds(child));
}

static uint32_t expect_event(int file, uint32_t mask, const char *name) {
    union {
        struct inotify_event event;
        char room[sizeof(struct inotify_event) + 16];
    } found = {.room = {0}};
    long length = (long)sizeof found.event + (*name ? 16 : 0);
    CHECK(read(file, &found, length) == length);
    CHECK(found.event.mask == mask && strcmp(found.event.name, name) == 0);
    return found.event.cookie;
}

CASE(a_folder_is_watched) {
    int file = inotify_init1(IN_NONBLOCK);
    CHECK(mkdir("watched", 0755) == 0);
    CHECK(inotify_add_watch(file, "watched", IN_ALL_EVENTS) == 1);
    int made = creat("watched/a", 0644);
    CHECK(write(made, "x", 1) == 1 && fchmod(made, 0600) == 0 && close(made) == 0);
    const uint32_t masks[] = {IN_CREATE, IN_OPEN, IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE};
    for (size_t i = 0; i < COUNT(masks); i++) {
        expect_event(file, masks[i], "a");
    }
    CHECK(rename("watched/a", "watched/b") == 0);
    uint32_t cookie = expect_event(file, IN_MOVED_FROM, "a");
    CHECK(cookie != 0 && expect_event(file, IN_MOVED_TO, "b") == cookie);
    CHECK(unlink("watched/b") == 0 && rmdir("watched") == 0);
    expect_event(file, IN_DELETE, "b");
    expect_event(file, IN_DELETE_SELF, "");
    expect_event(file, IN_IGNORED, "");
    char rest[64];
    FAILS(read(file, rest, sizeof rest), EAGAIN);
}

CASE(every_exclusive_set_hears_while_nobody_waits) {
    int ends[2];
    int sets[] = {epoll_create1(0), epoll_create1(0)};
    struct epoll_event event = {.events = EPOLLIN | EPOLLEXCLUSIVE};
    CHECK(pipe(ends) == 0);
    for (size_t i = 0; i < COUNT(sets); i++) {
        CHECK(epoll_ctl(sets[i], EPOLL_CTL_ADD, ends[0], &event) == 0);
    }
    FAILS(epoll_ctl(sets[0], EPOLL_CTL_MOD, ends[0], &event), EINVAL);
    CHECK(write(ends[1], "x", 1) == 1);
    CHECK(epoll_wait(sets[0], &event, 1, 0) == 1 && epoll_wait(sets[1], &event, 1, 0) == 1);
}
