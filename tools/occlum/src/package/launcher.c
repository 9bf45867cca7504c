// build/bin/NAME of a package. It starts build/lib/NAME under the loader and the libraries that
// the package carries, and itself needs no C library, no /proc and no relocations.
#include <elf.h>
#include <linux/limits.h>
#include <stddef.h>
#include <sys/syscall.h>

enum { MAX_LINKS = 40, NOT_STARTED = 127, STDERR = 2 };

__asm__(".text\n"
        ".globl _start\n"
        "_start:\n"
        "    mov %rsp, %rdi\n"
        "    call launch\n");

static long call(long number, long first, long second, long third) {
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}

static size_t length(const char *text) {
    size_t count = 0;
    while (text[count]) {
        count++;
    }
    return count;
}

static void complain(const char *text) {
    call(SYS_write, STDERR, (long)text, (long)length(text));
}

// Any byte that is not printable ASCII is written as `\xNN`, so that a terminal obeys none.
static void complain_escaped(const char *text) {
    for (; *text; text++) {
        unsigned char byte = *text;
        const char *digits = "0123456789abcdef";
        char plain[] = {*text, 0};
        char escape[] = {'\\', 'x', digits[byte / 16], digits[byte % 16], 0};
        complain(byte >= ' ' && byte <= '~' ? plain : escape);
    }
}

_Noreturn static void fail(const char *path, const char *reason) {
    complain("occlum: cannot start ");
    complain_escaped(path);
    complain(reason);
    call(SYS_exit_group, NOT_STARTED, 0, 0);
    __builtin_unreachable();
}

// Puts `text` at an offset of a path of PATH_MAX bytes, and returns the offset after it.
static size_t put(char *path, size_t offset, const char *text) {
    if (offset + length(text) >= PATH_MAX) {
        fail(text, ": the package's path is too long; move it\n");
    }
    while ((path[offset] = *text++)) {
        offset++;
    }
    return offset;
}

static size_t name_offset(const char *path) {
    size_t offset = length(path);
    while (offset > 0 && path[offset - 1] != '/') {
        offset--;
    }
    return offset;
}

// The path that this program was started by, which the kernel leaves after the environment.
static const char *started_as(char **environment) {
    while (*environment) {
        environment++;
    }
    for (char **pair = environment + 1; (size_t)pair[0] != AT_NULL; pair += 2) {
        if ((size_t)pair[0] == AT_EXECFN) {
            return pair[1];
        }
    }
    fail("this program", ": the kernel does not say where it is\n");
}

static void follow_links(char *path) {
    static char target[PATH_MAX];
    for (int count = 0; count < MAX_LINKS; count++) {
        long size = call(SYS_readlink, (long)path, (long)target, PATH_MAX - 1);
        if (size <= 0) {
            return;
        }
        target[size] = '\0';
        put(path, target[0] == '/' ? 0 : name_offset(path), target);
    }
}

// Gives the path of the file with the same name as `own` in another folder.
static void namesake(char *path, const char *own, const char *folder) {
    put(path, 0, own);
    size_t name = name_offset(own);
    put(path, put(path, name, folder), own + name);
}

// `stack` holds the number of arguments, the arguments, a null and the environment.
_Noreturn void launch(char **stack) {
    size_t count = (size_t)stack[0];
    char **given = stack + 1;
    char **environment = given + count + 1;

    char own[PATH_MAX];
    char loader[PATH_MAX];
    char program[PATH_MAX];
    put(own, 0, started_as(environment));
    follow_links(own);
    // The process is named after the link by which the loader is started.
    namesake(loader, own, "../lib/loader/");
    namesake(program, own, "../lib/");

    // The folder's own path will not do, since it may hold a colon.
    const char *arguments[count + 6];
    const char **next = arguments;
    *next++ = own;
    *next++ = "--inhibit-cache";
    *next++ = "--library-path";
    *next++ = "$ORIGIN";
    *next++ = program;
    for (size_t index = 1; index < count; index++) {
        *next++ = given[index];
    }
    *next = NULL;
    call(SYS_execve, (long)loader, (long)arguments, (long)environment);
    fail(loader, "; unpack the whole package with its links, and link to this program rather than "
                 "copy it\n");
}
