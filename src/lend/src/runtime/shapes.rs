//! The calls that can be forwarded, and which of their arguments point at what.

use libc::*;

#[derive(Clone, Copy)]
pub enum Shape {
    /// No pointer.
    Value,
    Text,
    /// This many bytes, which the kernel reads, or may change too.
    In(usize),
    Both(usize),
    /// As many items as an argument says, and their size.
    InArray(usize, usize),
    BothArray(usize, usize),
    /// The same, of which the kernel fills as many as the result says.
    Filled(usize, usize),
    /// A buffer whose length the next argument points at.
    Measured,
    /// A bit for each descriptor that the first argument counts.
    Descriptors,
    /// As many `iovec`s as the next argument says, and whether the kernel fills them.
    Vectors(bool),
    /// One `msghdr`, or as many `mmsghdr`s as the next argument says.
    Message(bool),
    Messages(bool),
    /// The kernel must get this very address, so it must be ordinary memory.
    Kept,
}

use Shape::{
    Both, BothArray, Descriptors, Filled, In, InArray, Kept, Measured, Message, Messages, Text,
    Value as V, Vectors,
};

const STAT: Shape = Both(144);
const TIME: usize = 16;
const INT: Shape = Both(4);
const RUSAGE: Shape = Both(144);
const SIGINFO: usize = 128;
const EPOLL_EVENT: usize = 12;

/// `None` for a call that must be made outside.
#[expect(non_upper_case_globals, reason = "the calls have Linux's names")]
pub fn shapes(number: i64, arguments: &[usize; 6]) -> Option<&'static [Shape]> {
    let int = |index: usize| super::sys::int(arguments[index]);
    let is_plain_send = |index| int(index) & MSG_ZEROCOPY == 0;
    let is_plain_option = || match (int(1), int(2)) {
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF)
        | (IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE) => false,
        // Those of the packet filters hold pointers.
        (IPPROTO_IP | IPPROTO_IPV6, 64..=69) => false,
        (level, _) => matches!(
            level,
            SOL_SOCKET | IPPROTO_IP | IPPROTO_IPV6 | IPPROTO_TCP | IPPROTO_UDP
        ),
    };
    Some(match number {
        SYS_close
        | SYS_lseek
        | SYS_sched_yield
        | SYS_dup
        | SYS_dup2
        | SYS_dup3
        | SYS_pause
        | SYS_alarm
        | SYS_getpid
        | SYS_socket
        | SYS_shutdown
        | SYS_listen
        | SYS_kill
        | SYS_tkill
        | SYS_tgkill
        | SYS_flock
        | SYS_fsync
        | SYS_fdatasync
        | SYS_ftruncate
        | SYS_fchdir
        | SYS_fchmod
        | SYS_fchown
        | SYS_umask
        | SYS_getuid
        | SYS_getgid
        | SYS_geteuid
        | SYS_getegid
        | SYS_setpgid
        | SYS_getppid
        | SYS_getpgrp
        | SYS_setsid
        | SYS_getpgid
        | SYS_getsid
        | SYS_getpriority
        | SYS_setpriority
        | SYS_sched_getscheduler
        | SYS_sched_get_priority_max
        | SYS_sched_get_priority_min
        | SYS_sync
        | SYS_syncfs
        | SYS_gettid
        | SYS_readahead
        | SYS_epoll_create
        | SYS_epoll_create1
        | SYS_fadvise64
        | SYS_timer_getoverrun
        | SYS_timer_delete
        | SYS_inotify_init
        | SYS_inotify_init1
        | SYS_inotify_rm_watch
        | SYS_sync_file_range
        | SYS_tee
        | SYS_timerfd_create
        | SYS_eventfd
        | SYS_eventfd2
        | SYS_fallocate
        | SYS_pidfd_open
        | SYS_membarrier
        | SYS_exit_group
        | SYS_mmap
        | SYS_munmap
        | SYS_mprotect
        | SYS_mremap
        | SYS_madvise
        | SYS_brk => &[],

        SYS_read | SYS_pread64 | SYS_getdents64 | SYS_getdents => &[V, Filled(2, 1)],
        SYS_write | SYS_pwrite64 => &[V, InArray(2, 1)],
        SYS_readv | SYS_preadv | SYS_preadv2 => &[V, Vectors(true)],
        SYS_writev | SYS_pwritev | SYS_pwritev2 => &[V, Vectors(false)],
        SYS_sendfile => &[V, V, Both(8)],
        SYS_splice | SYS_copy_file_range => &[V, Both(8), V, Both(8)],
        SYS_pipe | SYS_pipe2 => &[Both(8)],
        SYS_getrandom | SYS_getcwd => &[Filled(1, 1)],
        SYS_fcntl => match int(1) {
            F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
                &[V, V, Both(32)]
            }
            F_DUPFD..=F_SETFL
            | F_SETOWN
            | F_GETOWN
            | F_SETLEASE..=F_DUPFD_CLOEXEC
            | F_SETPIPE_SZ..=F_GET_SEALS => &[],
            _ => return None,
        },
        SYS_ioctl => match u64::from(int(1).cast_unsigned()) {
            TCGETS => &[V, V, Both(36)],
            TCSETS | TCSETSW | TCSETSF => &[V, V, In(36)],
            TCGETS2 => &[V, V, Both(44)],
            TIOCGWINSZ | TIOCSWINSZ => &[V, V, Both(8)],
            FIONREAD | FIONBIO | TIOCGPGRP | TIOCOUTQ => &[V, V, INT],
            FIOCLEX | FIONCLEX => &[],
            _ => return None,
        },

        SYS_open | SYS_creat | SYS_access | SYS_truncate | SYS_chdir | SYS_mkdir | SYS_rmdir
        | SYS_unlink | SYS_chmod | SYS_chown | SYS_lchown | SYS_mknod | SYS_memfd_create => &[Text],
        SYS_openat
        | SYS_mkdirat
        | SYS_mknodat
        | SYS_fchownat
        | SYS_unlinkat
        | SYS_fchmodat
        | SYS_faccessat
        | SYS_faccessat2
        | SYS_inotify_add_watch => &[V, Text],
        SYS_rename | SYS_link | SYS_symlink => &[Text, Text],
        SYS_renameat | SYS_renameat2 | SYS_linkat => &[V, Text, V, Text],
        SYS_symlinkat => &[Text, V, Text],
        SYS_stat | SYS_lstat => &[Text, STAT],
        SYS_fstat => &[V, STAT],
        SYS_newfstatat => &[V, Text, STAT],
        SYS_statx => &[V, Text, V, V, Both(256)],
        SYS_statfs => &[Text, Both(120)],
        SYS_fstatfs => &[V, Both(120)],
        SYS_readlink => &[Text, Filled(2, 1)],
        SYS_readlinkat => &[V, Text, Filled(3, 1)],
        SYS_utimensat => &[V, Text, In(32)],
        SYS_getxattr | SYS_lgetxattr => &[Text, Text, Filled(3, 1)],
        SYS_fgetxattr => &[V, Text, Filled(3, 1)],

        SYS_connect | SYS_bind => &[V, InArray(2, 1)],
        SYS_accept | SYS_accept4 | SYS_getsockname | SYS_getpeername => &[V, Measured, INT],
        SYS_socketpair => &[V, V, V, Both(8)],
        SYS_sendto if is_plain_send(3) => &[V, InArray(2, 1), V, V, InArray(5, 1)],
        // With MSG_TRUNC, TCP counts bytes that it has not written.
        SYS_recvfrom if int(3) & MSG_TRUNC != 0 => &[V, BothArray(2, 1), V, V, Measured, INT],
        SYS_recvfrom => &[V, Filled(2, 1), V, V, Measured, INT],
        SYS_sendmsg if is_plain_send(2) => &[V, Message(false)],
        SYS_sendmmsg if is_plain_send(3) => &[V, Messages(false)],
        SYS_recvmsg if int(2) & MSG_TRUNC == 0 => &[V, Message(true)],
        SYS_recvmmsg if int(3) & MSG_TRUNC == 0 => &[V, Messages(true), V, V, Both(TIME)],
        SYS_setsockopt if is_plain_option() => &[V, V, V, InArray(4, 1)],
        SYS_getsockopt if is_plain_option() => &[V, V, V, Measured, INT],

        SYS_poll => &[BothArray(1, 8)],
        SYS_ppoll => &[BothArray(1, 8), V, Both(TIME)],
        SYS_select | SYS_pselect6 => &[V, Descriptors, Descriptors, Descriptors, Both(TIME)],
        SYS_epoll_ctl => &[V, V, V, In(EPOLL_EVENT)],
        SYS_epoll_wait | SYS_epoll_pwait => &[V, Filled(2, EPOLL_EVENT)],
        SYS_epoll_pwait2 => &[V, Filled(2, EPOLL_EVENT), V, In(TIME)],
        SYS_futex => match int(1) & FUTEX_CMD_MASK {
            FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => {
                &[Kept, V, V, In(TIME)]
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET | FUTEX_UNLOCK_PI | FUTEX_TRYLOCK_PI => &[Kept],
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => &[Kept, V, V, V, Kept],
            _ => return None,
        },
        SYS_set_robust_list | SYS_set_tid_address | SYS_msync | SYS_mlock | SYS_munlock => &[Kept],
        SYS_mincore => &[Kept, V, Kept],

        SYS_nanosleep => &[In(TIME), Both(TIME)],
        SYS_clock_nanosleep => &[V, V, In(TIME), Both(TIME)],
        SYS_clock_gettime | SYS_clock_getres => &[V, Both(TIME)],
        SYS_gettimeofday => &[Both(TIME), Both(8)],
        SYS_time => &[Both(8)],
        SYS_times => &[Both(32)],
        SYS_getitimer | SYS_timer_gettime | SYS_timerfd_gettime => &[V, Both(32)],
        SYS_setitimer => &[V, In(32), Both(32)],
        SYS_timer_settime | SYS_timerfd_settime => &[V, V, In(32), Both(32)],
        SYS_timer_create => &[V, In(64), INT],

        SYS_rt_sigsuspend => &[],
        SYS_rt_sigpending => &[Both(8)],
        SYS_rt_sigtimedwait => &[In(8), Both(SIGINFO), In(TIME)],
        SYS_rt_sigqueueinfo => &[V, V, In(SIGINFO)],
        SYS_rt_tgsigqueueinfo => &[V, V, V, In(SIGINFO)],
        SYS_signalfd | SYS_signalfd4 => &[V, In(8)],
        SYS_wait4 => &[V, INT, V, RUSAGE],
        SYS_waitid => &[V, V, Both(SIGINFO), V, RUSAGE],

        SYS_uname => &[Both(390)],
        SYS_sysinfo => &[Both(112)],
        SYS_getrusage => &[V, RUSAGE],
        SYS_getrlimit => &[V, Both(16)],
        SYS_prlimit64 if arguments[2] == 0 => &[V, V, V, Both(16)],
        SYS_getgroups => &[V, Filled(0, 4)],
        SYS_getresuid | SYS_getresgid => &[INT, INT, INT],
        SYS_getcpu => &[INT, INT],
        SYS_sched_getaffinity => &[V, V, Filled(1, 1)],
        SYS_sched_setaffinity => &[V, V, InArray(1, 1)],
        SYS_sched_getparam | SYS_sched_setparam => &[V, INT],
        SYS_sched_setscheduler => &[V, V, In(4)],
        SYS_prctl => match int(0) {
            PR_SET_NAME => &[V, Text],
            PR_GET_NAME => &[V, Both(16)],
            PR_GET_DUMPABLE | PR_GET_TIMERSLACK | PR_SET_TIMERSLACK | PR_GET_THP_DISABLE
            | PR_CAPBSET_READ => &[],
            _ => return None,
        },
        _ => return None,
    })
}
