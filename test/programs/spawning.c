// Starting programs, waiting for them, and job control.
#include "concurrent.h"

ROLE(seven) {
    return 7;
}

ROLE(idle) {
    nap(100000);
    return 1;
}

ROLE(inherit) {
    CHECK(fcntl(50, F_GETFD) == 0 && fcntl(51, F_GETFD) == -1);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    CHECK(environ[0] != NULL && strcmp(environ[0], "ONLY=this") == 0 && environ[1] == NULL);
    return 0;
}

ROLE(produce) {
    return send_pattern(STDOUT_FILENO, 0, 3 * MIB) != 3 * MIB;
}

CASE(vfork_shares_memory_until_the_child_ends) {
    static volatile int shared;
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t child = vfork();
    if (child == 0) {
        shared = 1;
        execl(SELF, "child", "@seven", NULL);
        _exit(1);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    CHECK(shared == 1 && reap(child) == 7);
}

CASE(posix_spawn_redirects_megabytes) {
    struct ends ends = new_pipe(O_CLOEXEC);
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_adddup2(&actions, ends.out, STDOUT_FILENO) == 0);
    pid_t child = spawn(SELF, "@produce", &actions);
    CHECK(close(ends.out) == 0 && receive_pattern(ends.in) == 3 * MIB && reap(child) == 0);
}

CASE(a_failed_exec_leaves_the_caller_whole) {
    char *arguments[] = {"child", NULL};
    pid_t child;
    put_text("text", "no program\n");
    FAILS(execv("missing", arguments), ENOENT);
    FAILS(execv("text", arguments), EACCES);
    CHECK(chmod("text", 0755) == 0);
    FAILS(execv("text", arguments), ENOEXEC);
    FAILS(execv(".", arguments), EACCES);
    CHECK(posix_spawn(&child, "missing", NULL, NULL, arguments, environ) == ENOENT);
    FAILS(wait(NULL), ECHILD);
}

static void ignore(int number) {
    (void)number;
}

CASE(exec_keeps_and_resets_the_right_things) {
    pid_t child = CHILD({
        CHECK(dup2(STDERR_FILENO, 50) == 50 && dup3(STDERR_FILENO, 51, O_CLOEXEC) == 51);
        signal(SIGUSR1, ignore);
        signal(SIGUSR2, SIG_IGN);
        CHECK(execle(SELF, "child", "@inherit", NULL, (char *[]){"ONLY=this", NULL}) == 0);
    });
    CHECK(reap(child) == 0);
}

CASE(a_script_names_its_interpreter) {
    CHECK(symlink(SELF, "interpreter") == 0);
    put_text("script", "#!./interpreter @seven\n");
    CHECK(chmod("script", 0755) == 0 && reap(spawn("script", NULL, NULL)) == 7);
}

static void *replace(void *unused) {
    execl(SELF, "child", "@seven", NULL);
    return unused;
}

CASE(exec_from_a_second_thread_keeps_the_pid) {
    CHECK(reap(CHILD(start(replace, NULL); nap(100000))) == 7);
}

CASE(wait_can_look_without_blocking_or_reaping) {
    siginfo_t info;
    pid_t child = spawn(SELF, "@idle", NULL);
    CHECK(waitpid(child, NULL, WNOHANG) == 0 && kill(child, SIGTERM) == 0);
    CHECK(waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0);
    CHECK(info.si_pid == child && info.si_code == CLD_KILLED && info.si_status == SIGTERM);
    CHECK(kill(child, 0) == 0 && reap(child) == 128 + SIGTERM);
    FAILS(kill(child, 0), ESRCH);
}

CASE(sigchld_tells_of_an_exit) {
    siginfo_t info;
    sigset_t set = mask(SIG_BLOCK, SIGCHLD);
    pid_t child = spawn(SELF, "@seven", NULL);
    CHECK(sigwaitinfo(&set, &info) == SIGCHLD && info.si_pid == child);
    CHECK(info.si_code == CLD_EXITED && info.si_status == 7 && reap(child) == 7);
    mask(SIG_UNBLOCK, SIGCHLD);
}

CASE(ignoring_sigchld_leaves_no_zombie) {
    signal(SIGCHLD, SIG_IGN);
    spawn(SELF, "@seven", NULL);
    FAILS(wait(NULL), ECHILD);
    signal(SIGCHLD, SIG_DFL);
}

CASE(a_group_is_signalled_and_awaited) {
    pid_t leader = CHILD(pause());
    pid_t member = CHILD(pause());
    CHECK(getpgid(leader) == getpgrp());
    CHECK(setpgid(leader, 0) == 0 && setpgid(member, leader) == 0 && getpgid(member) == leader);
    CHECK(kill(-leader, SIGTERM) == 0);
    CHECK(waitpid(-leader, NULL, 0) + waitpid(-leader, NULL, 0) == leader + member);
    FAILS(kill(-leader, 0), ESRCH);
}

CASE(a_child_starts_a_session) {
    pid_t child = CHILD({
        CHECK(setsid() == getpid() && getsid(0) == getpid() && getpgrp() == getpid());
        FAILS(setsid(), EPERM);
        FAILS(open("/dev/tty", O_RDWR), ENXIO);
    });
    CHECK(reap(child) == 0);
}

CASE(a_running_child_stops_and_continues) {
    atomic_long *count = map_shared(PAGE, -1);
    pid_t child = CHILD(for (;;) { ++*count; });
    int status;
    CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    long stopped_at = *count;
    nap(20);
    CHECK(*count == stopped_at && kill(child, SIGCONT) == 0);
    CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    while (*count == stopped_at) {
        nap(1);
    }
    CHECK(kill(child, SIGSTOP) == 0 && kill(child, SIGKILL) == 0 && reap(child) == 128 + SIGKILL);
}

CASE(an_orphan_gets_a_new_parent) {
    struct ends ends = new_pipe(0);
    pid_t child = fork();
    if (child == 0) {
        pid_t parent = getpid();
        CHILD(while (getppid() == parent) { nap(1); } put(ends.out, 'o'));
        _exit(0);
    }
    CHECK(reap(child) == 0 && close(ends.out) == 0 && get(ends.in) == 'o' && get(ends.in) == -1);
}

static long signal_through(long file, int number) {
    return syscall(SYS_pidfd_send_signal, file, number, NULL, 0);
}

CASE(a_pidfd_or_a_directory_in_proc_takes_signals) {
    pid_t child = spawn(SELF, "@idle", NULL);
    int file = (int)syscall(SYS_pidfd_open, child, 0);
    CHECK(signal_through(file, 0) == 0 && ready(file, POLLIN, 0) == 0);
    CHECK(signal_through(file, SIGTERM) == 0 && ready(file, POLLIN, -1) == POLLIN);
    CHECK(signal_through(file, 0) == 0 && reap(child) == 128 + SIGTERM);
    FAILS(signal_through(file, 0), ESRCH);
    CHECK(signal_through(open("/proc/self", O_DIRECTORY), 0) == 0);
    FAILS(signal_through(open("/proc/self/task", O_DIRECTORY), 0), EBADF);
    FAILS(signal_through(new_pipe(0).in, 0), EBADF);
}
