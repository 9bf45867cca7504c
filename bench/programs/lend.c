// The programs of bench/lend.py. Results go to standard output, and seconds to standard error.
// Usage: lend powers MIB, or lend hold MIB
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define THREADS 2
#define ORDER 512
#define PRIME 65521

typedef uint32_t matrix[ORDER][ORDER];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (memory == NULL) {
        abort();
    }
    return memory;
}

struct job {
    matrix **powers;
    long done, count;
};

// Keeps every power of a matrix, as a table for later steps would.
static void *multiply(void *argument) {
    struct job *job = argument;
    for (; job->done < job->count; job->done++) {
        matrix *base = job->powers[0];
        matrix *last = job->powers[job->done - 1];
        matrix *next = job->powers[job->done] = allocate(sizeof(matrix));
        for (int row = 0; row < ORDER; row++) {
            uint32_t sums[ORDER] = {0};
            for (int step = 0; step < ORDER; step++) {
                for (int column = 0; column < ORDER; column++) {
                    sums[column] += (*last)[row][step] * (*base)[step][column];
                }
            }
            for (int column = 0; column < ORDER; column++) {
                (*next)[row][column] = sums[column] % PRIME;
            }
        }
    }
    return NULL;
}

// Prints the time of each quarter, and then a hash of all the powers.
static void powers(long bytes) {
    long count = bytes / (long)sizeof(matrix) / THREADS;
    static struct job jobs[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (struct job){.powers = allocate(count * sizeof(matrix *)), .done = 1};
        jobs[i].powers[0] = allocate(sizeof(matrix));
        for (uint32_t cell = 0; cell < ORDER * ORDER; cell++) {
            (*jobs[i].powers[0])[cell / ORDER][cell % ORDER] =
                (cell * 2654435761U >> (8 + i)) % 100;
        }
    }
    for (int quarter = 1; quarter <= 4; quarter++) {
        pthread_t threads[THREADS];
        double began = now();
        for (int i = 0; i < THREADS; i++) {
            jobs[i].count = count * quarter / 4;
            pthread_create(&threads[i], NULL, multiply, &jobs[i]);
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
        }
        fprintf(stderr, "%f\n", now() - began);
    }
    uint64_t hash = 0;
    for (long power = 0; power < count * THREADS; power++) {
        const uint32_t *cells = (uint32_t *)jobs[power % THREADS].powers[power / THREADS];
        for (long cell = 0; cell < ORDER * ORDER; cell++) {
            hash = hash * 31 + cells[cell];
        }
    }
    printf("%lx\n", hash);
}

// 16 MiB of code, which jumps from each page to the next.
void walk_code(void);
__asm__(".text\n.balign 4096\nwalk_code:\n.rept 4096\njmp 1f\n.balign 4096\n1:\n.endr\nret");

// Holds data until its input ends, and then runs all its code.
static void hold(long bytes) {
    static char *volatile data;
    data = memset(allocate(bytes), 1, bytes);
    walk_code();
    puts("ready");
    fflush(stdout);
    getchar();
    double began = now();
    walk_code();
    fprintf(stderr, "%f\n", now() - began);
    printf("%d\n", data[bytes - 1]);
}

int main(int count, char **arguments) {
    if (count != 3) {
        return 2;
    }
    (strcmp(arguments[1], "powers") == 0 ? powers : hold)(atol(arguments[2]) << 20);
}
