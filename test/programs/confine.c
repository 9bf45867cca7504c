// Runs a static program where no call of its can reach anything of the machine's:
//
//     confine PROGRAM [ARGUMENT...]
//
// It is never the real root. It has namespaces and a session of its own, an empty root folder in
// memory, and little room. As in an enclave, it is process 2 and no file's mode stops it.
// The status is 77 if this machine gives such a user no namespaces.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOBODY = 65534, UNAVAILABLE = 77, BROKEN = 78, MIB = 1 << 20 };

#define NEED(condition) ((condition) ? (void)0 : give_up(#condition, BROKEN))
// Some systems refuse the namespaces, and some only the rights that come with them.
#define WANT(condition) ((condition) ? (void)0 : give_up(#condition, UNAVAILABLE))

static _Noreturn void give_up(const char *what, int status) {
    perror(what);
    _exit(status);
}

static bool map_to_root(const char *path, unsigned id) {
    int file = open(path, O_WRONLY);
    return dprintf(file, "0 %u 1", id) > 0 && close(file) == 0;
}

static void enter_namespaces(void) {
    if (getuid() == 0 || geteuid() == 0) {
        WANT(setgroups(0, NULL) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0);
        WANT(setresuid(NOBODY, NOBODY, NOBODY) == 0);
        // The change of user has made /proc/self root's.
        NEED(prctl(PR_SET_DUMPABLE, 1) == 0);
    }
    unsigned user = geteuid(), group = getegid();
    WANT(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC) == 0);
    int groups = open("/proc/self/setgroups", O_WRONLY);
    WANT(dprintf(groups, "deny") > 0 && close(groups) == 0);
    WANT(map_to_root("/proc/self/uid_map", user) && map_to_root("/proc/self/gid_map", group));
}

static void leave_the_machines_files(void) {
    WANT(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    WANT(mount("scratch", "/tmp", "tmpfs", MS_NOSUID | MS_NODEV, "size=64m,nr_inodes=4096") == 0);
    NEED(chdir("/tmp") == 0 && syscall(SYS_pivot_root, ".", ".") == 0);
    NEED(umount2(".", MNT_DETACH) == 0 && chdir("/") == 0);
}

static void limit(int resource, rlim_t most) {
    NEED(setrlimit(resource, &(struct rlimit){most, most}) == 0);
}

static void limit_everything(void) {
    limit(RLIMIT_AS, 256 * MIB);
    limit(RLIMIT_FSIZE, 16 * MIB);
    limit(RLIMIT_NPROC, 32);
    limit(RLIMIT_NOFILE, 1024);
    limit(RLIMIT_CPU, 240);
    limit(RLIMIT_CORE, 0);
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
        NEED(capability == CAP_DAC_OVERRIDE || prctl(PR_CAPBSET_DROP, capability) == 0);
    }
    NEED(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
}

// Returns in a child. The parent ends as the child does.
static void descend(void) {
    pid_t child = fork();
    NEED(child >= 0);
    if (child > 0) {
        int status;
        NEED(waitpid(child, &status, 0) == child);
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}

int main(int argc, char **argv) {
    NEED(argc > 1);
    closefrom(STDERR_FILENO + 1);
    int program = open(argv[1], O_RDONLY | O_CLOEXEC);
    NEED(program >= 0);
    enter_namespaces();
    descend();
    // Every process of the namespace ends with this one.
    NEED(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setsid() == 1);
    leave_the_machines_files();
    limit_everything();
    descend();
    fexecve(program, argv + 1, (char *[]){NULL});
    give_up(argv[1], BROKEN);
}
