// Uses everything that the enclave protects, for a host that misbehaves; see docs/security.md.
//
// What the host may choose is used and not judged. A call may fail, which ends the case. But what
// the enclave vouches for must be right, or the program says WRONG. It never sleeps, since the
// host can stop the clock.
#include "check.h"

#include <cpuid.h>
#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <time.h>

// The byte that the host watches for.
#define SECRET 0xd9
#define SECRET_WORD 0xd9d9d9d9d9d9d9d9UL
#define ROUNDS 3
#define IMAGE_FILE_SIZE (64 * PAGE)
#define INTACT(condition) ((condition) ? (void)0 : wrong(#condition))

static _Noreturn void wrong(const char *what) {
    dprintf(STDOUT_FILENO, "WRONG: %s\n", what);
    _exit(99);
}

// Every other word is the secret, and the rest tell each page from every other.
static uint64_t word_at(long index, long salt) {
    return index % 2 ? SECRET_WORD : (index + 1) * 0x9e3779b97f4a7c15UL + salt;
}

static void stamp(char *start, long length, long salt) {
    for (long i = 0; i < length / 8; i++) {
        ((uint64_t *)start)[i] = word_at(i, salt);
    }
}

static bool is_stamped(const char *start, long length, long salt) {
    uint64_t difference = 0;
    for (long i = 0; i < length / 8; i++) {
        difference |= ((const uint64_t *)start)[i] ^ word_at(i, salt);
    }
    return difference == 0;
}

static char *fresh(long length, long salt) {
    char *start = map(length, RW);
    INTACT(holds(start, length, 0));
    stamp(start, length, salt);
    return start;
}

static void release(char *start, long length, long salt) {
    INTACT(is_stamped(start, length, salt));
    CHECK(munmap(start, length) == 0);
}

// Makes a host call and touches a page, with the secret in the registers and DF set.
static void use_registers(void) {
    char *page = map(PAGE, RW | PROT_EXEC);
    const uint32_t usual = 0x1f80;
    uint32_t mxcsr = 0x3f80;
    uint64_t difference = SECRET_WORD;
    __asm__ volatile("ldmxcsr %[mxcsr]\n"
                     ".irp r, rbx, rdx, rsi, rdi, r8, r9, r10, r12, r13, r14\n"
                     "mov %[all], %%\\r\n"
                     ".endr\n"
                     ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "vpbroadcastq %[all], %%ymm\\n\n"
                     ".endr\n"
                     "std\n"
                     "mov %[yield], %%eax\n"
                     "syscall\n"
                     "movb $1, (%[page])\n"
                     "cld\n"
                     "stmxcsr %[mxcsr]\n"
                     "ldmxcsr %[usual]\n"
                     "mov %[all], %%rcx\n"
                     "movq $0, %[all]\n"
                     ".irp r, rbx, rdx, rsi, rdi, r8, r9, r10, r12, r13, r14\n"
                     "xor %%rcx, %%\\r\n"
                     "or %%\\r, %[all]\n"
                     ".endr\n"
                     ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "vpermq $0x33, %%ymm\\n, %%ymm\\n\n"
                     "vmovq %%xmm\\n, %%rax\n"
                     "xor %%rcx, %%rax\n"
                     "or %%rax, %[all]\n"
                     ".endr\n"
                     "vzeroupper\n"
                     : [all] "+m"(difference), [mxcsr] "+m"(mxcsr)
                     : [page] "r"(page), [usual] "m"(usual), [yield] "i"(SYS_sched_yield)
                     : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12",
                       "r13", "r14", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc",
                       "memory");
    INTACT(difference == 0 && mxcsr == 0x3f80 && *page == 1);
    CHECK(munmap(page, PAGE) == 0);
}

static void use_floats(void) {
    volatile double tenth = 10;
    volatile double tiny = 0x1p-1022;
    volatile long double third = 3;
    INTACT(1 / tenth == 0.1 && tiny / 4 == 0x1p-1024 && 1 / third == 1.0L / 3);
}

static void use_memory(long salt) {
    char *moved = fresh(MIB / 2, salt);
    char *large = fresh(3 * MIB, salt + 1);
    moved = mremap(moved, MIB / 2, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, free_range(MIB));
    CHECK(moved != MAP_FAILED);
    INTACT(holds(moved + MIB / 2, MIB / 2, 0));

    CHECK(madvise(large + 2 * MIB, MIB, MADV_DONTNEED) == 0);
    INTACT(holds(large + 2 * MIB, MIB, 0));
    CHECK(mprotect(large, 4 * PAGE, PROT_READ) == 0);
    CHECK(mprotect(large + 8 * PAGE, PAGE, PROT_NONE) == 0);
    INTACT(try_read(large) == 0 && try_write(large) == SIGSEGV);
    INTACT(try_read(large + 8 * PAGE) == SIGSEGV && last_fault.si_addr == large + 8 * PAGE);
    CHECK(mprotect(large, 9 * PAGE, RW) == 0);

    char *copy = map(MIB / 2, RW);
    char *to = copy;
    const char *from = moved;
    long left = MIB / 2;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    release(copy, MIB / 2, salt);
    release(moved, MIB / 2, salt);
    release(large, 2 * MIB, salt + 1);
    CHECK(munmap(moved + MIB / 2, MIB / 2) == 0 && munmap(large + 2 * MIB, MIB) == 0);

    char *guard = map(PAGE, PROT_NONE);
    INTACT(try_write(guard) == SIGSEGV);
    char *code = map_code("\xb8\x2a\x00\x00\x00\xc3", 6);
    INTACT(((int (*)(void))code)() == 42);
    CHECK(munmap(guard, PAGE) == 0 && munmap(code, PAGE) == 0);
}

// The image's file holds the letters of the alphabet, one to a page.
static void use_image(void) {
    int file = open("/data/letters", O_RDONLY);
    CHECK(file >= 0);
    char *copy = map(IMAGE_FILE_SIZE, RW);
    char *view = mmap(NULL, IMAGE_FILE_SIZE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(view != MAP_FAILED && read(file, copy, IMAGE_FILE_SIZE) == IMAGE_FILE_SIZE);
    for (long at = 0; at < IMAGE_FILE_SIZE; at += PAGE) {
        int letter = (int)('a' + at / PAGE % 26);
        INTACT(holds(copy + at, PAGE, letter) && holds(view + at, PAGE, letter));
    }
    CHECK(close(file) == 0);
    CHECK(munmap(copy, IMAGE_FILE_SIZE) == 0 && munmap(view, IMAGE_FILE_SIZE) == 0);
}

static void use_memory_file(long salt) {
    const long length = MIB / 2;
    char *bytes = fresh(length, salt);
    int file = open("/tmp/\xd9\xd9\xd9\xd9\xd9", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(pwrite(file, bytes, length, length + 8) == length);
    CHECK(pread(file, bytes, length, 0) == length);
    INTACT(holds(bytes, length, 0));
    CHECK(pread(file, bytes, length, length + 8) == length && close(file) == 0);
    release(bytes, length, salt);
}

// The host chooses the bytes and their number, up to `room`, and nothing else.
static void read_from_host(int file, long room) {
    char buffer[2 * PAGE];
    memset(buffer, SECRET, sizeof buffer);
    long length = read(file, buffer, room);
    INTACT(length >= -1 && length <= room && holds(buffer + room, 2 * PAGE - room, SECRET));
}

static void use_host(void) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    INTACT(poll(&input, 1, 0) <= 1);
    read_from_host(STDIN_FILENO, 3);

    struct stat status;
    int file = open("/host/shared/file", O_RDWR | O_CREAT | O_APPEND, 0600);
    char text[] = "public\xd9\xd9\xd9\xd9";
    INTACT(write(file, text, 6) <= 6);
    lseek(file, 0, SEEK_SET);
    read_from_host(file, 5);
    INTACT(fstat(file, &status) != 0 || (status.st_size >= 0 && status.st_blksize > 0));
    INTACT(ftruncate(file, 2) <= 0);
    close(file);
    INTACT(readlink("/host/shared/link", text, 2) <= 2 && holds(text + 6, 4, SECRET));

    DIR *folder = opendir("/host/shared");
    for (struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        INTACT(entry->d_name[0] != 0 && strchr(entry->d_name, '/') == NULL);
    }
    if (folder != NULL) {
        closedir(folder);
    }
}

static void use_clocks(void) {
    static struct timespec last;
    struct timespec now;
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && clock_gettime(CLOCK_REALTIME, &now) == 0);
    INTACT(now.tv_sec >= 0 && now.tv_nsec >= 0 && now.tv_nsec < 1000000000);
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    INTACT(now.tv_sec > last.tv_sec || (now.tv_sec == last.tv_sec && now.tv_nsec >= last.tv_nsec));
    last = now;
}

// C libraries size the buffer for XSAVE by these leaves, with sums that must not wrap.
static void use_cpuid(void) {
    unsigned size;
    unsigned other[3];
    __cpuid_count(1, 0, size, other[0], other[1], other[2]);
    for (unsigned subleaf = 0; subleaf < 2; subleaf++) {
        __cpuid_count(0xd, subleaf, other[0], size, other[1], other[2]);
        INTACT(size >= 832 && size < MIB);
    }
    for (unsigned subleaf = 2; subleaf < 10; subleaf++) {
        __cpuid_count(0xd, subleaf, size, other[0], other[1], other[2]);
        INTACT(subleaf == 2 ? size == 256 : size < MIB);
    }
}

static volatile long signals_seen;

static void count_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    INTACT(number == SIGUSR1 && info->si_signo == SIGUSR1);
    use_floats();
    signals_seen++;
}

CASE(everything) {
    static char zeros[16 * PAGE];
    char stack[4 * PAGE] __attribute__((aligned(8)));
    // The host may start a program with a stream closed, whose number no other file may get.
    for (int file = 0; file <= STDERR_FILENO;) {
        file = open("/dev/null", O_RDWR);
        CHECK(file >= 0);
    }
    use_floats();
    use_cpuid();
    INTACT(holds(zeros, sizeof zeros, 0));
    stamp(stack, sizeof stack, 1);
    char *kept = fresh(2 * MIB, 2);
    handle(SIGUSR1, count_signal, 0);
    for (long round = 1; round <= ROUNDS; round++) {
        use_memory(10 * round);
        use_registers();
        use_image();
        use_memory_file(100 * round);
        use_host();
        use_clocks();
        CHECK(raise(SIGUSR1) == 0);
        INTACT(signals_seen == round);
        // The host holds each of these for a while, in which the background trims.
        for (int i = 0; i < 4; i++) {
            sched_yield();
        }
        INTACT(is_stamped(stack, sizeof stack, 1) && is_stamped(kept, 2 * MIB, 2));
    }
}
