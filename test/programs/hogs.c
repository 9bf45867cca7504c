// Programs that take all the memory there is, and bystanders. They expect a commit_limit of 32MB.
#include "check.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define PIPE_SIZE (64 * 1024L)
#define FIRST_KEY 100

static char block[PIPE_SIZE];

static void *stay(void *unused) {
    for (;;) {
        pause();
    }
    return unused;
}

static void *end_at_once(void *unused) {
    return unused;
}

static void stay_full(void) {
    CHECK(write(1, "full\n", 5) == 5);
    stay(NULL);
}

static void allow_descriptors(void) {
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100000, 100000}) == 0);
}

static void expect_success(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void take_pages(void) {
    for (long length = MIB; length >= PAGE; length /= 4) {
        while (mmap(NULL, length, RW, ANON | MAP_POPULATE, -1, 0) != MAP_FAILED) {
        }
        CHECK(errno == ENOMEM);
    }
}

static void fill_file(int file) {
    while (write(file, block, sizeof block) > 0) {
    }
    CHECK(errno == ENOSPC);
}

// Each of these is the first to need memory in some round, since the hog is replaced.
static void touch_pages(void) {
    CHECK(munmap(map_filled(2 * MIB, 1), 2 * MIB) == 0);
}

static void populate_pages(void) {
    char *pages = mmap(NULL, 2 * MIB, RW, ANON | MAP_POPULATE, -1, 0);
    CHECK(pages != MAP_FAILED && munmap(pages, 2 * MIB) == 0);
}

// The pipe has given up its bytes by the time that the copy faults.
static void read_into_new_pages(void) {
    int ends[2];
    char *pages = mmap(NULL, 2 * MIB, RW, ANON | MAP_NORESERVE, -1, 0);
    CHECK(pages != MAP_FAILED && pipe(ends) == 0);
    memset(block, 7, sizeof block);
    for (long at = 0; at < 2 * MIB; at += PIPE_SIZE) {
        CHECK(write(ends[1], block, PIPE_SIZE) == PIPE_SIZE);
        CHECK(read(ends[0], pages + at, PIPE_SIZE) == PIPE_SIZE);
    }
    CHECK(holds(pages, 2 * MIB, 7) && munmap(pages, 2 * MIB) == 0);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void write_to_memory(void) {
    int file = open("/dev/shm/own", O_WRONLY | O_CREAT | O_EXCL, 0600);
    for (long at = 0; at < 2 * MIB; at += PAGE) {
        CHECK(write(file, block, PAGE) == PAGE);
    }
    CHECK(close(file) == 0 && unlink("/dev/shm/own") == 0);
}

static void start_threads(void) {
    pthread_t threads[6];
    for (size_t i = 0; i < COUNT(threads); i++) {
        CHECK(pthread_create(&threads[i], NULL, end_at_once, NULL) == 0);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
}

static void start_hog(void) {
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    expect_success(child);
}

static void (*const chores[])(void) = {
    touch_pages, populate_pages, read_into_new_pages, write_to_memory, start_threads, start_hog,
};

static void do_chores(size_t first) {
    for (size_t i = 0; i < COUNT(chores); i++) {
        chores[(first + i) % COUNT(chores)]();
    }
}

// It is larger than any one process of the hogs that fork.
CASE(stands_by) {
    char *own = map_filled(2 * MIB, 5);
    for (unsigned char round; read(0, &round, 1) == 1;) {
        do_chores(round);
        CHECK(holds(own, 2 * MIB, 5) && write(1, "done\n", 5) == 5);
    }
}

CASE(works) {
    do_chores(0);
}

CASE(takes_pages) {
    take_pages();
    stay_full();
}

CASE(takes_a_memfd) {
    fill_file(memfd_create("hog", 0));
    stay_full();
}

static bool fill_pipe(const int ends[2]) {
    return write(ends[1], block, PIPE_SIZE) == PIPE_SIZE;
}

CASE(takes_pipes) {
    allow_descriptors();
    for (int ends[2]; pipe(ends) == 0 && fill_pipe(ends);) {
    }
    CHECK(errno == ENOMEM);
    stay_full();
}

CASE(takes_pipes_that_its_children_fill) {
    allow_descriptors();
    for (int status = 0; status == 0;) {
        int ends[16][2];
        for (size_t i = 0; i < COUNT(ends); i++) {
            CHECK(pipe(ends[i]) == 0);
        }
        // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork)
        pid_t child = vfork();
        if (child == 0) {
            // NOLINTBEGIN(clang-analyzer-unix.Vfork): the child only makes system calls.
            for (size_t i = 0; i < COUNT(ends); i++) {
                if (!fill_pipe(ends[i])) {
                    _exit(1);
                }
            }
            // NOLINTEND(clang-analyzer-unix.Vfork)
            _exit(0);
        }
        if (child == -1 || wait(&status) == -1) {
            break;
        }
    }
    stay_full();
}

CASE(takes_sockets) {
    allow_descriptors();
    for (int ends[2]; socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && fill_pipe(ends);) {
    }
    CHECK(errno == ENOMEM);
    stay_full();
}

CASE(takes_descriptors) {
    allow_descriptors();
    for (int ends[2]; pipe(ends) == 0;) {
    }
    CHECK(errno == ENOMEM);
    stay_full();
}

// A fork copies the records of all its mappings in one call.
CASE(takes_mappings) {
    char *pages = map(4 * GIB, PROT_NONE);
    for (long at = 0; mprotect(pages + at, PAGE, PROT_READ) == 0; at += 2 * PAGE) {
        if (at % (64 * MIB) == 0 && fork() == 0) {
            _exit(0);
        }
    }
    CHECK(errno == ENOMEM);
    stay_full();
}

CASE(takes_threads) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 16 * PAGE);
    for (pthread_t thread; pthread_create(&thread, &small, stay, NULL) == 0;) {
    }
    stay_full();
}

// The parent of every other process ends, so the family is held together by nothing that lives.
CASE(takes_processes) {
    map_filled(MIB / 4, 1);
    for (int count = 0;; count++) {
        pid_t child = fork();
        if (child == -1) {
            stay_full();
        } else if (child > 0 && count % 2 == 1) {
            _exit(0);
        } else if (child > 0) {
            stay(NULL);
        }
    }
}

// No process may see another's pages, whichever swaps fail.
CASE(forks_in_a_crowd) {
    char *pages = map(MIB + PAGE, RW);
    for (int i = 0; i < 6; i++) {
        (void)!fork();
    }
    int mark = 1 + (getpid() % 255);
    for (long length = MIB / 4; length <= MIB; length += MIB / 4) {
        memset(pages, mark, length);
        usleep(1000);
        CHECK(holds(pages, length, mark) && holds(pages + length, MIB + PAGE - length, 0));
    }
    while (wait(NULL) > 0) {
    }
    _exit(0);
}

CASE(asks_for_more_than_there_is) {
    FAILS(mmap(NULL, GIB, RW, ANON, -1, 0), ENOMEM);
    FAILS(mmap(NULL, 30 * MIB, RW, ANON | MAP_POPULATE, -1, 0), ENOMEM);
}

CASE(holds_half) {
    map_filled(16 * MIB, 1);
    stay_full();
}

// The manager keeps a record of each stretch of addresses that was ever used.
CASE(wanders) {
    long length = 1L << 44;
    char *pages;
    while ((pages = mmap(NULL, length, RW, ANON | MAP_NORESERVE, -1, 0)) == MAP_FAILED) {
        length /= 2;
    }
    for (long at = 0; at < length; at += length / (1 << 14)) {
        pages[at] = 1;
        CHECK(munmap(pages + at, PAGE) == 0);
    }
}

CASE(leaves_a_file) {
    struct statvfs before, after;
    CHECK(statvfs("/dev/shm", &before) == 0);
    fill_file(open("/dev/shm/big", O_WRONLY | O_CREAT, 0600));
    CHECK(statvfs("/dev/shm", &after) == 0 && after.f_bfree == 0);
    CHECK(status_of("/dev/shm/big").st_blocks * 512 > (long)before.f_bfree * PAGE * 9 / 10);
}

CASE(removes_the_file) {
    CHECK(unlink("/dev/shm/big") == 0);
}

static const char *long_name(int number) {
    static char name[256];
    snprintf(name, sizeof name, "/dev/shm/%0200d", number);
    return name;
}

// What it frees is allocated between what it leaves.
CASE(leaves_names_among_pipes) {
    allow_descriptors();
    int ends[2];
    for (int number = 0; mkdir(long_name(number), 0700) == 0; number++) {
        if (pipe(ends) != 0 || !fill_pipe(ends)) {
            break;
        }
    }
    CHECK(errno == ENOMEM || errno == ENOSPC);
}

CASE(leaves_names) {
    for (int number = 0; mkdir(long_name(number), 0700) == 0; number++) {
    }
    CHECK(errno == ENOSPC);
}

CASE(removes_the_names) {
    for (int number = 0; rmdir(long_name(number)) == 0; number++) {
    }
    CHECK(lists("/dev/shm", ""));
}

CASE(leaves_segments) {
    for (int key = FIRST_KEY, id; (id = shmget(key, MIB, IPC_CREAT | 0600)) != -1; key++) {
        CHECK(shmdt(memset(shmat(id, NULL, 0), 1, MIB)) == 0);
    }
    CHECK(errno == ENOMEM);
}

CASE(removes_the_segments) {
    int key = FIRST_KEY;
    for (int id; (id = shmget(key, 0, 0)) != -1; key++) {
        CHECK(shmctl(id, IPC_RMID, NULL) == 0);
    }
    CHECK(key > FIRST_KEY + 8);
}

union carried {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static void send_file(int socket, int file) {
    union carried control = {.header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    struct iovec byte = {block, 1};
    struct msghdr message = {NULL, 0, &byte, 1, &control, sizeof control, 0};
    CHECK(sendmsg(socket, &message, 0) == 1 && close(file) == 0);
}

static int receive_file(int socket) {
    union carried control;
    struct iovec byte = {block, 1};
    struct msghdr message = {NULL, 0, &byte, 1, &control, sizeof control, 0};
    CHECK(recvmsg(socket, &message, MSG_DONTWAIT) == 1 && message.msg_controllen > 0);
    int file;
    memcpy(&file, CMSG_DATA(&control.header), sizeof file);
    return file;
}

// It returns a socket that has `file` and itself in its messages.
static int tie_up(int file) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    send_file(ends[0], file);
    send_file(ends[0], dup(ends[1]));
    return ends[1];
}

CASE(leaves_sockets_that_hold_each_other) {
    int file = memfd_create("hog", 0);
    tie_up(dup(file));
    fill_file(file);
}

// A child's end starts a search for sockets to close.
CASE(keeps_sockets_that_it_can_reach) {
    int file = memfd_create("kept", 0);
    CHECK(write(file, "text", 4) == 4);
    int outer = tie_up(tie_up(file));
    start_hog();
    CHECK(pread(receive_file(receive_file(outer)), block, 5, 0) == 4);
}

CASE(stays_alive) {
    touch_pages();
    start_threads();
    start_hog();
}

// The hog is its rival, so each of them needs a swap at the limit, and the hog holds a lock.
CASE(outlives_a_child_that_takes_all) {
    pthread_mutex_t *lock = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    char *own = map_filled(MIB, 5);
    for (size_t round = 0; round < COUNT(chores); round++) {
        int ends[2], status;
        CHECK(pthread_mutex_init(lock, &robust) == 0 && pipe(ends) == 0);
        pid_t hog = fork();
        if (hog == 0) {
            CHECK(pthread_mutex_lock(lock) == 0 && dup2(ends[1], 1) == 1);
            memset(own, 6, MIB);
            if (round % 2 == 0) {
                take_pages();
            } else {
                fill_file(memfd_create("hog", 0));
            }
            stay_full();
        }
        CHECK(close(ends[1]) == 0 && read(ends[0], block, 5) >= 0);
        do_chores(round);
        CHECK(waitpid(hog, &status, 0) == hog && status == SIGKILL && holds(own, MIB, 5));
        CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD && pthread_mutex_consistent(lock) == 0);
        CHECK(pthread_mutex_unlock(lock) == 0);
    }
}
