// Named cases that check themselves. check.c has main():
//
//     PROGRAM [-C FOLDER] [CASE...]    runs the cases, or all; with -C, each in FOLDER/CASE
//     PROGRAM --list                   names them
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define GIB (1L << 30)
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define ANON (MAP_PRIVATE | MAP_ANONYMOUS)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// The LibOS's call for memory outside the enclave.
#define SYS_host_area 400
#define AREA_MAP 0L
#define AREA_UNMAP 1L
#define AREA_ROOM 2L
#define AREA_MAP_FILE 3L
#define AREA_TAKE_SEAT 4L
#define AREA_SEATS 5L
#define AREA_WAIT 6L
#define AREA_WAKE 7L

#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        add_case(#name, name);                                                                     \
    }                                                                                              \
    static void name(void)

// Ends the case unless the condition holds.
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
// Ends the case unless the call returns -1 with this errno.
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))

void add_case(const char *name, void (*run)(void));
_Noreturn void fail(const char *file, int line, const char *what);

// Each makes one access and returns the signal that it raised, or 0.
int try_read(const void *address);
int try_write(void *address);
int try_call(void *address);
// The details of that signal.
extern siginfo_t last_fault;

void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags);

// Starts a child that exits with 0 unless a check fails.
pid_t start_child(void (*run)(void));
// Whether a child ends so.
bool succeeds(pid_t child);
bool dies_of(pid_t child, int signal);
// Blocks a signal, so that `take_signal` can wait for it.
void block_signal(int number);
siginfo_t take_signal(int number);

// Anonymous private memory.
char *map(long length, int protection);
// The same, writable and full of one byte.
char *map_filled(long length, int byte);
// The same, at exactly this address.
void map_over(char *address, long length, int protection);
// An address at which this much is unmapped.
char *free_range(long length);
// Executable memory that starts with this code.
void *map_code(const void *code, long length);
// Whether the page is mapped. This does not touch it.
bool is_mapped(const void *page);
bool holds(const void *start, long length, int byte);

// A new file that is full of one byte, open for reading and writing at offset 0.
int filled_file(const char *path, long length, int byte);
void put_text(const char *path, const char *text);
bool has_text(const char *path, const char *text);
struct stat status_of(const char *path);
// Whether the folder lists just these names, which are sorted and each followed by a blank.
bool lists(const char *path, const char *names);

#endif
