#include "check.h"

#include <dirent.h>
#include <sys/wait.h>

static struct test_case {
    const char *name;
    void (*run)(void);
} cases[64];
static size_t case_count;

static const char *current_case;
static sigjmp_buf case_end;
static sigjmp_buf probe_end;
static volatile bool probing;
static bool is_child;
siginfo_t last_fault;

void add_case(const char *name, void (*run)(void)) {
    if (case_count == COUNT(cases)) {
        abort();
    }
    cases[case_count++] = (struct test_case){name, run};
}

void fail(const char *file, int line, const char *what) {
    printf("FAIL %s: %s:%d: %s (errno %d)\n", current_case, file, line, what, errno);
    siglongjmp(case_end, 1);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    if (!probing) {
        printf("FAIL %s: signal %d, code %d, at %p\n", current_case, number, info->si_code,
               info->si_addr);
        siglongjmp(case_end, 1);
    }
    last_fault = *info;
    siglongjmp(probe_end, 1);
}

enum access { READ, WRITE, CALL };

static int probe(volatile char *address, enum access access) {
    last_fault.si_signo = 0;
    if (sigsetjmp(probe_end, 1) == 0) {
        probing = true;
        if (access == READ) {
            (void)*address;
        } else if (access == WRITE) {
            __asm__ volatile("orb $0, %0" : "+m"(*address) : : "cc");
        } else {
            ((void (*)(void))address)();
        }
    }
    probing = false;
    return last_fault.si_signo;
}

int try_read(const void *address) {
    return probe((char *)address, READ);
}

int try_write(void *address) {
    return probe(address, WRITE);
}

int try_call(void *address) {
    return probe(address, CALL);
}

void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(sigaction(number, &action, NULL) == 0);
}

char *map(long length, int protection) {
    char *start = mmap(NULL, length, protection, ANON, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

char *map_filled(long length, int byte) {
    return memset(map(length, RW), byte, length);
}

void map_over(char *address, long length, int protection) {
    CHECK(mmap(address, length, protection, ANON | MAP_FIXED, -1, 0) == address);
}

char *free_range(long length) {
    char *start = map(length, PROT_NONE);
    CHECK(munmap(start, length) == 0);
    return start;
}

void *map_code(const void *code, long length) {
    void *start = memcpy(map(length, RW), code, length);
    CHECK(mprotect(start, length, RX) == 0);
    return start;
}

bool is_mapped(const void *page) {
    int result = msync((void *)page, PAGE, MS_ASYNC);
    CHECK(result == 0 || errno == ENOMEM);
    return result == 0;
}

bool holds(const void *start, long length, int byte) {
    const char *bytes = start;
    return bytes[0] == (char)byte && memcmp(bytes, bytes + 1, length - 1) == 0;
}

int filled_file(const char *path, long length, int byte) {
    int file = open(path, O_RDWR | O_CREAT | O_EXCL, 0644);
    char *bytes = map_filled(length, byte);
    CHECK(pwrite(file, bytes, length, 0) == length);
    CHECK(munmap(bytes, length) == 0);
    return file;
}

void put_text(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    CHECK(write(file, text, strlen(text)) == (long)strlen(text));
    CHECK(close(file) == 0);
}

bool has_text(const char *path, const char *text) {
    char found[256];
    int file = open(path, O_RDONLY);
    long length = read(file, found, sizeof found);
    CHECK(close(file) == 0);
    return length == (long)strlen(text) && memcmp(found, text, length) == 0;
}

struct stat status_of(const char *path) {
    struct stat status;
    CHECK(lstat(path, &status) == 0);
    return status;
}

bool lists(const char *path, const char *names) {
    char found[256] = "";
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    CHECK(count >= 0);
    for (int i = 0; i < count; i++) {
        size_t used = strlen(found);
        CHECK(snprintf(found + used, sizeof found - used, "%s ", entries[i]->d_name) > 0);
        free(entries[i]);
    }
    free(entries);
    return strncmp(found, ". .. ", 5) == 0 && strcmp(found + 5, names) == 0;
}

static bool passes(const struct test_case *test, const char *folder) {
    current_case = test->name;
    if (sigsetjmp(case_end, 1) != 0) {
        if (is_child) {
            _exit(1);
        }
        return false;
    }
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    for (size_t i = 0; i < COUNT(faults); i++) {
        handle(faults[i], on_fault, SA_ONSTACK);
    }
    if (folder != NULL) {
        CHECK(chdir(folder) == 0);
        CHECK(mkdir(test->name, 0755) == 0 || errno == EEXIST);
        CHECK(chdir(test->name) == 0);
    }
    test->run();
    printf("ok %s\n", test->name);
    return true;
}

static const struct test_case *find_case(const char *name) {
    for (size_t i = 0; i < case_count; i++) {
        if (strcmp(cases[i].name, name) == 0) {
            return &cases[i];
        }
    }
    fprintf(stderr, "no case is named %s; --list names them\n", name);
    exit(2);
}

pid_t start_child(void (*run)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        is_child = true;
        run();
        _exit(0);
    }
    return child;
}

bool succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

bool dies_of(pid_t child, int signal) {
    int status;
    return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == signal;
}

void block_signal(int number) {
    sigset_t set;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, number) == 0);
    CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0);
}

siginfo_t take_signal(int number) {
    sigset_t set;
    siginfo_t info;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, number) == 0);
    CHECK(sigwaitinfo(&set, &info) == number);
    return info;
}

int main(int argc, char **argv) {
    // Lines survive a crash, and printing leaves the break alone.
    static char buffer[BUFSIZ];
    setvbuf(stdout, buffer, _IOLBF, sizeof buffer);

    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (size_t i = 0; i < case_count; i++) {
            puts(cases[i].name);
        }
        return 0;
    }
    const char *folder = argc > 2 && strcmp(argv[1], "-C") == 0 ? argv[2] : NULL;
    int first = folder == NULL ? 1 : 3;
    bool passed = true;
    for (int i = first; i < argc; i++) {
        passed &= passes(find_case(argv[i]), folder);
    }
    for (size_t i = 0; first == argc && i < case_count; i++) {
        passed &= passes(&cases[i], folder);
    }
    return passed ? 0 : 1;
}
