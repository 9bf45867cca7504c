// Checks libocclum-pal.so against the instance in ./app. It runs on the host.
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../src/pal/capi/include/occlum_pal_api.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

static volatile sig_atomic_t handled;
static sigjmp_buf recovery;

static _Noreturn void fail(int line, const char *what) {
    fprintf(stderr, "line %d: %s (errno %d)\n", line, what, errno);
    exit(1);
}

static void note(int number) {
    handled = number;
}

static void recover(int number) {
    siglongjmp(recovery, number);
}

static void handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler};
    CHECK(sigaction(number, &action, NULL) == 0);
}

// Returns the pid, or -1.
static int create(const char *path, const char *script, const occlum_stdio_fds_t *stdio) {
    const char *argv[] = {"sh", "-c", script, NULL};
    const char *env[] = {"EXAMPLE=given", "OTHER=hidden", NULL};
    int pid = 0;
    // By position, as a program that was compiled against Occlum's header fills it.
    struct occlum_pal_create_process_args args = {path, argv, env, stdio, &pid};
    return occlum_pal_create_process(&args) == 0 ? pid : -1;
}

// Returns the status, or -1.
static int exec(int pid) {
    int status = 0;
    struct occlum_pal_exec_args args = {pid, &status};
    return pal_exec(&args) == 0 ? status : -1;
}

static void *exec_in_place(void *number) {
    *(int *)number = exec(*(int *)number);
    return NULL;
}

static void check_streams_and_statuses(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    occlum_stdio_fds_t stdio = {0, ends[1], 2};
    int pid = create("/bin/sh", "printf %s \"$EXAMPLE,$OTHER\"; exit 200", &stdio);
    CHECK(pid > 0 && close(ends[1]) == 0);
    int status = exec(pid);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 200);
    char text[16] = "";
    CHECK(read(ends[0], text, sizeof text - 1) > 0 && strcmp(text, "given,") == 0);
    CHECK(read(ends[0], text, 1) == 0);
    FAILS(exec(pid), ESRCH);

    stdio.stdout_fd = 999;
    FAILS(create("/bin/sh", ":", &stdio), EBADF);
    FAILS(create("/bin/absent", ":", NULL), ENOENT);
    FAILS(pal_create_process(NULL), EINVAL);
}

static void check_kill(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    occlum_stdio_fds_t stdio = {0, ends[1], 2};
    int pid = create("/bin/sh", "echo; exec sleep 1000", &stdio);
    int status = pid;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, exec_in_place, &status) == 0);
    char byte = 0;
    CHECK(read(ends[0], &byte, 1) == 1);
    FAILS(occlum_pal_kill(pid, SIGSEGV), EPERM);
    FAILS(occlum_pal_kill(0, SIGTERM), EINVAL);
    CHECK(occlum_pal_kill(pid, SIGTERM) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    FAILS(occlum_pal_kill(pid, SIGTERM), ESRCH);

    pid = create("/bin/sh", "echo never", NULL);
    CHECK(pal_kill(-1, SIGKILL) == 0);
    status = exec(pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void check_own_signals(void) {
    handle(SIGUSR2, note);
    const int numbers[] = {SIGTERM, SIGPIPE, SIGUSR2};
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
        // While this thread blocks it, no thread of the library may take it.
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, numbers[index]);
        handled = 0;
        CHECK(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), numbers[index]) == 0);
        CHECK(exec(create("/bin/sh", ":", NULL)) == 0 && handled == 0);
        CHECK(pthread_sigmask(SIG_UNBLOCK, &set, NULL) == 0 && handled == numbers[index]);
    }
    if (sigsetjmp(recovery, 1) == 0) {
        __builtin_trap();
    }
}

// With small_disk.c preloaded, no write to the store's file works after the first change.
static void check_failed_commit(void) {
    occlum_pal_attr_t attr = OCCLUM_PAL_ATTR_INITVAL;
    attr.instance_dir = "app";
    CHECK(occlum_pal_init(&attr) == 0 && exec(create("/bin/sh", "echo a >/x", NULL)) == 0);
    CHECK(exec(create("/bin/sh", "echo 0 >/host/disk-size; echo b >>/x", NULL)) == 0);
    FAILS(occlum_pal_destroy(), EIO);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "failed-commit") == 0) {
        check_failed_commit();
        return 0;
    }
    CHECK(occlum_pal_get_version() == 2 && pal_get_version() == OCCLUM_PAL_VERSION);
    handle(SIGTERM, note);
    handle(SIGPIPE, note);
    handle(SIGILL, recover);
    FAILS(occlum_pal_destroy(), ENOENT);
    FAILS(pal_init(NULL), EINVAL);
    occlum_pal_attr_t attr = OCCLUM_PAL_ATTR_INITVAL;
    FAILS(occlum_pal_init(&attr), ENOENT);
    attr.instance_dir = "app";
    CHECK(occlum_pal_init(&attr) == 0);
    FAILS(occlum_pal_init(&attr), EEXIST);

    check_streams_and_statuses();
    check_kill();
    check_own_signals();

    // Destroying waits for a background child, but not for a process that was never started.
    CHECK(exec(create("/bin/sh", "(sleep 0.1; echo kept >/root/x) &", NULL)) == 0);
    CHECK(create("/bin/sh", "echo never", NULL) > 0);
    CHECK(pal_destroy() == 0);
    FAILS(create("/bin/sh", ":", NULL), ENOENT);
    FAILS(occlum_pal_init(&attr), EEXIST);
    CHECK(system("cd app && test $(\"$OCCLUM\" status) = built && "
                 "\"$OCCLUM\" run /bin/cat /root/x") == 0);
    puts("all hold");
    return 0;
}
