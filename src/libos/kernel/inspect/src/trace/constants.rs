//! The names of flags and of other constants.

use core::fmt::{self, Formatter};

use linux_raw_sys::{general, ioctl, net};

/// Values, and their names with white space between them.
#[derive(Clone, Copy)]
struct Names(&'static [u32], &'static str);

macro_rules! names {
    ($module:ident: $($name:ident)*) => { Names(&[$($module::$name),*], stringify!($($name)*)) };
}

const NONE: Names = Names(&[], "");

impl Names {
    fn iter(self) -> impl Iterator<Item = (u32, &'static str)> {
        self.0.iter().copied().zip(self.1.split_ascii_whitespace())
    }
}

/// What an argument holds: one of some values in the bits of a mask, and flags in the others.
pub struct Constants {
    mask: u32,
    values: Names,
    flags: Names,
}

impl Constants {
    /// Those that a capital stands for in a signature.
    pub fn of(letter: u8) -> Self {
        let mixed = |mask, values, flags| Self {
            mask,
            values,
            flags,
        };
        let (one_of, any_of) = (
            |values| mixed(u32::MAX, values, NONE),
            |flags| mixed(0, NONE, flags),
        );
        let opening = names!(general: O_TMPFILE O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC
            O_DIRECT O_LARGEFILE O_DIRECTORY O_NOFOLLOW O_NOATIME O_PATH O_CLOEXEC);
        match letter {
            b'A' => one_of(
                names!(general: MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED
                MADV_FREE MADV_REMOVE MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP
                MADV_WIPEONFORK MADV_POPULATE_READ MADV_POPULATE_WRITE),
            ),
            b'B' => one_of(names!(general: SIG_BLOCK SIG_UNBLOCK SIG_SETMASK)),
            b'C' => mixed(
                general::CSIGNAL,
                names!(general: SIGCHLD),
                names!(general: CLONE_VM CLONE_FS CLONE_FILES
                CLONE_SIGHAND CLONE_PIDFD CLONE_VFORK CLONE_PARENT CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM
                CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID CLONE_CHILD_SETTID CLONE_NEWUSER),
            ),
            b'D' => one_of(names!(net: AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET)),
            b'E' => one_of(names!(general: EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD)),
            b'F' => one_of(
                names!(general: F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN
                F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS),
            ),
            b'G' => any_of(
                names!(net: MSG_OOB MSG_PEEK MSG_TRUNC MSG_DONTWAIT MSG_WAITALL MSG_NOSIGNAL MSG_MORE
                MSG_CMSG_CLOEXEC),
            ),
            b'H' => one_of(names!(net: SHUT_RD SHUT_WR SHUT_RDWR)),
            b'I' => one_of(
                names!(ioctl: TCGETS TCSETS TCSETSW TCSETSF TCGETS2 TIOCGWINSZ TIOCSWINSZ TIOCGPGRP
                TIOCSPGRP TIOCSCTTY FIONREAD FIONBIO FIOCLEX FIONCLEX FIOASYNC FICLONE),
            ),
            b'J' => any_of(names!(general: WNOHANG WSTOPPED WEXITED WCONTINUED WNOWAIT __WALL)),
            b'K' => one_of(
                names!(general: CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID
                CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC_RAW CLOCK_BOOTTIME),
            ),
            b'M' => mixed(
                general::MAP_TYPE,
                names!(general: MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE),
                names!(general: MAP_FIXED MAP_ANONYMOUS MAP_32BIT MAP_GROWSDOWN MAP_DENYWRITE MAP_LOCKED
                MAP_NORESERVE MAP_POPULATE MAP_STACK MAP_HUGETLB MAP_FIXED_NOREPLACE),
            ),
            b'N' => any_of(
                names!(general: AT_SYMLINK_NOFOLLOW AT_REMOVEDIR AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT
                AT_EMPTY_PATH),
            ),
            b'O' => any_of(opening),
            b'P' => {
                any_of(names!(general: PROT_NONE PROT_READ PROT_WRITE PROT_EXEC PROT_GROWSDOWN))
            }
            b'Q' => mixed(
                general::O_ACCMODE,
                names!(general: O_RDONLY O_WRONLY O_RDWR),
                opening,
            ),
            b'R' => one_of(
                names!(general: RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_NPROC
                RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS),
            ),
            b'T' => mixed(
                0xf,
                names!(net: SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET),
                Names(
                    &[general::O_CLOEXEC, general::O_NONBLOCK],
                    "SOCK_CLOEXEC SOCK_NONBLOCK",
                ),
            ),
            b'W' => one_of(names!(general: SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE)),
            b'X' => mixed(
                0x7f,
                names!(general: FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP
                FUTEX_LOCK_PI FUTEX_UNLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET),
                names!(general: FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME),
            ),
            b'Y' => any_of(names!(general: F_OK R_OK W_OK X_OK)),
            _ => any_of(NONE),
        }
    }

    /// Bits that have no name are written as a number.
    pub fn write(&self, f: &mut Formatter<'_>, mut bits: u32) -> fmt::Result {
        let mut separator = "";
        if let Some((_, name)) = self
            .values
            .iter()
            .find(|&(value, _)| value == bits & self.mask)
        {
            f.write_str(name)?;
            (bits, separator) = (bits & !self.mask, "|");
        }
        for (flag, name) in self.flags.iter() {
            if bits & flag == flag && (flag != 0 || bits == 0) {
                write!(f, "{separator}{name}")?;
                (bits, separator) = (bits & !flag, "|");
            }
        }
        match (bits, separator) {
            (0, "") => f.write_str("0"),
            (0, _) => Ok(()),
            _ => write!(f, "{separator}{bits:#x}"),
        }
    }
}
