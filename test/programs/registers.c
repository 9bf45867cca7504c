// State that survives system calls, faults and handlers.
#include "check.h"

#include <xmmintrin.h>

#define EACH_VECTOR ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
#define KEPT "rbx,rbp,rdx,r8,r9,r10,r12,r13,r14,r15"

struct state {
    uint64_t vectors[16][4];
    uint64_t general[10];
};

// Loads `state`, calls `code` with `argument` in RDI, and stores `state`. RSI holds `state`
// throughout. Every CPU with SGX2 has AVX.
void call_with(void *argument, struct state *state, const void *code);
__asm__(".text\n"
        "call_with:\n"
        ".irp r,rbx,rbp,r12,r13,r14,r15\n push %\\r\n .endr\n"
        "mov %rdx, %rax\n" EACH_VECTOR "vmovdqu \\n*32(%rsi), %ymm\\n\n .endr\n"
        ".set at, 512\n .irp r," KEPT "\n mov at(%rsi), %\\r\n .set at, at+8\n .endr\n"
        "call *%rax\n" EACH_VECTOR "vmovdqu %ymm\\n, \\n*32(%rsi)\n .endr\n"
        ".set at, 512\n .irp r," KEPT "\n mov %\\r, at(%rsi)\n .set at, at+8\n .endr\n"
        ".irp r,r15,r14,r13,r12,rbp,rbx\n pop %\\r\n .endr\n"
        "vzeroupper\n ret\n");

// close(RDI), with the carry flag and the red zone checked on return.
#define CLOSING                                                                                    \
    "mov %rbx, -8(%rsp)\n mov %rbp, -128(%rsp)\n stc\n"                                            \
    "mov $3, %eax\n syscall\n"                                                                     \
    "jnc 1f\n cmp %rbx, -8(%rsp)\n jne 1f\n cmp %rbp, -128(%rsp)\n jne 1f\n ret\n 1: ud2\n"

// Once in the program's text, where `occlum build` patches it, and once as data to copy.
extern const char closing[], closing_bytes[], closing_end[];
__asm__(".text\n .p2align 4\n .type closing, @function\n"
        "closing: .cfi_startproc\n" CLOSING ".cfi_endproc\n .size closing, .-closing\n"
        ".section .rodata\n closing_bytes:\n" CLOSING "closing_end:\n .text\n");

static void check_kept(const void *code, void *argument) {
    enum { DEFAULT_MXCSR = 0x1f80, ROUND_UP = DEFAULT_MXCSR | _MM_ROUND_UP };
    struct state before;
    for (size_t i = 0; i < sizeof before; i++) {
        ((unsigned char *)&before)[i] = i % 251 + 1;
    }
    struct state after = before;
    _mm_setcsr(ROUND_UP);
    call_with(argument, &after, code);
    unsigned mxcsr = _mm_getcsr();
    _mm_setcsr(DEFAULT_MXCSR);
    CHECK(memcmp(&before, &after, sizeof before) == 0 && mxcsr == ROUND_UP);
}

static void *map_store(void) {
    return map_code("\xc6\x07\x01\xc3", 4); // mov byte [rdi], 1; ret
}

CASE(system_call_in_the_program_keeps_registers) {
    check_kept(closing, (void *)-1L);
}

CASE(system_call_in_jit_memory_keeps_registers) {
    check_kept(map_code(closing_bytes, closing_end - closing_bytes), (void *)-1L);
}

CASE(system_call_that_reaches_the_host_keeps_registers) {
    check_kept(closing, (void *)STDIN_FILENO);
}

CASE(system_call_in_jit_memory_returns_its_result) {
    long (*call)(long) = map_code("\x89\xf8\x0f\x05\xc3", 5); // mov eax, edi; syscall; ret
    CHECK(call(SYS_getpid) == getpid());
}

CASE(first_touch_keeps_registers) {
    char *p = mmap(NULL, 64 * MIB, RW, ANON | MAP_NORESERVE, -1, 0);
    CHECK(p != MAP_FAILED);
    check_kept(map_store(), p + 40 * MIB);
    CHECK(p[40 * MIB] == 1);
}

static void clobber_and_fix(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    CHECK(_MM_GET_ROUNDING_MODE() == _MM_ROUND_NEAREST);
    __asm__ volatile("vzeroall");
    CHECK(mprotect(info->si_addr, PAGE, RW) == 0);
}

CASE(handler_keeps_registers) {
    char *p = map(PAGE, PROT_NONE);
    handle(SIGSEGV, clobber_and_fix, 0);
    check_kept(map_store(), p);
    CHECK(*p == 1);
}
