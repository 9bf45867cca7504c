// What the tests of crashes, traces and gdb look at. It is compiled with -g -O0, and its first
// argument names what it does. The tests find lines by the words in their comments.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORKERS 3

static char *self;
static int *volatile nowhere;
static void (*volatile no_function)(void);
static char *secret;
static volatile int total;
static volatile int is_endless = 1;
static pthread_barrier_t barrier;

static inline __attribute__((always_inline)) void store(int value) {
    *nowhere = value; // faults
}

static void *crash(void *unused) {
    pthread_setname_np(pthread_self(), "crasher");
    store(42); // stores
    return unused;
}

static void segv(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, crash, NULL);
    pthread_join(thread, NULL);
}

static void aborts(void) {
    abort(); // aborts
}

static void null_call(void) {
    no_function(); // jumps
}

// NOLINTNEXTLINE(misc-no-recursion)
static void overflow(void) {
    volatile char room[1000] = {0};
    if (is_endless) {
        overflow();
    }
    total += room[0];
}

static void crash_in_handler(int number) {
    *nowhere = number; // handles
}

// The signal comes as the call returns, which it does into a stub.
static void handler(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = crash_in_handler, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    kill(getpid(), SIGUSR1); // signals
}

static void *idle(void *unused) {
    pthread_barrier_wait(&barrier);
    pause();
    return unused;
}

static void core(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    char *sparse = mmap(NULL, 1L << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    secret = sparse + (1L << 29);
    snprintf(secret, 32, "on the %s", "heap");
    pthread_barrier_init(&barrier, NULL, WORKERS + 1);
    for (int index = 0; index < WORKERS; index++) {
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL);
    }
    pthread_barrier_wait(&barrier);
    crash(NULL);
}

static int status_of(void (*run)(void)) {
    int status = 0;
    fflush(stdout);
    if (fork() == 0) {
        run();
        exit(0);
    }
    wait(&status);
    return status;
}

static void children(void) {
    printf("%#x ", status_of(aborts));
    printf("%#x\n", status_of(core));
}

static void many_children(void) {
    for (int index = 0; index < 12; index++) {
        status_of(aborts);
    }
}

static int add(int left, int right) {
    int result = left + right; // adds
    return result;
}

static void sum(void) {
    for (int index = 1; index <= 3; index++) {
        total = add(total, index);
    }
    total += getppid() < 0; // asks
    printf("total %d\n", total);
    exit(7);
}

static void *work(void *argument) {
    pthread_setname_np(pthread_self(), "worker");
    pthread_barrier_wait(&barrier);
    for (int round = 0; round < 5; round++) {
        __atomic_fetch_add(&total, add(0, 1), __ATOMIC_RELAXED);
    }
    return argument;
}

static void threads(void) {
    pthread_t all[WORKERS];
    pthread_barrier_init(&barrier, NULL, WORKERS);
    for (int index = 0; index < WORKERS; index++) {
        pthread_create(&all[index], NULL, work, NULL);
    }
    for (int index = 0; index < WORKERS; index++) {
        pthread_join(all[index], NULL);
    }
    printf("total %d\n", total);
}

static void in_child(void) {
    printf("child %d\n", add(10, 1));
}

static void forks(void) {
    int status = status_of(in_child);
    printf("parent %d after %#x\n", add(20, 2), status);
}

static void spawns(void) {
    pid_t child = 0;
    int status = 0;
    posix_spawn(&child, self, NULL, NULL, (char *[]){self, "sum", NULL}, environ);
    wait(&status);
    printf("parent %d after %#x\n", add(20, 2), status);
}

static void executes(void) {
    execl(self, self, "sum", NULL);
}

static void library(void) {
    double (*root)(double) = (double (*)(double))dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt");
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("root %g\n", root(27));
}

static void count_signal(int number) {
    total += number;
}

static void signals(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL);
    kill(getpid(), SIGUSR1);
    kill(getpid(), SIGUSR1);
    printf("total %d\n", total);
}

static void *spin(void *unused) {
    while (is_endless) {
    }
    return unused;
}

// One thread reads a line, one spins and one sleeps.
static void waits(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, spin, NULL);
    pthread_create(&thread, NULL, idle, NULL);
    pthread_barrier_wait(&barrier);
    puts("ready");
    fflush(stdout);
    char line[32] = "";
    long count = read(0, line, sizeof line - 1);
    printf("read %ld, total %d\n", count, add(total, 0));
}

static void calls(void) {
    int ends[2];
    char text[8];
    close(open("/no/such\n\"file\"", O_RDONLY | O_CLOEXEC));
    close(open("/tmp/made", O_WRONLY | O_CREAT | O_TRUNC, 0640));
    pipe2(ends, O_NONBLOCK);
    write(ends[1], "\033[2J", 4);
    read(ends[0], text, sizeof text);
    spawns();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        {"segv", segv},
        {"abort", aborts},
        {"null-call", null_call},
        {"overflow", overflow},
        {"handler", handler},
        {"core", core},
        {"children", children},
        {"many-children", many_children},
        {"sum", sum},
        {"threads", threads},
        {"fork", forks},
        {"spawn", spawns},
        {"exec", executes},
        {"library", library},
        {"signals", signals},
        {"wait", waits},
        {"calls", calls},
    };
    self = argv[0][0] == '/' ? argv[0] : "/bin/debuggee";
    for (size_t index = 0; argc > 1 && index < sizeof modes / sizeof *modes; index++) {
        if (strcmp(argv[1], modes[index].name) == 0) {
            modes[index].run();
            return 0;
        }
    }
    return 2;
}
