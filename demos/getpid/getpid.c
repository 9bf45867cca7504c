// Prints the nanoseconds that a call of getpid takes, as the best of several rounds.
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 10, CALLS = 500000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(void) {
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int call = 0; call < CALLS; call++) {
            getpid();
        }
        double time = (now() - start) / CALLS;
        best = round == 0 || time < best ? time : best;
    }
    printf("%.0f\n", best);
    return 0;
}
