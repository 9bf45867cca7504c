// Pipes, event files, and the calls that wait for them.
#include "concurrent.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

static void *put_later(void *file) {
    nap(10);
    put(*(int *)file, 'x');
    return NULL;
}

static void watch(int set, int operation, int file, uint32_t events) {
    CHECK(epoll_ctl(set, operation, file, &(struct epoll_event){events, {.fd = file}}) == 0);
}

// The one file that is ready, or -1.
static int next(int set, int milliseconds) {
    struct epoll_event events[2];
    int count = epoll_wait(set, events, 2, milliseconds);
    CHECK(count == 0 || count == 1);
    return count == 1 ? events[0].data.fd : -1;
}

CASE(a_pipe_fills_drains_and_hangs_up) {
    struct ends ends = new_pipe(O_NONBLOCK);
    int count;
    FAILS(read(ends.in, &count, 1), EAGAIN);
    FAILS(lseek(ends.in, 0, SEEK_SET), ESPIPE);
    long held = send_pattern(ends.out, 0, GIB);
    CHECK(held == fcntl(ends.in, F_GETPIPE_SZ) && ready(ends.out, POLLOUT, 0) == 0);
    CHECK(ioctl(ends.in, FIONREAD, &count) == 0 && count == held);
    CHECK(close(ends.out) == 0 && ready(ends.in, POLLIN, 0) == (POLLIN | POLLHUP));
    CHECK(receive_pattern(ends.in) == held && ready(ends.in, POLLIN, 0) == POLLHUP);
}

CASE(a_pipe_without_a_reader_raises_sigpipe) {
    struct ends ends = new_pipe(0);
    CHECK(close(ends.in) == 0 && ready(ends.out, 0, 0) == POLLERR);
    CHECK(reap(CHILD(signal(SIGPIPE, SIG_DFL); put(ends.out, 'x'))) == 128 + SIGPIPE);
    signal(SIGPIPE, SIG_IGN);
    FAILS(write(ends.out, "x", 1), EPIPE);
}

static void *write_pages(void *file) {
    char page[PAGE];
    memset(page, gettid(), PAGE);
    for (int i = 0; i < 100; i++) {
        CHECK(write(*(int *)file, page, PAGE) == PAGE);
    }
    return NULL;
}

CASE(small_writes_are_not_interleaved) {
    struct ends ends = new_pipe(0);
    pthread_t writers[] = {start(write_pages, &ends.out), start(write_pages, &ends.out)};
    char page[PAGE];
    for (int i = 0; i < 200; i++) {
        CHECK(read(ends.in, page, 100) == 100 && read(ends.in, page + 100, PAGE - 100) > 0);
        CHECK(holds(page, PAGE, page[0]));
    }
    join(writers[0]);
    join(writers[1]);
}

CASE(a_fifo_waits_for_its_other_end) {
    CHECK(mkfifo("fifo", 0600) == 0 && status_of("fifo").st_mode == (S_IFIFO | 0600));
    FAILS(mkfifo("fifo", 0600), EEXIST);
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    pid_t child = CHILD(send_pattern(open("fifo", O_WRONLY), 0, MIB));
    CHECK(receive_pattern(open("fifo", O_RDONLY)) == MIB && reap(child) == 0);
}

CASE(poll_and_select_wake_and_time_out) {
    struct ends ends = new_pipe(0);
    CHECK(ready(ends.in, POLLIN, 2) == 0 && ready(900, POLLIN, 0) == POLLNVAL);
    pthread_t writer = start(put_later, &ends.out);
    CHECK(ready(ends.in, POLLIN, -1) == POLLIN && get(ends.in) == 'x');
    join(writer);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends.in, &set);
    CHECK(select(ends.in + 1, &set, NULL, NULL, &(struct timeval){0, 1000}) == 0);
    CHECK(!FD_ISSET(ends.in, &set));
    FD_SET(ends.in, &set);
    writer = start(put_later, &ends.out);
    CHECK(select(ends.in + 1, &set, NULL, NULL, NULL) == 1 && FD_ISSET(ends.in, &set));
    join(writer);
}

CASE(epoll_triggers_by_level_by_edge_and_once) {
    struct ends ends = new_pipe(0);
    int set = epoll_create1(0);
    watch(set, EPOLL_CTL_ADD, ends.in, EPOLLIN);
    CHECK(next(set, 1) == -1);
    pthread_t writer = start(put_later, &ends.out);
    CHECK(next(set, -1) == ends.in && next(set, 0) == ends.in);
    join(writer);
    watch(set, EPOLL_CTL_MOD, ends.in, EPOLLIN | EPOLLET);
    CHECK(next(set, 0) == ends.in && next(set, 0) == -1);
    put(ends.out, 'x');
    CHECK(next(set, 0) == ends.in);
    watch(set, EPOLL_CTL_MOD, ends.in, EPOLLIN | EPOLLONESHOT);
    CHECK(next(set, 0) == ends.in);
    put(ends.out, 'x');
    CHECK(next(set, 0) == -1);
}

CASE(epoll_nests_refuses_and_forgets_closed_files) {
    struct epoll_event event = {EPOLLIN, {0}};
    int outer = epoll_create1(0);
    int inner = epoll_create1(0);
    int counter = eventfd(1, 0);
    watch(outer, EPOLL_CTL_ADD, inner, EPOLLIN);
    watch(inner, EPOLL_CTL_ADD, counter, EPOLLIN);
    FAILS(epoll_ctl(inner, EPOLL_CTL_ADD, outer, &event), ELOOP);
    FAILS(epoll_ctl(inner, EPOLL_CTL_ADD, counter, &event), EEXIST);
    FAILS(epoll_ctl(outer, EPOLL_CTL_DEL, counter, &event), ENOENT);
    FAILS(epoll_ctl(outer, EPOLL_CTL_ADD, filled_file("file", 1, 0), &event), EPERM);
    int copy = dup(counter);
    CHECK(close(counter) == 0 && next(outer, 0) == inner && next(inner, 0) == counter);
    CHECK(close(copy) == 0 && next(outer, 0) == -1);
}

CASE(an_eventfd_counts) {
    eventfd_t value;
    int sum = eventfd(2, EFD_NONBLOCK);
    CHECK(eventfd_write(sum, 3) == 0 && eventfd_read(sum, &value) == 0 && value == 5);
    FAILS(eventfd_read(sum, &value), EAGAIN);
    FAILS(eventfd_write(sum, UINT64_MAX), EINVAL);
    CHECK(eventfd_write(sum, UINT64_MAX - 1) == 0);
    FAILS(eventfd_write(sum, 1), EAGAIN);
    int units = eventfd(0, EFD_SEMAPHORE);
    pid_t child = CHILD(nap(5); eventfd_write(units, 2));
    CHECK(eventfd_read(units, &value) == 0 && value == 1 && ready(units, POLLIN, 0) == POLLIN);
    CHECK(reap(child) == 0);
}

CASE(a_timerfd_counts_expirations) {
    uint64_t count;
    struct itimerspec old;
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{0, MS}, {0, MS}}, NULL) == 0);
    for (uint64_t total = 0; total < 5; total += count) {
        CHECK(read(timer, &count, 8) == 8 && count > 0);
    }
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){0}, &old) == 0);
    CHECK(old.it_interval.tv_nsec == MS && ready(timer, POLLIN, 3) == 0);
    struct itimerspec past = {.it_value = {0, 1}};
    CHECK(timerfd_settime(timer, TFD_TIMER_ABSTIME, &past, NULL) == 0);
    CHECK(ready(timer, POLLIN, -1) == POLLIN && read(timer, &count, 8) == 8 && count == 1);
}

CASE(a_signalfd_takes_blocked_signals) {
    struct signalfd_siginfo info;
    sigset_t set = mask(SIG_BLOCK, SIGUSR1);
    int file = signalfd(-1, &set, SFD_NONBLOCK);
    FAILS(read(file, &info, sizeof info), EAGAIN);
    pid_t child = CHILD(nap(5); kill(getppid(), SIGUSR1));
    CHECK(ready(file, POLLIN, -1) == POLLIN && read(file, &info, sizeof info) == sizeof info);
    CHECK(info.ssi_signo == SIGUSR1 && (pid_t)info.ssi_pid == child && reap(child) == 0);
    CHECK(ready(file, POLLIN, 0) == 0);
}
