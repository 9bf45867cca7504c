// What a serving enclave is asked to run. Most cases are steered from outside, and never pass.
#include "check.h"

#include <pthread.h>
#include <sys/wait.h>

static void say_ready(void) {
    CHECK(write(1, "ready\n", 6) == 6);
}

static void *stay(void *unused) {
    for (;;) {
        pause();
    }
    return unused;
}

CASE(leads_a_group) {
    CHECK(getsid(0) != getpid() && getpgrp() == getpid() && getppid() == 1);
}

CASE(has_only_allowed_variables) {
    const char *example = getenv("EXAMPLE");
    CHECK(example && strcmp(example, "given") == 0 && !getenv("OTHER"));
}

CASE(has_no_input) {
    FAILS(fcntl(0, F_GETFD), EBADF);
    FAILS(fcntl(3, F_GETFD), EBADF);
}

CASE(copies) {
    char buffer[4096];
    for (ssize_t length; (length = read(0, buffer, sizeof(buffer))) > 0;) {
        CHECK(write(1, buffer, length) == length);
    }
    _exit(7);
}

CASE(floods) {
    for (;;) {
        say_ready();
    }
}

CASE(closes_output_and_stays) {
    say_ready();
    close(1);
    stay(NULL);
}

CASE(spins) {
    say_ready();
    for (volatile long turns = 0;; turns++) {
    }
}

CASE(crashes) {
    signal(SIGSEGV, SIG_DFL);
    *(volatile char *)map(PAGE, PROT_NONE) = 1;
}

CASE(leaves_an_orphan) {
    if (fork() == 0) {
        stay(NULL);
    }
    _exit(3);
}

CASE(works) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, stay, NULL) == 0);
    map_filled(MIB, 1);
    char path[32];
    snprintf(path, sizeof path, "/tmp/%d", getpid());
    put_text(path, "text");
    CHECK(unlink(path) == 0);
    if (fork() == 0) {
        _exit(0);
    }
    CHECK(wait(NULL) > 0);
}

CASE(writes_a_file) {
    put_text("/kept", "text");
}

CASE(finds_the_file) {
    CHECK(has_text("/kept", "text"));
}

CASE(fills_its_memory) {
    char *pages = mmap(NULL, GIB / 4, RW, ANON | MAP_NORESERVE, -1, 0);
    CHECK(pages != MAP_FAILED);
    memset(pages, 1, GIB / 4);
}

// Each pipe, and each split of a mapping, takes some of the LibOS heap.
CASE(fills_the_libos) {
    char *pages = mmap(NULL, 4 * GIB, PROT_NONE, ANON, -1, 0);
    CHECK(pages != MAP_FAILED);
    for (long at = 0; at < 4 * GIB; at += 2 * PAGE) {
        int ends[2];
        (void)!pipe(ends);
        mprotect(pages + at, PAGE, PROT_READ);
    }
}

CASE(fills_with_threads) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 16 * PAGE);
    for (pthread_t thread; pthread_create(&thread, &small, stay, NULL) == 0;) {
    }
}

CASE(fills_with_files) {
    static const char page[PAGE] = {1};
    int file = open("/dev/shm/big", O_WRONLY | O_CREAT, 0600);
    while (write(file, page, PAGE) > 0) {
    }
    CHECK(errno == ENOSPC && unlink("/dev/shm/big") == 0 && close(file) == 0);
}
