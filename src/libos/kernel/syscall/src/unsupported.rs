//! Telling the user, once each, of what a program has met that Linux has and Bellows lacks.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bellows_base::errno::Error;
use bellows_inspect::trace::name;
use bellows_rt::heap;
use bellows_task::Task;
use linux_raw_sys::general::*;
use linux_raw_sys::{general, ioctl, net, prctl};

use crate::args::Args;

/// Past this many, nothing more is logged.
const MAX_LOGGED: usize = 4096;

type Names = &'static [(u32, &'static str)];

macro_rules! names {
    ($module:ident: $($name:ident)*) => { &[$(($module::$name, stringify!($name))),*] };
}

const IOCTLS: Names = names!(ioctl: TIOCSTI TIOCEXCL TIOCNXCL TIOCMGET TIOCMSET TIOCPKT TIOCSETD TIOCCONS TIOCNOTTY TIOCSIG TIOCGDEV TCFLSH TCSBRK TCXONC TIOCGPGRP TIOCSPGRP TIOCSCTTY TIOCOUTQ FICLONE FICLONERANGE FIDEDUPERANGE FIGETBSZ FIBMAP FS_IOC_FIEMAP FS_IOC_GETFLAGS FS_IOC_SETFLAGS FS_IOC_FSGETXATTR BLKGETSIZE64 BLKSSZGET BLKDISCARD SIOCATMARK SIOCSIFFLAGS SIOCSIFADDR SIOCSIFMTU SIOCADDRT SIOCGARP RNDGETENTCNT RNDADDENTROPY);
const COMMANDS: Names = names!(general: F_NOTIFY F_GET_RW_HINT F_SET_RW_HINT F_GETOWNER_UIDS F_DUPFD_QUERY F_CREATED_QUERY);
const OPTIONS: Names = names!(prctl: PR_SET_SECCOMP PR_SET_MM PR_SET_VMA PR_SET_PTRACER PR_SET_THP_DISABLE PR_MCE_KILL PR_SET_TSC PR_GET_TSC PR_GET_SPECULATION_CTRL PR_SET_SPECULATION_CTRL PR_SET_MDWE PR_GET_AUXV PR_SET_IO_FLUSHER PR_SET_MEMORY_MERGE);
const ADVICE: Names = names!(general: MADV_MERGEABLE MADV_UNMERGEABLE MADV_HWPOISON MADV_SOFT_OFFLINE MADV_COLLAPSE MADV_GUARD_INSTALL MADV_GUARD_REMOVE);
const FUTEXES: Names = names!(general: FUTEX_FD FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI FUTEX_WAIT_REQUEUE_PI_PRIVATE FUTEX_CMP_REQUEUE_PI_PRIVATE);
const FAMILIES: Names = names!(net: AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_ALG AF_VSOCK AF_XDP AF_BLUETOOTH AF_CAN AF_TIPC AF_KEY AF_RDS);
const SOCKET_OPTIONS: Names = names!(net: SO_ATTACH_FILTER SO_MARK SO_BUSY_POLL SO_INCOMING_CPU SO_ZEROCOPY SO_PEERSEC SO_PEERGROUPS SO_PEEK_OFF SO_TIMESTAMPING_OLD SO_SNDBUFFORCE SO_RCVBUFFORCE SO_COOKIE SO_PASSSEC SO_PASSCRED SO_PEERCRED SO_ATTACH_REUSEPORT_CBPF);
const TCP_OPTIONS: Names = names!(net: TCP_MD5SIG TCP_ULP TCP_INQ TCP_FASTOPEN_CONNECT TCP_REPAIR TCP_SAVE_SYN TCP_ZEROCOPY_RECEIVE);
const IP_OPTIONS: Names = names!(net: IP_OPTIONS IP_HDRINCL IP_TRANSPARENT IP_RECVOPTS IP_MINTTL);
const CLONE_FLAGS: Names = names!(general: CLONE_NEWNS CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_NEWIPC CLONE_NEWUTS CLONE_NEWCGROUP CLONE_SIGHAND CLONE_THREAD);
const MOUNT_FLAGS: Names = names!(general: MS_RDONLY MS_NOEXEC MS_REMOUNT MS_BIND MS_MOVE MS_REC MS_PRIVATE MS_SHARED MS_SLAVE);

/// What in a call's arguments may be the unsupported thing.
enum Detail {
    None,
    Value(u32, Names),
    Flags(u32, Names),
    /// A socket option's level and name.
    Option(u32, u32),
}

#[allow(non_upper_case_globals, reason = "the names are Linux's")]
fn detail(number: u32, args: &Args) -> Detail {
    match number {
        __NR_ioctl => Detail::Value(args.uint(1), IOCTLS),
        __NR_fcntl => Detail::Value(args.uint(1), COMMANDS),
        __NR_prctl => Detail::Value(args.uint(0), OPTIONS),
        __NR_madvise => Detail::Value(args.uint(2), ADVICE),
        __NR_futex => Detail::Value(args.uint(1), FUTEXES),
        __NR_socket | __NR_socketpair => Detail::Value(args.uint(0), FAMILIES),
        __NR_arch_prctl | __NR_membarrier | __NR_personality => Detail::Value(args.uint(0), &[]),
        __NR_getsockopt | __NR_setsockopt => Detail::Option(args.uint(1), args.uint(2)),
        __NR_clone => Detail::Flags(args.uint(0), CLONE_FLAGS),
        __NR_mount => Detail::Flags(args.uint(3), MOUNT_FLAGS),
        __NR_mmap => Detail::Flags(args.uint(3), names!(general: MAP_HUGETLB MAP_SYNC)),
        __NR_memfd_create => Detail::Flags(
            args.uint(1),
            names!(general: MFD_HUGETLB MFD_EXEC MFD_NOEXEC_SEAL),
        ),
        __NR_fallocate => Detail::Flags(
            args.uint(1),
            names!(general: FALLOC_FL_UNSHARE_RANGE FALLOC_FL_NO_HIDE_STALE),
        ),
        __NR_renameat2 => Detail::Flags(args.uint(4), names!(general: RENAME_WHITEOUT)),
        __NR_preadv2 | __NR_pwritev2 => Detail::Flags(args.uint(5), names!(general: RWF_NOWAIT)),
        _ => Detail::None,
    }
}

fn describe(detail: Detail) -> String {
    match detail {
        Detail::None => String::new(),
        Detail::Value(value, names) => match names.iter().find(|(known, _)| *known == value) {
            Some((_, name)) => format!(" ({name})"),
            None => format!(" ({value:#x})"),
        },
        Detail::Flags(flags, names) => {
            let set: Vec<_> = names
                .iter()
                .filter(|(flag, _)| flags & flag != 0)
                .map(|(_, name)| *name)
                .collect();
            if set.is_empty() {
                format!(" ({flags:#x})")
            } else {
                format!(" ({})", set.join("|"))
            }
        }
        Detail::Option(net::SOL_SOCKET, name) => describe(Detail::Value(name, SOCKET_OPTIONS)),
        Detail::Option(0, name) => describe(Detail::Value(name, IP_OPTIONS)),
        Detail::Option(6, name) => describe(Detail::Value(name, TCP_OPTIONS)),
        Detail::Option(level, name) => format!(" (level {level}, option {name})"),
    }
}

pub fn log_once(task: &Task, number: u32, args: &Args, error: Error) {
    let line = format!(
        "{}: {}{}",
        name(number),
        error.reason,
        describe(detail(number, args))
    );
    let mut logged = task.kernel.logged.lock();
    if logged.len() < MAX_LOGGED && heap::charging(None, || logged.insert(line.clone())) {
        drop(logged);
        log::warn!("{line}");
    }
}
