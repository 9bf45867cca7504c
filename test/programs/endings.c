// Ways for a program to end. Name one case: none returns.
#include "check.h"

#include <sys/resource.h>

__attribute__((constructor)) static void leave_no_core(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

static void prepare_to_die(int number) {
    CHECK(signal(number, SIG_DFL) != SIG_ERR);
}

static void die_running(int number, const char *code) {
    prepare_to_die(number);
    try_call(map_code(code, (long)strlen(code)));
}

#define EXIT_CASE(code)                                                                            \
    CASE(exit_##code) {                                                                            \
        printf("unfinished line");                                                                 \
        exit(code);                                                                                \
    }

EXIT_CASE(0)
EXIT_CASE(1)
EXIT_CASE(128)
EXIT_CASE(255)
EXIT_CASE(259)

CASE(last_thread_exits) {
    syscall(SYS_exit, 7);
}

CASE(aborts) {
    abort();
}

CASE(terminates_itself) {
    raise(SIGTERM);
}

CASE(kills_itself) {
    raise(SIGKILL);
}

CASE(reads_null) {
    prepare_to_die(SIGSEGV);
    try_read(NULL);
}

CASE(faults_with_sigsegv_blocked) {
    sigset_t all;
    CHECK(sigfillset(&all) == 0 && sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    try_read(NULL);
}

CASE(overflows_the_stack_with_no_room_for_the_handler) {
    try_call(map_code("\xe8\xfb\xff\xff\xff", 5)); // call itself
}

CASE(divides_by_zero) {
    die_running(SIGFPE, "\x31\xc9\xf7\xf1"); // xor ecx, ecx; div ecx
}

CASE(runs_ud2) {
    die_running(SIGILL, "\x0f\x0b");
}

CASE(runs_int3) {
    die_running(SIGTRAP, "\xcc");
}

CASE(reads_past_a_file) {
    prepare_to_die(SIGBUS);
    try_read(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, filled_file("f", 1, 1), PAGE));
}
