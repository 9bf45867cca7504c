// Semaphores, message queues, the rarer futexes and the newer ways to make a process.
#include "check.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <linux/sched.h>
#include <mqueue.h>
#include <pthread.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/wait.h>

enum { ROUNDS = 300, WORKERS = 3 };
static int id;
static long *counter;

static void count_under_semaphore(void) {
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(semop(id, &(struct sembuf){0, -1, SEM_UNDO}, 1) == 0);
        long seen = *counter;
        sched_yield();
        *counter = seen + 1;
        CHECK(semop(id, &(struct sembuf){0, 1, SEM_UNDO}, 1) == 0);
    }
    // Its end gives this one back.
    CHECK(semop(id, &(struct sembuf){0, -1, SEM_UNDO}, 1) == 0);
}

CASE(a_semaphore_keeps_processes_apart) {
    pid_t children[WORKERS];
    counter = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    id = semget(IPC_PRIVATE, 2, 0600);
    CHECK(semctl(id, 0, SETVAL, 1) == 0);
    for (int i = 0; i < WORKERS; i++) {
        children[i] = start_child(count_under_semaphore);
    }
    for (int i = 0; i < WORKERS; i++) {
        CHECK(succeeds(children[i]));
    }
    CHECK(*counter == (long)WORKERS * ROUNDS && semctl(id, 0, GETVAL) == 1);
    struct sembuf both[] = {{0, -1, 0}, {1, -1, 0}};
    FAILS(semtimedop(id, both, 2, &(struct timespec){0, 1000}), EAGAIN);
    CHECK(semctl(id, 0, GETVAL) == 1 && semctl(id, 0, IPC_RMID) == 0);
    FAILS(semop(id, both, 1), EINVAL);
}

struct message {
    long type;
    char text[4];
};

static void send_three(void) {
    for (long type = 3; type > 0; type--) {
        CHECK(msgsnd(id, &(struct message){type, "abc"}, 4, 0) == 0);
    }
}

CASE(messages_are_taken_by_type) {
    struct message found;
    id = msgget(IPC_PRIVATE, 0600);
    pid_t child = start_child(send_three);
    CHECK(msgrcv(id, &found, 4, 1, 0) == 4 && strcmp(found.text, "abc") == 0);
    FAILS(msgrcv(id, &found, 2, 0, 0), E2BIG);
    CHECK(msgrcv(id, &found, 2, -9, MSG_NOERROR) == 2 && found.type == 2);
    FAILS(msgrcv(id, &found, 4, 2, IPC_NOWAIT), ENOMSG);
    CHECK(succeeds(child) && msgctl(id, IPC_RMID, NULL) == 0);
}

CASE(a_queue_gives_the_most_urgent_first) {
    char name[32];
    char found[8];
    unsigned priority;
    snprintf(name, sizeof name, "/bellows-%d", getpid());
    struct mq_attr shape = {.mq_maxmsg = 2, .mq_msgsize = sizeof found};
    mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL | O_NONBLOCK, 0600, &shape);
    block_signal(SIGUSR1);
    CHECK(queue >= 0 && mq_unlink(name) == 0);
    struct sigevent notice = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    CHECK(mq_notify(queue, &notice) == 0);
    CHECK(mq_send(queue, "low", 4, 1) == 0 && mq_send(queue, "high", 5, 5) == 0);
    FAILS(mq_send(queue, "", 0, 0), EAGAIN);
    CHECK(take_signal(SIGUSR1).si_code == SI_MESGQ);
    CHECK(mq_receive(queue, found, sizeof found, &priority) == 5 && priority == 5);
}

static pthread_mutex_t lock;
static long total;

static void *count_under_lock(void *unused) {
    for (int i = 0; i < ROUNDS && pthread_mutex_lock(&lock) == 0; i++) {
        long seen = total;
        sched_yield();
        total = seen + 1;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

CASE(a_lock_that_inherits_priority_keeps_threads_apart) {
    pthread_t threads[WORKERS];
    pthread_mutexattr_t kind;
    CHECK(pthread_mutexattr_init(&kind) == 0);
    CHECK(pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT) == 0);
    CHECK(pthread_mutex_init(&lock, &kind) == 0);
    for (int i = 0; i < WORKERS; i++) {
        CHECK(pthread_create(&threads[i], NULL, count_under_lock, NULL) == 0);
    }
    FAILS(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), EPERM);
    CHECK(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0);
    CHECK(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0);
    for (int i = 0; i < WORKERS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
    CHECK(total == (long)WORKERS * ROUNDS);
}

static void wake_the_second(void) {
    while (syscall(SYS_futex, &counter[1], FUTEX_WAKE, 1) == 0) {
        sched_yield();
    }
}

CASE(one_wait_covers_several_futexes) {
    counter = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct futex_waitv both[] = {{1, (uintptr_t)&counter[0], FUTEX_32, 0},
                                 {0, (uintptr_t)&counter[1], FUTEX_32, 0}};
    FAILS(syscall(SYS_futex_waitv, both, 2, 0, NULL, 0), EAGAIN);
    both[0].val = 0;
    pid_t child = start_child(wake_the_second);
    CHECK(syscall(SYS_futex_waitv, both, 2, 0, NULL, 0) == 1 && succeeds(child));
}

CASE(a_child_shares_descriptors_and_has_one_itself) {
    int process = -1;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_FILES, .pidfd = (uintptr_t)&process, .exit_signal = SIGCHLD};
    long child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0) {
        _exit(dup2(STDOUT_FILENO, 99));
    }
    siginfo_t info;
    CHECK(child > 0 && waitid(P_PIDFD, process, &info, WEXITED) == 0);
    CHECK(info.si_status == 99 && close(99) == 0);
}

static int locked;

static int lock_byte(int command, short type, long start, long length) {
    return fcntl(locked, command, &(struct flock){type, SEEK_SET, start, length, 0});
}

static void hold_two_and_want_one(void) {
    CHECK(lock_byte(F_SETLK, F_WRLCK, 1, 1) == 0 && kill(getppid(), SIGUSR1) == 0);
    CHECK(lock_byte(F_SETLKW, F_WRLCK, 2, 1) == 0 || errno == EDEADLK);
}

static void hold_the_first_for_a_while(void) {
    CHECK(lock_byte(F_SETLK, F_WRLCK, 0, 1) == 0 && kill(getppid(), SIGUSR1) == 0);
    usleep(100000);
}

CASE(a_deadlock_is_found_when_another_holder_leaves) {
    locked = creat("locked", 0644);
    block_signal(SIGUSR1);
    CHECK(lock_byte(F_SETLK, F_WRLCK, 2, 1) == 0);
    pid_t first = start_child(hold_the_first_for_a_while);
    take_signal(SIGUSR1);
    pid_t second = start_child(hold_two_and_want_one);
    take_signal(SIGUSR1);
    CHECK(lock_byte(F_SETLKW, F_WRLCK, 0, 2) == 0 || errno == EDEADLK);
    CHECK(close(locked) == 0 && succeeds(first) && succeeds(second));
}
