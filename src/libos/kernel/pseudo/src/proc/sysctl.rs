//! `/proc/sys`: the kernel's limits, none of which can be changed.

use alloc::format;
use alloc::vec::Vec;

use bellows_abi::layout::LOWEST_ADDRESS;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_fs::{inotify, pipe, uses};
use bellows_task::ipc::{messages, mqueue, segments, semaphores};
use bellows_task::machine::UTS_FIELDS;
use bellows_task::process::limits::MAX_OPEN_FILES;
use bellows_task::process::table::ID_END;
use bellows_task::{Kernel, aio};
use linux_raw_sys::general::{CAP_LAST_CAP, NGROUPS_MAX};

use super::text::line;
use super::{Entries, Shape, fixed};

/// A file that holds a constant.
macro_rules! value {
    ($value:expr) => {
        Shape::File(|_, _| line($value))
    };
}
pub(super) use value;

pub(super) const SYSCTL: Entries = &[
    ("fs", fixed(FS)),
    ("kernel", fixed(KERNEL)),
    (
        "net",
        fixed(&[("core", fixed(&[("somaxconn", value!(4096))]))]),
    ),
    ("vm", fixed(VM)),
];

const FS: Entries = &[
    ("aio-max-nr", value!(aio::MAX_SLOTS)),
    ("file-max", value!(i64::MAX)),
    (
        "inotify",
        fixed(&[
            ("max_queued_events", value!(inotify::MAX_QUEUED_EVENTS)),
            ("max_user_instances", value!(inotify::MAX_INSTANCES)),
            ("max_user_watches", value!(inotify::MAX_WATCHES)),
        ]),
    ),
    ("lease-break-time", value!(uses::LEASE_BREAK_TIME.as_secs())),
    (
        "mqueue",
        fixed(&[
            ("msg_max", value!(mqueue::DEFAULT_SHAPE[0])),
            ("msgsize_max", value!(mqueue::DEFAULT_SHAPE[1])),
            ("queues_max", value!(mqueue::MAX_POSIX_QUEUES)),
        ]),
    ),
    ("nr_open", value!(MAX_OPEN_FILES)),
    ("pipe-max-size", value!(pipe::MAX_CAPACITY)),
    ("protected_hardlinks", value!(1)),
];

const KERNEL: Entries = &[
    ("cap_last_cap", value!(CAP_LAST_CAP)),
    (
        "domainname",
        Shape::File(|kernel, _| Ok([&kernel.domain_name.lock()[..], b"\n"].concat())),
    ),
    (
        "hostname",
        Shape::File(|kernel, _| Ok([&kernel.vfs.host_name()[..], b"\n"].concat())),
    ),
    ("msgmax", value!(messages::MAX_MESSAGE_LEN)),
    ("msgmnb", value!(messages::DEFAULT_QUEUE_LEN)),
    ("msgmni", value!(messages::MAX_QUEUES)),
    ("ngroups_max", value!(NGROUPS_MAX)),
    ("osrelease", value!(UTS_FIELDS[2])),
    ("ostype", value!(UTS_FIELDS[0])),
    ("pid_max", value!(ID_END)),
    ("pty", fixed(&[("max", value!(crate::pty::MAX_PTYS))])),
    (
        "random",
        fixed(&[
            ("boot_id", Shape::File(|kernel, _| uuid(kernel.boot_id))),
            ("entropy_avail", value!(256)),
            ("poolsize", value!(256)),
            ("uuid", Shape::File(random_uuid)),
        ]),
    ),
    (
        "sem",
        value!(format_args!(
            "{}\t{}\t{}\t{}",
            semaphores::MAX_SET_LEN,
            semaphores::MAX_SET_LEN * semaphores::MAX_SETS,
            semaphores::MAX_OPERATIONS,
            semaphores::MAX_SETS
        )),
    ),
    ("shmall", value!(segments::MAX_SEGMENT_LEN / PAGE_SIZE)),
    ("shmmax", value!(segments::MAX_SEGMENT_LEN)),
    ("shmmni", value!(segments::MAX_SEGMENTS)),
    ("tainted", value!(0)),
    ("threads-max", value!(ID_END)),
    ("version", value!(UTS_FIELDS[3])),
];

const VM: Entries = &[
    // Only memory limits the number of mappings.
    ("max_map_count", value!(i32::MAX)),
    ("mmap_min_addr", value!(LOWEST_ADDRESS)),
    // No mapping is refused for want of memory that it has not touched.
    ("overcommit_memory", value!(1)),
    ("swappiness", value!(0)),
];

fn random_uuid(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let mut bytes = [0; _];
    bellows_rt::cpu::fill_random(&mut bytes);
    uuid(bytes)
}

/// One of version 4.
fn uuid(mut bytes: [u8; 16]) -> Result<Vec<u8>> {
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    line(
        [
            &digits[..8],
            &digits[8..12],
            &digits[12..16],
            &digits[16..20],
            &digits[20..],
        ]
        .join("-"),
    )
}
