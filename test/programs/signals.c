// Signal handlers, for faults and for signals that a program sends itself.
#include "check.h"

#include <ucontext.h>

static char trail[16];
static volatile size_t trail_length;
static volatile siginfo_t seen;

static void note(char mark) {
    trail[trail_length++ % sizeof trail] = mark;
}

// Whether the handlers left just these marks since the last call.
static bool trail_is(const char *marks) {
    size_t length = trail_length;
    trail_length = 0;
    return length == strlen(marks) && memcmp(trail, marks, length) == 0;
}

static void record(int number, siginfo_t *info, void *context) {
    (void)context;
    seen = *info;
    note(number == SIGUSR1 ? '1' : '2');
}

static void mask(int how, int number) {
    sigset_t set;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, number) == 0);
    CHECK(sigprocmask(how, &set, NULL) == 0);
}

static bool is_blocked(int number) {
    sigset_t set;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &set) == 0);
    return sigismember(&set, number);
}

static bool reported(int code, const void *address) {
    return last_fault.si_code == code && last_fault.si_addr == address;
}

CASE(null_page_is_a_mapping_error) {
    CHECK(try_read((void *)24) == SIGSEGV && reported(SEGV_MAPERR, (void *)24));
    CHECK(try_call(NULL) == SIGSEGV && reported(SEGV_MAPERR, NULL));
}

CASE(protection_fault_has_no_address) {
    CHECK(try_read((void *)(1L << 62)) == SIGSEGV && reported(SI_KERNEL, NULL));
}

CASE(division_by_zero_raises_sigfpe) {
    char *code = map_code("\x31\xc9\xf7\xf1\xc3", 5); // xor ecx, ecx; div ecx; ret
    CHECK(try_call(code) == SIGFPE && reported(FPE_INTDIV, code + 2));
}

CASE(ud2_raises_sigill) {
    char *code = map_code("\x0f\x0b", 2);
    CHECK(try_call(code) == SIGILL && reported(ILL_ILLOPN, code));
}

CASE(int3_raises_sigtrap_and_resumes_after_it) {
    handle(SIGTRAP, record, 0);
    CHECK(try_call(map_code("\xcc\xc3", 2)) == 0 && trail_is("2"));
    CHECK(seen.si_signo == SIGTRAP && seen.si_code == SI_KERNEL);
}

static void unprotect(int number, siginfo_t *info, void *context) {
    (void)number;
    const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    note(registers[REG_ERR] & 2 ? 'w' : 'r');
    CHECK(registers[REG_TRAPNO] == 14);
    CHECK(mprotect((char *)info->si_addr - (long)info->si_addr % PAGE, PAGE, RW) == 0);
}

CASE(handler_fixes_the_page_and_returns) {
    volatile char *p = map(2 * PAGE, PROT_NONE);
    handle(SIGSEGV, unprotect, 0);
    p[5] = 7;
    CHECK(p[PAGE] == 0 && p[5] == 7 && trail_is("wr"));
}

static void skip_ud2(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    ucontext_t *interrupted = context;
    interrupted->uc_mcontext.gregs[REG_RIP] += 2;
    interrupted->uc_mcontext.gregs[REG_RAX] += 41;
    interrupted->uc_mcontext.fpregs->_xmm[3].element[0] = 99;
    sigaddset(&interrupted->uc_sigmask, SIGUSR2);
}

CASE(handler_edits_registers_and_mask) {
    int rax = 1;
    int xmm3;
    handle(SIGILL, skip_ud2, 0);
    __asm__ volatile("movd %0, %%xmm3; ud2; movd %%xmm3, %1" : "+a"(rax), "=r"(xmm3) : : "xmm3");
    CHECK(rax == 42 && xmm3 == 99 && is_blocked(SIGUSR2));
    mask(SIG_UNBLOCK, SIGUSR2);
}

static stack_t alternate;

static void check_stack(int number, siginfo_t *info, void *context) {
    stack_t now;
    CHECK((size_t)((char *)&now - (char *)alternate.ss_sp) < alternate.ss_size);
    CHECK(sigaltstack(NULL, &now) == 0 && now.ss_flags == SS_ONSTACK);
    FAILS(sigaltstack(&alternate, NULL), EPERM);
    record(number, info, context);
}

static void use_alternate_stack(void) {
    alternate = (stack_t){.ss_sp = map(16 * PAGE, RW), .ss_size = 16 * PAGE};
    CHECK(sigaltstack(&alternate, NULL) == 0);
}

CASE(handler_runs_on_an_untouched_alternate_stack) {
    use_alternate_stack();
    handle(SIGUSR1, check_stack, SA_ONSTACK);
    CHECK(raise(SIGUSR1) == 0 && trail_is("1"));
    FAILS(sigaltstack(&(stack_t){.ss_sp = alternate.ss_sp, .ss_size = 16}, NULL), ENOMEM);
}

CASE(stack_overflow_is_caught_on_the_alternate_stack) {
    use_alternate_stack();
    char *recursion = map_code("\xe8\xfb\xff\xff\xff", 5); // call itself
    CHECK(try_call(recursion) == SIGSEGV);
    long depth = (char *)&recursion - (char *)last_fault.si_addr;
    CHECK(depth > 7 * MIB && depth < 9 * MIB);
}

CASE(kill_names_the_sender) {
    handle(SIGUSR1, record, 0);
    CHECK(kill(getpid(), SIGUSR1) == 0 && trail_is("1"));
    CHECK(seen.si_code == SI_USER && seen.si_pid == getpid());
    CHECK(raise(SIGUSR1) == 0 && trail_is("1") && seen.si_code == SI_TKILL);
}

CASE(blocked_signal_waits_and_is_delivered_once) {
    sigset_t pending;
    handle(SIGUSR1, record, 0);
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0 && trail_is(""));
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(trail_is("1"));
}

CASE(ignoring_drops_a_pending_signal) {
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(raise(SIGUSR1) == 0 && signal(SIGUSR1, SIG_IGN) != SIG_ERR);
    handle(SIGUSR1, record, 0);
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(raise(SIGWINCH) == 0 && trail_is(""));
}

static void nest(int number, siginfo_t *info, void *context) {
    (void)info, (void)context;
    note(is_blocked(number) ? '[' : '(');
    CHECK(raise(SIGUSR2) == 0 && try_read(NULL) == SIGSEGV);
    note('.');
}

CASE(handlers_nest) {
    handle(SIGUSR2, record, 0);
    handle(SIGUSR1, nest, 0);
    CHECK(raise(SIGUSR1) == 0 && trail_is("[2.") && !is_blocked(SIGUSR1));
    handle(SIGUSR1, nest, SA_NODEFER);
    CHECK(raise(SIGUSR1) == 0 && trail_is("(2."));
}

CASE(handler_mask_defers_a_nested_signal) {
    struct sigaction action = {.sa_sigaction = nest, .sa_flags = SA_SIGINFO};
    handle(SIGUSR2, record, 0);
    CHECK(sigaddset(&action.sa_mask, SIGUSR2) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
    CHECK(raise(SIGUSR1) == 0 && trail_is("[.2"));
}

CASE(resethand_handles_once) {
    handle(SIGUSR1, record, (int)SA_RESETHAND);
    CHECK(raise(SIGUSR1) == 0 && trail_is("1") && signal(SIGUSR1, SIG_DFL) == SIG_DFL);
}

CASE(sigkill_cannot_be_caught_or_blocked) {
    FAILS(signal(SIGKILL, SIG_IGN), EINVAL);
    FAILS(kill(getpid(), 65), EINVAL);
    mask(SIG_BLOCK, SIGKILL);
    CHECK(!is_blocked(SIGKILL));
}
