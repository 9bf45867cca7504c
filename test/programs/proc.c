// /proc, /sys and the links in /dev.
#include "concurrent.h"

#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

// The result lasts until the next call, as those of text_of and target_of do.
__attribute__((format(printf, 1, 2))) static const char *format(const char *pattern, ...) {
    static char text[2 * PAGE];
    va_list values;
    va_start(values, pattern);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): wrong when one run has several files.
    vsnprintf(text, sizeof text, pattern, values);
    va_end(values);
    return text;
}

static const char *text_of(const char *path) {
    static char text[MIB];
    FILE *file = fopen(path, "r");
    CHECK(file != NULL);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    CHECK(fclose(file) == 0);
    return text;
}

static const char *target_of(const char *path) {
    static char text[PAGE];
    long length = readlink(path, text, sizeof text - 1);
    CHECK(length > 0);
    text[length] = 0;
    return text;
}

static long number_after(const char *path, const char *label) {
    const char *found = strstr(text_of(path), label);
    CHECK(found != NULL);
    return strtol(found + strlen(label), NULL, 10);
}

// A field of a process's stat, from the third on.
static const char *field(pid_t process, int number) {
    const char *at = strrchr(text_of(format("/proc/%d/stat", process)), ')');
    for (int i = 2; i < number && at != NULL; i++) {
        at = strchr(at + 1, ' ');
    }
    CHECK(at != NULL);
    return at + 1;
}

static bool same(const char *one, const char *other) {
    return strcmp(one, other) == 0;
}

static void *look_at_own_task(void *unused) {
    CHECK(prctl(PR_SET_NAME, "second") == 0 && has_text("/proc/thread-self/comm", "second\n"));
    CHECK(same(target_of("/proc/thread-self"), format("%d/task/%d", getpid(), gettid())));
    CHECK(number_after("/proc/self/status", "Threads:") == 2);
    CHECK(number_after("/proc/thread-self/status", "\nPid:") == gettid());
    return unused;
}

CASE(self_is_the_caller) {
    char folder[PAGE];
    CHECK(same(target_of("/proc/self"), format("%d", getpid())));
    CHECK(lists("/proc/self/task", format("%d ", getpid())));
    CHECK(getcwd(folder, sizeof folder) != NULL && same(target_of("/proc/self/cwd"), folder));
    CHECK(same(target_of("/proc/self/root"), "/"));
    CHECK(strncmp(text_of(SELF), "\177ELF", 4) == 0);
    CHECK(same(text_of("/proc/self/cmdline"), program_invocation_name));
    CHECK(same(text_of("/proc/self/environ"), environ[0] == NULL ? "" : environ[0]));
    CHECK(number_after("/proc/self/limits", "Max open files") == sysconf(_SC_OPEN_MAX));
    join(start(look_at_own_task, NULL));
}

CASE(a_child_is_there_until_it_is_reaped) {
    siginfo_t info;
    pid_t child = CHILD(pause());
    CHECK(strtol(field(child, 4), NULL, 10) == getpid() && *field(child, 52) == '0');
    CHECK((uintptr_t)strtol(field(child, 28), NULL, 10) - (uintptr_t)&info < MIB);
    CHECK(kill(child, SIGKILL) == 0 && waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0);
    CHECK(*field(child, 3) == 'Z' && reap(child) == 128 + SIGKILL);
    FAILS(access(format("/proc/%d", child), F_OK), ENOENT);
}

CASE(a_descriptor_link_follows_its_file) {
    CHECK(dup2(filled_file("old", 1, 'f'), 70) == 70 && rename("old", "new") == 0);
    const char *path = format("%s/new", target_of("/proc/self/cwd"));
    CHECK(same(target_of("/proc/self/fd/70"), path) && unlink("new") == 0);
    CHECK(strstr(target_of("/dev/fd/70"), "/new (deleted)") != NULL && has_text("/dev/fd/70", "f"));
    CHECK(close(70) == 0);
    FAILS(open("/dev/fd/70", O_RDONLY), ENOENT);
    CHECK(dup2(memfd_create("name", 0), 70) == 70);
    CHECK(same(target_of("/dev/fd/70"), "/memfd:name (deleted)"));
}

CASE(a_pipe_is_reopened_through_its_link) {
    struct ends ends = new_pipe(0);
    struct stat status;
    CHECK(dup2(ends.in, STDIN_FILENO) == STDIN_FILENO && stat("/dev/stdin", &status) == 0);
    CHECK(S_ISFIFO(status.st_mode) && same(target_of("/dev/stdin"), "/proc/self/fd/0"));
    CHECK(same(target_of("/dev/fd/0"), format("pipe:[%lu]", status.st_ino)));
    put(open(format("/dev/fd/%d", ends.out), O_WRONLY), 'x');
    CHECK(get(open("/dev/stdin", O_RDONLY)) == 'x');
}

CASE(maps_shows_ranges_permissions_and_names) {
    char *start = map(3 * PAGE, PROT_NONE) + PAGE;
    int file = filled_file("mapped", 2 * PAGE, 0);
    CHECK(mmap(start, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, PAGE) == start);
    const char *maps = text_of("/proc/self/maps");
    CHECK(strstr(maps, format("%08lx-%08lx r--p 00001000 ", (long)start, (long)start + PAGE)));
    CHECK(strstr(maps, format(" %s/mapped\n", target_of("/proc/self/cwd"))));
    CHECK(strstr(maps, " [stack]\n") && strstr(maps, target_of(SELF)));
}

CASE(memory_figures_follow_use) {
    struct sysinfo info;
    long size = number_after("/proc/self/statm", "");
    long resident = number_after("/proc/self/status", "VmRSS:");
    map_filled(8 * MIB, 1);
    CHECK(number_after("/proc/self/statm", "") >= size + 8 * MIB / PAGE);
    CHECK(number_after("/proc/self/status", "VmRSS:") >= resident + 4096);
    long total = number_after("/proc/meminfo", "MemTotal:");
    CHECK(sysinfo(&info) == 0 && total == (long)(info.totalram * info.mem_unit / 1024));
    CHECK(total - number_after("/proc/meminfo", "MemFree:") >= 8192);
    CHECK(number_after("/proc/meminfo", "Slab:") > 0);
}

CASE(the_machine_is_described_as_the_calls_describe_it) {
    struct utsname names;
    CHECK(uname(&names) == 0 && strstr(text_of("/proc/version"), names.release));
    CHECK(has_text("/proc/sys/kernel/hostname", format("%s\n", names.nodename)));
    CHECK(has_text("/proc/sys/kernel/osrelease", format("%s\n", names.release)));
    CHECK(strstr(text_of("/proc/cpuinfo"), format("processor\t: %d\n", get_nprocs() - 1)));
    CHECK(strstr(text_of("/proc/cpuinfo"), " sse2 ") && strstr(text_of("/proc/stat"), "\ncpu0 "));
    CHECK(*text_of("/sys/devices/system/cpu/online") == '0');
    CHECK(strstr(text_of("/proc/mounts"), " /proc proc ") && strchr(text_of("/proc/loadavg"), '/'));
    CHECK(strstr(text_of("/proc/filesystems"), "\tproc\n") && strchr(text_of("/proc/uptime"), '.'));
}

CASE(a_generated_file_is_fresh_at_each_read_and_cannot_be_mapped) {
    int file = open("/proc/self/comm", O_RDONLY);
    CHECK(get(file) > 0 && prctl(PR_SET_NAME, "renamed") == 0);
    CHECK(lseek(file, 0, SEEK_SET) == 0 && get(file) == 'r');
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0), ENODEV);
    FAILS(mkdir("/proc/new", 0755), ENOENT);
}
