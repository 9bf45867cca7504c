// Pseudo-terminals and job control.
#include "check.h"

#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>

static int master;
static int slave;

static void open_pair(void) {
    master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0);
    slave = open(ptsname(master), O_RDWR | O_NOCTTY);
    CHECK(isatty(slave) && strcmp(ttyname(slave), ptsname(master)) == 0);
}

static void expect(int file, const char *text) {
    char found[64] = "";
    for (long done = 0, count; done < (long)strlen(text); done += count) {
        count = read(file, found + done, strlen(text) - done);
        CHECK(count > 0);
    }
    CHECK(strcmp(found, text) == 0);
}

static void type(const char *text) {
    CHECK(write(master, text, strlen(text)) == (long)strlen(text));
}

CASE(lines_are_edited_and_echoed) {
    char byte;
    open_pair();
    type("ab\177c\r");
    expect(slave, "ac\n");
    expect(master, "ab\b \bc\r\n");
    type("\004");
    CHECK(read(slave, &byte, 1) == 0 && write(slave, "x\n", 2) == 2);
    expect(master, "x\r\n");
    CHECK(close(slave) == 0);
    FAILS(read(master, &byte, 1), EIO);
}

CASE(raw_bytes_pass_unchanged) {
    struct termios settings;
    open_pair();
    CHECK(tcgetattr(slave, &settings) == 0);
    cfmakeraw(&settings);
    CHECK(tcsetattr(slave, TCSANOW, &settings) == 0);
    type("\003\r\177");
    expect(slave, "\003\r\177");
}

static void read_a_line(void) {
    CHECK(setpgid(0, 0) == 0);
    expect(slave, "go\n");
    CHECK(kill(getppid(), SIGUSR1) == 0);
    pause();
}

static void expect_stop(pid_t job, int signal) {
    int status;
    CHECK(waitpid(job, &status, WUNTRACED) == job);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == signal);
}

static void be_a_shell(void) {
    const int keys[] = {SIGINT, SIGTSTP, SIGTTIN};
    for (size_t i = 0; i < COUNT(keys); i++) {
        CHECK(signal(keys[i], SIG_DFL) != SIG_ERR);
    }
    CHECK(setsid() == getpid());
    FAILS(open("/dev/tty", O_RDWR), ENXIO);
    CHECK(ioctl(slave, TIOCSCTTY, 0) == 0 && open("/dev/tty", O_RDWR) >= 0);
    CHECK(tcgetpgrp(slave) == getpid() && tcgetsid(slave) == getpid());
    block_signal(SIGWINCH);
    block_signal(SIGUSR1);
    CHECK(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = 80}) == 0);
    take_signal(SIGWINCH);

    pid_t job = start_child(read_a_line);
    expect_stop(job, SIGTTIN);
    CHECK(tcsetpgrp(slave, job) == 0 && kill(job, SIGCONT) == 0);
    type("go\n");
    take_signal(SIGUSR1);
    type("\032");
    expect_stop(job, SIGTSTP);
    CHECK(kill(job, SIGCONT) == 0);
    type("\003");
    CHECK(dies_of(job, SIGINT));
}

CASE(keys_reach_the_foreground_job) {
    open_pair();
    CHECK(succeeds(start_child(be_a_shell)));
}
