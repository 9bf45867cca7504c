// Runs the cases of cases.s. With an argument it also checks how many calls each redirected.
#include <stdio.h>

struct test_case {
    const char *name;
    unsigned (*run)(void);
    long result, redirected;
};
// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker gives these names.
extern struct test_case __start_cases[], __stop_cases[];

static long redirected_calls(void) {
    long count;
    __asm__ volatile("mov %%gs:8, %0" : "=r"(count) : : "memory");
    return count;
}

int main(int argc, char **argv) {
    (void)argv;
    int failed = 0;
    for (struct test_case *c = __start_cases; c < __stop_cases; c++) {
        long before = argc > 1 ? redirected_calls() : 0;
        long result = c->run();
        long redirected = argc > 1 ? redirected_calls() - before : c->redirected;
        printf("%s: %ld, %ld redirected\n", c->name, result, redirected);
        failed |= result != c->result || redirected != c->redirected;
    }
    return failed;
}
