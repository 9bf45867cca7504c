// Threads, futexes, and the locks that are built on them.
#include "concurrent.h"

#include <linux/futex.h>
#include <semaphore.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static long total;
static __thread long own = 7;
static atomic_int words[2];

static long futex(void *word, int operation, long value, long second, void *other, long third) {
    return syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, second, other, third);
}

static void *meet(void *id) {
    CHECK(own == 7);
    own = *(pid_t *)id = gettid();
    pthread_barrier_wait(&barrier);
    CHECK(own == gettid() && getpid() == first_thread);
    return id;
}

CASE(many_threads_have_their_own_ids_and_storage) {
    pthread_t threads[48];
    pid_t ids[COUNT(threads)];
    CHECK(pthread_barrier_init(&barrier, NULL, COUNT(threads)) == 0);
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start(meet, &ids[i]);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        CHECK(join(threads[i]) == &ids[i] && ids[i] != gettid());
        CHECK(i == 0 || ids[i] != ids[i - 1]);
    }
    CHECK(own == 7);
}

static void *add(void *unused) {
    for (int i = 0; i < 20000; i++) {
        CHECK(pthread_mutex_lock(&lock) == 0);
        total++;
        CHECK(pthread_mutex_unlock(&lock) == 0);
    }
    return unused;
}

CASE(a_mutex_excludes) {
    total = 0;
    pthread_t threads[] = {start(add, NULL), start(add, NULL), start(add, NULL)};
    for (size_t i = 0; i < COUNT(threads); i++) {
        join(threads[i]);
    }
    CHECK(total == 60000);
}

static void *alternate(void *is_odd) {
    CHECK(pthread_mutex_lock(&lock) == 0);
    for (int i = 0; i < 500; i++) {
        while (total % 2 != (is_odd != NULL)) {
            CHECK(pthread_cond_wait(&changed, &lock) == 0);
        }
        total++;
        CHECK(pthread_cond_broadcast(&changed) == 0);
    }
    CHECK(pthread_mutex_unlock(&lock) == 0);
    return NULL;
}

CASE(no_wake_up_is_lost) {
    total = 0;
    pthread_t other = start(alternate, &total);
    alternate(NULL);
    join(other);
    CHECK(total == 1000);
}

CASE(a_futex_checks_its_arguments_and_times_out) {
    struct timespec brief = {0, MS};
    FAILS(futex(words, FUTEX_WAIT, 1, 0, NULL, 0), EAGAIN);
    FAILS(futex(words, FUTEX_WAIT, 0, (long)&brief, NULL, 0), ETIMEDOUT);
    FAILS(futex(words, FUTEX_WAIT_BITSET, 0, (long)&brief, NULL, -1), ETIMEDOUT);
    FAILS(futex(words, FUTEX_WAIT_BITSET, 0, 0, NULL, 0), EINVAL);
    FAILS(futex((char *)words + 1, FUTEX_WAIT, 0, 0, NULL, 0), EINVAL);
    FAILS(futex(map(PAGE, PROT_NONE), FUTEX_WAIT, 0, 0, NULL, 0), EFAULT);
    FAILS(futex(words, FUTEX_CMP_REQUEUE, 0, 1, words + 1, 1), EAGAIN);
    CHECK(futex(words, FUTEX_WAKE, 1, 0, NULL, 0) == 0);
}

static void *wait_for_bit_one(void *unused) {
    CHECK(futex(words, FUTEX_WAIT_BITSET, 0, 0, NULL, 1) == 0);
    return unused;
}

CASE(a_waiter_is_requeued_and_keeps_its_bits) {
    pthread_t waiter = start(wait_for_bit_one, NULL);
    while (futex(words, FUTEX_CMP_REQUEUE, 0, 1, words + 1, 0) == 0) {
        nap(1);
    }
    CHECK(futex(words, FUTEX_WAKE, 1, 0, NULL, 0) == 0);
    CHECK(futex(words + 1, FUTEX_WAKE_BITSET, 1, 0, NULL, 2) == 0);
    CHECK(futex(words + 1, FUTEX_WAKE_BITSET, 1, 0, NULL, 3) == 1);
    join(waiter);
}

static void *die_holding(void *mutex) {
    CHECK(pthread_mutex_lock(mutex) == 0);
    pthread_barrier_wait(&barrier);
    nap(10);
    return NULL;
}

CASE(a_robust_mutex_outlives_its_owner) {
    pthread_mutex_t mutex;
    pthread_mutexattr_t kind;
    CHECK(pthread_mutexattr_init(&kind) == 0 && pthread_barrier_init(&barrier, NULL, 2) == 0);
    CHECK(pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0);
    CHECK(pthread_mutex_init(&mutex, &kind) == 0);
    pthread_t owner = start(die_holding, &mutex);
    pthread_barrier_wait(&barrier);
    CHECK(pthread_mutex_lock(&mutex) == EOWNERDEAD);
    CHECK(pthread_mutex_consistent(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
    join(owner);
}

static void note_cleanup(void *flag) {
    *(bool *)flag = true;
}

static void *block(void *flag) {
    pthread_cleanup_push(note_cleanup, flag);
    get(new_pipe(0).in);
    pthread_cleanup_pop(0);
    return NULL;
}

static void *spin(void *unused) {
    while (words[0] == 0) {
    }
    return unused;
}

CASE(a_blocked_thread_is_cancelled_and_cleans_up) {
    bool cleaned = false;
    pthread_t thread = start(block, &cleaned);
    nap(10);
    CHECK(pthread_cancel(thread) == 0);
    CHECK((long)join(thread) == -1 && cleaned);
}

CASE(exit_ends_running_and_blocked_threads) {
    bool unused;
    CHECK(reap(CHILD(start(spin, NULL); start(block, &unused); nap(10); _exit(9))) == 9);
}

static void *outlive(void *leader) {
    join(*(pthread_t *)leader);
    _exit(5);
}

CASE(a_process_outlives_its_first_thread) {
    static pthread_t leader;
    CHECK(reap(CHILD(leader = pthread_self(); start(outlive, &leader); syscall(SYS_exit, 0))) == 5);
}

static void *find_own_stack(void *unused) {
    pthread_attr_t attributes;
    void *bottom;
    size_t size;
    CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
    CHECK(pthread_attr_getstack(&attributes, &bottom, &size) == 0);
    CHECK((uintptr_t)&size - (uintptr_t)bottom < size);
    return unused;
}

CASE(each_thread_finds_its_stack) {
    find_own_stack(NULL);
    join(start(find_own_stack, NULL));
}

static void *make_and_move_folders(void *name) {
    char inner[16];
    snprintf(inner, sizeof inner, "%s/..", (char *)name);
    for (int i = 0; i < 300; i++) {
        struct stat above;
        CHECK(mkdir(name, 0755) == 0 || errno == EEXIST);
        CHECK(stat(inner, &above) != 0 || above.st_ino == status_of(".").st_ino);
        CHECK(rename(name, "moved") == 0 || errno == ENOENT);
        CHECK(rmdir("moved") == 0 || errno == ENOENT);
    }
    return NULL;
}

CASE(threads_race_for_names) {
    pthread_t other = start(make_and_move_folders, "one");
    make_and_move_folders("one");
    join(other);
    CHECK(lists(".", ""));
}
