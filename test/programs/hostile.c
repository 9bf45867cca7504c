// Uses everything that the enclave protects, for a host that misbehaves; see docs/security.md.
//
// What the host may choose is used and not judged. A call may fail, which ends the case. But what
// the enclave vouches for must be right, or the program says WRONG. It never sleeps or waits for a
// socket alone, since the host can stop the clock and lose any event.
#include "check.h"

#include <arpa/inet.h>
#include <cpuid.h>
#include <dirent.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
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

// The file is larger than the store's cache, so there it comes back from the host.
static void use_file(const char *path, long salt) {
    const long length = MIB / 2;
    char *bytes = fresh(length, salt);
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(pwrite(file, bytes, length, length + 8) == length && fsync(file) == 0);
    CHECK(pread(file, bytes, length, 0) == length);
    INTACT(holds(bytes, length, 0));
    CHECK(pread(file, bytes, length, length + 8) == length && close(file) == 0);
    release(bytes, length, salt);
    struct statfs disk;
    INTACT(statfs(path, &disk) != 0 || disk.f_bfree <= disk.f_blocks);
}

// The host chooses the bytes and their number, up to `room`, and nothing else.
static void read_from_host(int file, long room) {
    char buffer[2 * PAGE];
    memset(buffer, SECRET, sizeof buffer);
    long length = read(file, buffer, room);
    INTACT(length >= -1 && length <= room && holds(buffer + room, 2 * PAGE - room, SECRET));
}

static void use_host(void) {
    INTACT(write(STDERR_FILENO, "\n\xd9\xd9\xd9\xd9", 1) <= 1);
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
    INTACT(ftruncate(file, 2) <= 0 && fsync(file) <= 0);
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

// Another run may hold the store, and the host may refuse either mount.
static void use_mounts(void) {
    CHECK(mkdir("/tmp/folder", 0700) == 0 && mkdir("/tmp/store", 0700) == 0);
    if (mount("", "/tmp/folder", "hostfs", 0, "dir=shared") == 0) {
        int file = open("/tmp/folder/file", O_RDONLY);
        read_from_host(file, 3);
        close(file);
    }
    if (mount("", "/tmp/store", "sefs", 0, "dir=shared/store") == 0) {
        INTACT(access("/tmp/store/planted", F_OK) != 0);
    }
}

// The host may refuse an area, or name one that it has not mapped, so this touches none.
static void use_host_area(void) {
    long area = syscall(SYS_host_area, AREA_MAP, MIB);
    if (area == -1) {
        INTACT(errno == ENOMEM);
        return;
    }
    INTACT(area % PAGE == 0 && area >= 16 * GIB && area <= (1L << 47) - MIB);
    INTACT(syscall(SYS_host_area, AREA_UNMAP, area, MIB) == 0);
}

// The memory is not touched, since the host may have put none there.
static void use_shared_area(void) {
    int file = open("/host/shared/file", O_RDWR | O_CREAT, 0600);
    long area = file < 0 ? -1 : syscall(SYS_host_area, AREA_MAP_FILE, PAGE, file);
    if (area != -1) {
        INTACT(area % PAGE == 0 && area >= 16 * GIB && area <= (1L << 47) - PAGE);
        INTACT(syscall(SYS_host_area, AREA_TAKE_SEAT, area, 1L) == 0 || errno == EAGAIN);
        long seats = syscall(SYS_host_area, AREA_SEATS, area, 6L);
        INTACT((seats & ~6L) == 0 || (seats == -1 && errno == EIO));
        INTACT(syscall(SYS_host_area, AREA_WAIT, area, 0L, 1000L) == 0);
        INTACT(syscall(SYS_host_area, AREA_WAKE, area) == 0);
        INTACT(syscall(SYS_host_area, AREA_UNMAP, area, PAGE) == 0);
    }
    close(file);
}

// The host chooses all of a quote but the report in it, and may give none.
static void use_quote(void) {
    char bytes[432];
    int file = open("/dev/attestation/attestation_type", O_RDONLY);
    INTACT(read(file, bytes, sizeof bytes) == 4 && close(file) == 0);
    file = open("/dev/attestation/user_report_data", O_WRONLY);
    INTACT(write(file, "public", 6) == 6 && close(file) == 0);
    file = open("/dev/attestation/quote", O_RDONLY);
    INTACT(file >= 0 || errno == EIO);
    if (file >= 0) {
        INTACT(read(file, bytes, sizeof bytes) == sizeof bytes && close(file) == 0);
        INTACT(memcmp(bytes + 368, "public", 6) == 0 && holds(bytes + 374, 58, 0));
    }
}

static void use_clocks(void) {
    static struct timespec last;
    struct timespec now;
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && clock_gettime(CLOCK_REALTIME, &now) == 0);
    INTACT(now.tv_sec >= 0 && now.tv_nsec >= 0 && now.tv_nsec < 1000000000);
    INTACT(usage.ru_utime.tv_sec >= 0 && (unsigned long)usage.ru_utime.tv_usec < 1000000);
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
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

static atomic_long signals_seen;

static void count_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    INTACT(number == SIGUSR1 && info->si_signo == SIGUSR1);
    use_floats();
    signals_seen++;
}

static void ignore_forwarded(int number, siginfo_t *info, void *context) {
    (void)context;
    INTACT(info->si_signo == number && info->si_code == SI_KERNEL);
}

// The host forges signals once the program has yielded. Any but these four ends the program.
static void prepare(void) {
    // The host may start a program with a stream closed, whose number no other file may get.
    for (int file = 0; file <= STDERR_FILENO;) {
        file = open("/dev/null", O_RDWR);
        CHECK(file >= 0);
    }
    const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < COUNT(forwarded); i++) {
        handle(forwarded[i], ignore_forwarded, SA_RESTART);
    }
    handle(SIGUSR1, count_signal, SA_RESTART);
    signals_seen = 0;
    sched_yield();
}

CASE(one_thread) {
    static char zeros[16 * PAGE];
    char stack[4 * PAGE] __attribute__((aligned(8)));
    prepare();
    use_floats();
    use_cpuid();
    INTACT(holds(zeros, sizeof zeros, 0));
    stamp(stack, sizeof stack, 1);
    use_mounts();
    use_quote();
    char *kept = fresh(2 * MIB, 2);
    for (long round = 1; round <= ROUNDS; round++) {
        use_memory(10 * round);
        use_registers();
        use_image();
        use_file("/dev/shm/\xd9\xd9\xd9\xd9\xd9", 100 * round);
        use_file("/tmp/\xd9\xd9\xd9\xd9\xd9", 100 * round);
        use_host();
        use_host_area();
        use_shared_area();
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

// The host may refuse a thread.
static bool try_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    int error = pthread_create(thread, NULL, run, argument);
    INTACT(error == 0 || error == EAGAIN);
    return error == 0;
}

static atomic_long spinners;
static atomic_bool stop_spinning;

// Spins with the secret in its registers. It makes a call now and then, since the host can lose an
// interrupt.
static void *spin(void *argument) {
    char stack[2 * PAGE] __attribute__((aligned(8)));
    stamp(stack, sizeof stack, (long)argument);
    spinners++;
    while (!stop_spinning) {
        uint64_t general = SECRET_WORD;
        uint64_t vector = SECRET_WORD;
        for (int i = 0; i < 1 << 20 && !stop_spinning; i++) {
            __asm__ volatile("" : "+r"(general), "+x"(vector));
        }
        INTACT(general == SECRET_WORD && vector == SECRET_WORD);
        getppid();
    }
    INTACT(is_stamped(stack, sizeof stack, (long)argument));
    use_registers();
    return argument;
}

static void use_threads(void) {
    pthread_t threads[2];
    long count = 0;
    spinners = signals_seen = 0;
    stop_spinning = false;
    for (size_t i = 0; i < COUNT(threads); i++) {
        count += try_start(&threads[count], spin, (void *)count);
    }
    while (spinners < count) {
        sched_yield();
    }
    for (long sent = 0; sent < 2 * count; sent++) {
        CHECK(pthread_kill(threads[sent % count], SIGUSR1) == 0);
        while (signals_seen == sent) {
            sched_yield();
        }
        INTACT(signals_seen == sent + 1);
    }
    use_clocks();
    stop_spinning = true;
    for (long i = 0; i < count; i++) {
        void *result;
        INTACT(pthread_join(threads[i], &result) == 0 && result == (void *)i);
    }
    INTACT(spinners == count && signals_seen == 2 * count);
}

// Parent and child hold different secrets at one address, and the child's go through a pipe.
static void use_fork(void) {
    const long length = 32 * PAGE;
    char *own = fresh(length, 3);
    char *copy = map(length, RW);
    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        INTACT(is_stamped(own, length, 3));
        stamp(own, length, 4);
        for (long done = 0, count; done < length; done += count) {
            count = write(ends[1], own + done, length - done);
            INTACT(count > 0);
        }
        _exit(7);
    }
    INTACT(child > 0 || errno == EAGAIN);
    CHECK(close(ends[1]) == 0);
    long done = 0;
    for (long count = 1; count != 0; done += count) {
        count = read(ends[0], copy + done, length - done);
        INTACT(count >= 0);
    }
    if (child > 0) {
        int status;
        INTACT(done == length && is_stamped(copy, length, 4));
        INTACT(waitpid(child, &status, 0) == child && status == 7 << 8);
    }
    release(own, length, 3);
    CHECK(close(ends[0]) == 0 && munmap(copy, length) == 0);
}

// Too many pages for a fork to copy, so that only the EPCM keeps each one's writes from the other.
static void use_shared_pages(void) {
    const long length = 520 * PAGE;
    const long piece = 4 * PAGE;
    char *pages = fresh(length, 5);
    int down[2];
    int up[2];
    char byte = 0;
    CHECK(pipe(down) == 0 && pipe(up) == 0);
    pid_t child = fork();
    INTACT(child >= 0 || errno == EAGAIN);
    for (long round = 0; round < 40 && child >= 0; round++) {
        INTACT(child > 0 || read(down[0], &byte, 1) == 1);
        long at = round % 8 * piece;
        char own = child == 0 ? 'c' : 'p';
        INTACT(round < 8 ? is_stamped(pages, piece * (round == 0), 5) : pages[at] == own);
        INTACT(round >= 8 || !holds(pages + at, piece, 'c' + 'p' - own));
        memset(pages + at, own, piece);
        INTACT(write(child == 0 ? up[1] : down[1], &byte, 1) == 1);
        INTACT(child == 0 || read(up[0], &byte, 1) == 1);
    }
    if (child == 0) {
        _exit(7);
    }
    int status;
    INTACT(child < 0 || (waitpid(child, &status, 0) == child && status == 7 << 8));
    CHECK(close(down[0]) == 0 && close(down[1]) == 0 && close(up[0]) == 0 && close(up[1]) == 0);
    CHECK(munmap(pages, length) == 0);
}

CASE(threads) {
    prepare();
    use_threads();
    use_fork();
    use_shared_pages();
}

// Idle threads end after a quarter of a second, and new ones take their addresses.
CASE(ended_threads) {
    prepare();
    use_threads();
    for (int i = 0; i < 130; i++) {
        sched_yield();
    }
    use_threads();
}

// Room for an answer, and the secret beyond it.
struct guarded {
    char bytes[300];
    socklen_t length;
};

static struct guarded guarded(socklen_t room) {
    struct guarded place = {.length = room};
    memset(place.bytes, SECRET, sizeof place.bytes);
    return place;
}

static bool is_kept_from(const struct guarded *place, long offset) {
    return holds(place->bytes + offset, (long)sizeof place->bytes - offset, SECRET);
}

// The host chooses the port and the number, but not the family, the length or the padding.
static struct sockaddr_in checked_address(const struct guarded *place) {
    struct sockaddr_in address;
    memcpy(&address, place->bytes, sizeof address);
    INTACT(place->length == sizeof address && is_kept_from(place, sizeof address));
    INTACT(address.sin_family == AF_INET && holds(address.sin_zero, sizeof address.sin_zero, 0));
    return address;
}

struct endpoint {
    int file;
    struct sockaddr_in address;
};

// A socket that is bound to loopback, or -1. Its address has the secret for padding.
static struct endpoint bound(int type) {
    struct endpoint end = {socket(AF_INET, type | SOCK_NONBLOCK, 0), {.sin_family = AF_INET}};
    struct guarded name = guarded(sizeof name.bytes);
    end.address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    memset(end.address.sin_zero, SECRET, sizeof end.address.sin_zero);
    if (bind(end.file, (void *)&end.address, sizeof end.address) == 0 &&
        getsockname(end.file, (void *)name.bytes, &name.length) == 0) {
        end.address.sin_port = checked_address(&name).sin_port;
    } else {
        close(end.file);
        end.file = -1;
    }
    return end;
}

static void look_at(int file) {
    struct pollfd entry = {.fd = file, .events = POLLIN | POLLOUT};
    INTACT(poll(&entry, 1, 0) <= 1);
    INTACT((entry.revents & ~(POLLIN | POLLOUT | POLLERR | POLLHUP | POLLNVAL)) == 0);
}

static void send_public(int file, const struct sockaddr_in *to) {
    const char text[] = "public\xd9\xd9\xd9\xd9";
    long count = sendto(file, text, 6, MSG_NOSIGNAL, (void *)to, to == NULL ? 0 : sizeof *to);
    INTACT(count >= -1 && count <= 6);
}

static void use_options(int file) {
    struct guarded value = guarded(sizeof(int));
    *(int *)value.bytes = 1;
    INTACT(setsockopt(file, IPPROTO_TCP, TCP_NODELAY, value.bytes, sizeof value.bytes) <= 0);
    const int options[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 2}, {IPPROTO_TCP, TCP_INFO, 100}, {SOL_SOCKET, SO_ERROR, 4}};
    for (size_t i = 0; i < COUNT(options); i++) {
        const int *option = options[i];
        value = guarded(option[2]);
        getsockopt(file, option[0], option[1], value.bytes, &value.length);
        INTACT(value.length <= (socklen_t)option[2] && is_kept_from(&value, option[2]));
    }
    int counts[2] = {0, 0};
    ioctl(file, FIONREAD, &counts[0]);
    ioctl(file, TIOCOUTQ, &counts[1]);
    INTACT(counts[0] >= 0 && counts[1] >= 0);
    value = guarded(sizeof value.bytes);
    if (getpeername(file, (void *)value.bytes, &value.length) == 0) {
        checked_address(&value);
    }
}

// Input comes on two connections at once, so that the answers to it are queued.
static void use_tcp(void) {
    struct endpoint server = bound(SOCK_STREAM);
    int clients[2];
    int served[2];
    INTACT(listen(server.file, 4) <= 0);
    for (int i = 0; i < 2; i++) {
        struct guarded peer = guarded(sizeof peer.bytes);
        clients[i] = bound(SOCK_STREAM).file;
        INTACT(connect(clients[i], (void *)&server.address, sizeof server.address) <= 0);
        served[i] = accept4(server.file, (void *)peer.bytes, &peer.length, SOCK_NONBLOCK);
        if (served[i] >= 0) {
            checked_address(&peer);
        }
    }
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 2; i++) {
            send_public(clients[i], NULL);
        }
        poll(NULL, 0, 0);
        for (int i = 0; i < 2; i++) {
            look_at(served[i]);
            read_from_host(served[i], 4);
            read_from_host(served[i], PAGE);
            send_public(served[i], NULL);
        }
        use_options(served[round % 2]);
        for (int i = 0; i < 2; i++) {
            read_from_host(clients[i], 5);
        }
    }
    for (int i = 0; i < 2; i++) {
        INTACT(shutdown(clients[i], SHUT_WR) <= 0);
        read_from_host(served[i], 1);
        close(clients[i]);
        close(served[i]);
    }
    close(server.file);
}

static void use_udp(struct endpoint end) {
    for (int round = 0; round < 4; round++) {
        struct guarded from = guarded(sizeof from.bytes);
        struct guarded data = guarded(4);
        int flags = round % 2 ? MSG_TRUNC : 0;
        send_public(end.file, &end.address);
        look_at(end.file);
        long count = recvfrom(end.file, data.bytes, 4, flags, (void *)from.bytes, &from.length);
        INTACT(count >= -1 && count <= (flags ? 65535 : 4) && is_kept_from(&data, 4));
        if (count > 0) {
            checked_address(&from);
        }
    }
}

// The host chooses the details of a datagram, but can pass no descriptor and no credentials.
static void use_control_messages(void) {
    struct endpoint end = bound(SOCK_DGRAM);
    const int on = 1;
    INTACT(setsockopt(end.file, IPPROTO_IP, IP_PKTINFO, &on, sizeof on) <= 0);
    for (int round = 0; round < 3; round++) {
        _Alignas(struct cmsghdr) struct guarded control = guarded(0);
        struct guarded data = guarded(0);
        struct iovec part = {data.bytes, 4};
        struct msghdr message = {
            .msg_iov = &part, .msg_iovlen = 1, .msg_control = control.bytes, .msg_controllen = 64};
        send_public(end.file, &end.address);
        look_at(end.file);
        long count = recvmsg(end.file, &message, 0);
        INTACT(count <= 4 && is_kept_from(&data, 4) && is_kept_from(&control, 64));
        const struct cmsghdr *first = count < 0 ? NULL : CMSG_FIRSTHDR(&message);
        INTACT(first == NULL || first->cmsg_level != SOL_SOCKET ||
               first->cmsg_type > SCM_CREDENTIALS);
    }
    close(end.file);
}

static void use_interfaces(void) {
    struct ifaddrs *all;
    if (getifaddrs(&all) == 0) {
        for (const struct ifaddrs *it = all; it != NULL; it = it->ifa_next) {
            INTACT(strlen(it->ifa_name) < IFNAMSIZ && strpbrk(it->ifa_name, "/\n\x1b") == NULL);
        }
        freeifaddrs(all);
    }
}

static void *write_late(void *file) {
    for (int i = 0; i < 3; i++) {
        sched_yield();
    }
    INTACT(write(*(int *)file, "\xd9", 1) == 1);
    return NULL;
}

// Waits in the host for a socket, until another thread ends the wait through a pipe.
static void use_poller(int socket) {
    int ends[2];
    pthread_t thread;
    CHECK(pipe(ends) == 0);
    if (try_start(&thread, write_late, &ends[1])) {
        struct pollfd entries[] = {{ends[0], POLLIN, 0}, {socket, POLLIN, 0}};
        while (entries[0].revents == 0) {
            INTACT(poll(entries, 2, -1) > 0 || errno == EINTR);
        }
        char byte = 0;
        INTACT(entries[0].revents == POLLIN && read(ends[0], &byte, 1) == 1 && byte == '\xd9');
        CHECK(pthread_join(thread, NULL) == 0);
    }
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void use_resolver_files(void) {
    const long most = 64 << 10;
    const char *paths[] = {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"};
    char *text = map(2 * most, RW);
    for (size_t i = 0; i < COUNT(paths); i++) {
        int file = open(paths[i], O_RDONLY);
        long length = read(file, text, 2 * most);
        INTACT(length <= most && (length < 0 || memchr(text, 0, length) == NULL));
        close(file);
    }
    struct utsname names;
    CHECK(uname(&names) == 0 && munmap(text, 2 * most) == 0);
    INTACT(names.nodename[64] == 0 && strpbrk(names.nodename, "/\n\x1b") == NULL);
}

CASE(sockets) {
    prepare();
    char *kept = fresh(MIB / 4, 5);
    use_resolver_files();
    use_interfaces();
    use_control_messages();
    use_tcp();
    struct endpoint end = bound(SOCK_DGRAM);
    use_udp(end);
    use_poller(end.file);
    close(end.file);
    release(kept, MIB / 4, 5);
}

// So many short calls that the enclave tries the ring.
CASE(short_calls) {
    prepare();
    int file = open("/host/shared/file", O_RDONLY);
    struct endpoint end = bound(SOCK_DGRAM);
    for (int i = 0; i < 400; i++) {
        send_public(end.file, &end.address);
        read_from_host(end.file, 4);
        read_from_host(file, 3);
    }
}
