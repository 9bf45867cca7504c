// Uses the C library's system calls as a real program does. With an argument it also checks that
// the common ones go through stubs.
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int counting, pipe_ends[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;
static sem_t started;
static volatile sig_atomic_t signalled;

static long redirected_calls(void) {
    long count = 0;
    if (counting) {
        __asm__ volatile("mov %%gs:8, %0" : "=r"(count) : : "memory");
    }
    return count;
}

#define REDIRECTED(call)                                                                           \
    do {                                                                                           \
        long before = redirected_calls();                                                          \
        long result = (call);                                                                      \
        if (counting && redirected_calls() == before)                                              \
            printf("not redirected: ");                                                            \
        printf("%s = %ld\n", #call, result);                                                       \
    } while (0)

static void common_calls(void) {
    char byte;
    struct timespec past = {1, 0};
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    REDIRECTED(write(pipe_ends[1], "x", 1));
    REDIRECTED(read(pipe_ends[0], &byte, 1));
    REDIRECTED(read(-1, &byte, 1) < 0 ? errno : 0);
    pthread_mutex_lock(&lock);
#ifdef __GLIBC__
    // musl sees without a futex call that the deadline has passed.
    REDIRECTED(pthread_cond_timedwait(&condition, &lock, &past));
#endif
    pthread_mutex_unlock(&lock);
}

static void *add(void *unused) {
    for (int i = 0; i < 20000; i++) {
        pthread_mutex_lock(&lock);
        total++;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *wait_for_byte(void *unused) {
    char byte = 0;
    sem_post(&started);
    long count = read(pipe_ends[0], &byte, 1);
    printf("restarted read: %ld %c\n", count, byte);
    return unused;
}

static void on_signal(int number) {
    signalled = number;
}

int main(int argc, char **argv) {
    (void)argv;
    counting = argc > 1;
    if (pipe(pipe_ends)) {
        return 1;
    }
    common_calls();

    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, add, NULL);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
    printf("total: %ld\n", total);
    // glibc takes other paths once a thread has run.
    common_calls();

    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sem_init(&started, 0, 0);
    pthread_create(&threads[0], NULL, wait_for_byte, NULL);
    sem_wait(&started);
    usleep(1000);
    pthread_kill(threads[0], SIGUSR1);
    while (!signalled) {
        usleep(100);
    }
    if (write(pipe_ends[1], "y", 1) != 1) {
        return 1;
    }
    pthread_join(threads[0], NULL);

    int status;
    if (fork() == 0) {
        _exit(7);
    }
    wait(&status);
    printf("child: %d\n", WEXITSTATUS(status));
    return 0;
}
