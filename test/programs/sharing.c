// File locks, and memory that processes share by name.
#include "concurrent.h"

#include <semaphore.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/shm.h>

static int lock(int file, int command, short type, long start, long length) {
    return fcntl(file, command, &(struct flock){type, SEEK_SET, start, length, 0});
}

// A key that no other run on the machine has.
static int fresh_key(void) {
    unsigned key;
    CHECK(getrandom(&key, sizeof key, 0) == sizeof key);
    return (int)(key >> 1 | 1);
}

static const char *fresh_name(void) {
    static char name[32];
    snprintf(name, sizeof name, "/bellows-test-%d", fresh_key());
    return name;
}

CASE(record_locks_belong_to_a_process) {
    int file = filled_file("file", 100, 0);
    struct ends ends = new_pipe(0);
    CHECK(lock(file, F_SETLK, F_WRLCK, 0, 30) == 0 && lock(file, F_SETLK, F_UNLCK, 10, 10) == 0);
    pid_t child = fork();
    if (child == 0) {
        struct flock found = {F_RDLCK, SEEK_SET, 15, 0, 0};
        CHECK(fcntl(file, F_GETLK, &found) == 0 && found.l_pid == getppid());
        CHECK(found.l_type == F_WRLCK && found.l_start == 20 && found.l_len == 10);
        FAILS(lock(file, F_SETLK, F_RDLCK, 9, 1), EAGAIN);
        CHECK(lock(file, F_SETLK, F_WRLCK, 10, 10) == 0);
        put(ends.out, 'x');
        _exit(lock(file, F_SETLKW, F_WRLCK, 0, 0));
    }
    CHECK(close(ends.out) == 0 && get(ends.in) == 'x' && close(dup(file)) == 0);
    CHECK(reap(child) == 0 && lock(file, F_SETLK, F_WRLCK, 0, 0) == 0);
}

CASE(flock_and_ofd_locks_belong_to_an_open_file) {
    int one = filled_file("file", 1, 0);
    int other = open("file", O_RDWR);
    CHECK(flock(one, LOCK_SH) == 0 && flock(other, LOCK_SH) == 0);
    CHECK(lock(one, F_OFD_SETLK, F_WRLCK, 0, 0) == 0);
    int copy = dup(one);
    CHECK(close(one) == 0);
    FAILS(flock(other, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    FAILS(lock(other, F_OFD_SETLK, F_RDLCK, 0, 1), EAGAIN);
    pid_t holder = CHILD(nap(10));
    CHECK(close(copy) == 0 && flock(other, LOCK_EX) == 0 && reap(holder) == 0);
    CHECK(lock(other, F_OFD_SETLK, F_RDLCK, 0, 1) == 0);
}

ROLE(answer) {
    char *memory = map_shared(2 * PAGE, shm_open(getenv("SHARED"), O_RDWR, 0));
    memset(memory + PAGE, memory[0] + 1, PAGE);
    return 0;
}

CASE(posix_shared_memory_reaches_another_program) {
    const char *name = fresh_name();
    int file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(ftruncate(file, 2 * PAGE) == 0 && setenv("SHARED", name, 1) == 0);
    char *memory = map_shared(2 * PAGE, file);
    memory[0] = 'a';
    int status = reap(spawn(SELF, "@answer", NULL));
    CHECK(shm_unlink(name) == 0 && status == 0 && holds(memory + PAGE, PAGE, 'b'));
    FAILS(shm_open(name, O_RDWR, 0), ENOENT);
}

CASE(a_named_semaphore_wakes_another_process) {
    const char *name = fresh_name();
    sem_t *semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, 0);
    CHECK(semaphore != NULL && sem_open(name, 0) == semaphore && sem_unlink(name) == 0);
    FAILS(sem_trywait(semaphore), EAGAIN);
    pid_t child = CHILD(nap(10); sem_post(semaphore));
    CHECK(sem_wait(semaphore) == 0 && reap(child) == 0);
}

CASE(a_memfd_is_a_file) {
    int file = memfd_create("example", 0);
    put(file, 'a');
    char *memory = map_shared(PAGE, file);
    CHECK(reap(CHILD(memory[0]++)) == 0 && lseek(file, 0, SEEK_SET) == 0 && get(file) == 'b');
}

CASE(a_file_that_is_mapped_for_reading_can_be_mapped_for_writing) {
    int file = filled_file("file", 2 * PAGE, 'a');
    volatile char *reader = mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, open("file", O_RDONLY), 0);
    CHECK(reader != MAP_FAILED && reader[0] == 'a');
    char *writer = memset(map_shared(2 * PAGE, file), 'b', PAGE + 1);
    CHECK(reader[0] == 'b' && reader[PAGE] == 'b' && munmap((char *)reader, 2 * PAGE) == 0);
    CHECK(writer[0]++ == 'b' && munmap(writer, 2 * PAGE) == 0);
    CHECK(lseek(file, 0, SEEK_SET) == 0 && get(file) == 'c');
}

static struct shmid_ds segment(int id) {
    struct shmid_ds status;
    CHECK(shmctl(id, IPC_STAT, &status) == 0);
    return status;
}

CASE(a_segment_is_found_by_key_and_keeps_its_bytes) {
    int key = fresh_key();
    FAILS(shmget(key, PAGE, 0600), ENOENT);
    FAILS(shmget(key, 0, IPC_CREAT | 0600), EINVAL);
    int id = shmget(key, PAGE + 1, IPC_CREAT | IPC_EXCL | 0600);
    CHECK(id >= 0 && shmget(key, 0, 0) == id);
    FAILS(shmget(key, 1, IPC_CREAT | IPC_EXCL | 0600), EEXIST);
    FAILS(shmget(key, MIB, 0), EINVAL);
    pid_t child = CHILD(memset(shmat(id, NULL, 0), 'c', 2 * PAGE));
    CHECK(reap(child) == 0 && segment(id).shm_nattch == 0);
    char *memory = shmat(id, NULL, SHM_RDONLY);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0);
    CHECK(holds(memory, 2 * PAGE, 'c') && try_write(memory) == SIGSEGV);
    CHECK(segment(id).shm_segsz == PAGE + 1 && segment(id).shm_cpid == getpid());
    FAILS(shmget(key, 0, 0), ENOENT);
    CHECK(shmdt(memory) == 0);
}

CASE(a_removed_segment_goes_with_its_last_attachment) {
    int id = shmget(IPC_PRIVATE, MIB, 0600);
    char *memory = shmat(id, NULL, 0);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0 && (segment(id).shm_perm.mode & SHM_DEST) != 0);
    CHECK(reap(CHILD(CHECK(segment(id).shm_nattch == 2); memset(memory, 'c', MIB))) == 0);
    CHECK(holds(memory, MIB, 'c') && segment(id).shm_nattch == 1);
    FAILS(shmdt(memory + PAGE), EINVAL);
    FAILS(shmdt(map(PAGE, RW)), EINVAL);
    CHECK(shmdt(memory) == 0 && !is_mapped(memory));
    FAILS(shmat(id, NULL, 0), EINVAL);
}
