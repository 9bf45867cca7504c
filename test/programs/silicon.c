// What a real machine does to a program, and a quiet emulator does not.
#include "check.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <xmmintrin.h>

#define WILD 0x4141414141414141L

static sigjmp_buf escape;
static atomic_int signals;
static atomic_bool is_done;

static void leave(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    siglongjmp(escape, number);
}

static void count(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    signals++;
}

// Runs an instruction while RBP, or RSP or R9, holds an address that is not canonical.
#define RAISES(signal, register, instruction)                                                      \
    switch (sigsetjmp(escape, 1)) {                                                                \
    case 0:                                                                                        \
        __asm__ volatile("mov %0, %%" register "\n" instruction "\n ud2" : : "a"(WILD));           \
        break;                                                                                     \
    case signal:                                                                                   \
        break;                                                                                     \
    default:                                                                                       \
        fail(__FILE__, __LINE__, instruction);                                                     \
    }

CASE(a_wild_stack_address_raises_sigbus) {
    stack_t stack = {.ss_sp = map(MIB, RW), .ss_size = MIB};
    CHECK(sigaltstack(&stack, NULL) == 0);
    handle(SIGBUS, leave, SA_ONSTACK);
    handle(SIGSEGV, leave, SA_ONSTACK);
    RAISES(SIGBUS, "rsp", "ret");
    RAISES(SIGBUS, "rbp", "leave");
    RAISES(SIGBUS, "rbp", "mov -8(%%rbp), %%rax");
    RAISES(SIGBUS, "rbp", "lock incw 400(%%rbp)");
    RAISES(SIGBUS, "rbp", "movzbl (%%rbp), %%eax");
    RAISES(SIGBUS, "rbp", "vmovdqu %%ymm1, (%%rbp)");
    RAISES(SIGBUS, "r9", "vpshufb (%%rsp,%%r9), %%xmm0, %%xmm0");
    RAISES(SIGBUS, "r9", "cmpb $0, 8(%%rsp,%%r9,2)");
    RAISES(SIGSEGV, "r9", "mov (%%r9), %%rax");
}

CASE(an_unmapped_address_of_the_host_raises_sigsegv) {
    CHECK(try_read((void *)(1L << 45)) == SIGSEGV && try_write((void *)-PAGE) == SIGSEGV);
}

// A lock on a word that lies in two cache lines.
CASE(split_locks_are_forgiven) {
    enum { ROUNDS = 60000 };
    char *word = map(PAGE, RW) + 62;
    for (int i = 0; i < ROUNDS; i++) {
        __asm__ volatile("lock incl (%0)" : : "r"(word) : "memory");
    }
    CHECK(memcmp(word, &(int){ROUNDS}, sizeof(int)) == 0);
}

CASE(a_program_has_its_own_mxcsr) {
    _mm_setcsr(0x1f80);
    CHECK(syscall(SYS_sched_yield) == 0 && _mm_getcsr() == 0x1f80);
}

static void *interrupt(void *target) {
    while (!is_done) {
        pthread_kill(*(pthread_t *)target, SIGUSR1);
        usleep(50);
    }
    return NULL;
}

static void under_signals(void (*work)(void)) {
    pthread_t self = pthread_self(), other;
    handle(SIGUSR1, count, SA_RESTART);
    signals = 0;
    is_done = false;
    CHECK(pthread_create(&other, NULL, interrupt, &self) == 0);
    for (int round = 0; round < 20 || signals < 100; round++) {
        work();
    }
    is_done = true;
    CHECK(pthread_join(other, NULL) == 0);
}

static void read_the_file(void) {
    static char buffer[MIB];
    int fd = open("../letters", O_RDONLY);
    long total = 0;
    for (long len; (len = read(fd, buffer, sizeof buffer)) > 0; total += len) {
        CHECK(holds(buffer, len, 'x'));
    }
    CHECK(total == 8 * MIB && close(fd) == 0);
}

CASE(the_image_is_read_under_signals) {
    under_signals(read_the_file);
}

// Natively there is no such call, and any memory will do.
static void use_host_memory(void) {
    long area = syscall(SYS_host_area, AREA_MAP, MIB, 0);
    volatile long *words = area == -1 ? (long *)map(MIB, RW) : (long *)area;
    for (long i = 0; i < MIB / 8; i++) {
        words[i] = i;
        CHECK(words[i] == i);
    }
    CHECK((area == -1 ? munmap((void *)words, MIB)
                      : syscall(SYS_host_area, AREA_UNMAP, area, MIB)) == 0);
}

CASE(host_memory_is_touched_under_signals) {
    under_signals(use_host_memory);
}

// The LibOS zeroes each page straight after it has made it writable again.
CASE(read_only_pages_are_used_again) {
    for (int round = 0; round < 100; round++) {
        char *pages = map_filled(4 * PAGE, 1);
        CHECK(mprotect(pages, 4 * PAGE, PROT_READ) == 0 && holds(pages, 4 * PAGE, 1));
        map_over(pages, 4 * PAGE, RW);
        CHECK(holds(pages, 4 * PAGE, 0) && munmap(pages, 4 * PAGE) == 0);
    }
}
