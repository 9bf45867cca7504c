//! The arguments of each call, as a letter for each.
//!
//! | Letter | Argument | Letter | Argument |
//! |---|---|---|---|
//! | `i` | An `int` | `s` | A string |
//! | `l` | A `long` or a size | `v` | A list of strings |
//! | `p` | A pointer, or bits | `w` | Bytes that are read, as many as the next argument says |
//! | `d` | A directory's descriptor | `r` | Bytes that are filled, as many as the result says |
//! | `m` | A mode | `a` | A socket address, whose length is next |
//! | `c` | A mode that `O_CREAT` uses | `f` | Two descriptors that are filled |
//! | `g` | A signal | `t` | A `struct timespec` |
//!
//! A capital is a set of [`super::constants`].

/// Each signature, with the calls that have it.
const SIGNATURES: &str = "
: getpid gettid getppid getpgrp setsid getuid geteuid getgid getegid fork vfork sync pause sched_yield
  munlockall rt_sigreturn inotify_init
i: close dup fsync fdatasync syncfs fchdir exit exit_group getpgid getsid setuid setgid setfsuid
  setfsgid alarm epoll_create eventfd sched_getscheduler sched_get_priority_min
  sched_get_priority_max timer_delete timer_getoverrun
ii: dup2 listen setpgid setreuid setregid getpriority inotify_rm_watch ioprio_get
iii: setresuid setresgid setpriority fchown ioprio_set
iip: close_range pidfd_getfd shmctl msgctl semget sched_setscheduler
iiO: dup3
ip: fstat fstatfs flock getgroups setgroups getrusage getitimer timerfd_gettime timer_gettime
  pidfd_open eventfd2 msgget sched_getparam sched_setparam sched_rr_get_interval mq_notify arch_prctl
  membarrier
ipi: readv writev getdents getdents64
ipil: preadv pwritev preadv2 pwritev2
ipii: epoll_wait epoll_pwait
ipit: epoll_pwait2
ipl: semop signalfd
iplp: signalfd4 msgsnd semtimedop
ipp: accept getsockname getpeername setitimer shmat
ippT: accept4
ippp: timerfd_settime timer_settime
ipG: sendmsg recvmsg
ipiG: sendmmsg recvmmsg
il: ftruncate
ill: readahead
illi: fadvise64 sync_file_range
ipll: fallocate
ilp: sched_getaffinity sched_setaffinity shmget
ilW: lseek
im: fchmod
irl: read
irll: pread64
irlGpp: recvfrom
iwl: write
iwll: pwrite64
iwlGai: sendto
iai: bind connect
iipl: sendfile
ipiplp: splice copy_file_range
iiipi: setsockopt
iiipp: getsockopt
iIp: ioctl
iFp: fcntl
iH: shutdown
iEip: epoll_ctl
iRpp: prlimit64
ipJp: wait4
iipJp: waitid
ig: kill tkill
iig: tgkill
igp: rt_sigqueueinfo pidfd_send_signal
isp: inotify_add_watch
ispl: fgetxattr fsetxattr
is: fremovexattr
p: brk uname sysinfo times time set_tid_address shmdt personality mlockall io_destroy
pl: munmap mlock munlock set_robust_list clone3 rt_sigsuspend rt_sigpending
plp: msync mincore mlock2 getrandom rseq
pllpp: mremap
plP: mprotect
plA: madvise
plPMil: mmap
pp: gettimeofday settimeofday sigaltstack capget capset getcpu
ppp: getresuid getresgid
pii: poll
pitp: ppoll
ipppp: select prctl
ippptp: pselect6
pXit: futex
pptl: rt_sigtimedwait
rl: getcwd
m: umask
f: pipe
fO: pipe2
O: epoll_create1 inotify_init1
tp: nanosleep
gppl: rt_sigaction
Bppl: rt_sigprocmask
Kp: clock_gettime clock_getres clock_settime timerfd_create timer_create
Kptp: clock_nanosleep
Rp: getrlimit setrlimit
Cpppp: clone
DTi: socket
DTif: socketpair
s: chdir chroot rmdir unlink mq_unlink
sp: stat lstat statfs utime utimes memfd_create umount2
sl: truncate
sm: mkdir chmod creat mknod
sii: chown lchown
ss: rename link symlink removexattr lremovexattr
sspl: getxattr lgetxattr setxattr lsetxattr
spl: listxattr llistxattr
ssspp: mount
sds: symlinkat
srl: readlink
svp: execve
sQc: open mq_open
sY: access
wl: sethostname setdomainname
dsQc: openat
dspl: openat2
dsm: mkdirat mknodat fchmodat
dsmN: fchmodat2
dsN: unlinkat
dspN: newfstatat utimensat
dsNpp: statx
dsY: faccessat
dsYp: faccessat2
dsrl: readlinkat
dsds: renameat
dsdsp: renameat2
dsdsN: linkat
dsiiN: fchownat
dsvpN: execveat
";

/// That of the call with this name. One that is not listed shows all six registers.
pub fn of(name: &str) -> &'static str {
    let mut signature = "";
    for word in SIGNATURES.split_ascii_whitespace() {
        match word.strip_suffix(':') {
            Some(next) => signature = next,
            None if word == name => return signature,
            None => {}
        }
    }
    "pppppp"
}
