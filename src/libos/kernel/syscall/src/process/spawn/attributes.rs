//! `posix_spawnattr_t`, which glibc and musl lay out alike.

use core::mem::offset_of;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::{UserAddr, low_half};
use bellows_task::process::groups;
use bellows_task::process::ids::{Kind, REAL};
use bellows_task::{Task, signal};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::process::{ids, scheduling};

const RESET_IDS: u16 = 1;
const SET_GROUP: u16 = 2;
const SET_DEFAULTS: u16 = 4;
const SET_MASK: u16 = 8;
const SET_PRIORITY: u16 = 0x10;
const SET_POLICY: u16 = 0x20;
const SET_SESSION: u16 = 0x80;
/// Those, and `POSIX_SPAWN_USEVFORK`, which always holds.
const KNOWN_FLAGS: u16 = 0xff;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Fields {
    flags: u16,
    /// glibc's padding, and the upper half of musl's flags.
    unused: u16,
    group: u32,
    defaults: [u64; 16],
    mask: [u64; 16],
    priority: u32,
    policy: u32,
}

pub struct Attributes {
    address: UserAddr,
    fields: Fields,
}

impl Attributes {
    pub fn read(task: &Task, address: UserAddr) -> Result<Self> {
        let fields = (task.read_optional(address)?).unwrap_or_else(Fields::new_zeroed);
        ensure!(
            fields.flags & !KNOWN_FLAGS == 0,
            EINVAL,
            "unknown spawn flags"
        );
        Ok(Self { address, fields })
    }

    pub fn apply(&self, child: &Task) -> Result<()> {
        let fields = &self.fields;
        let has = |flags| fields.flags & flags != 0;
        let defaults = has(SET_DEFAULTS).then_some(fields.defaults[0]);
        let mask = has(SET_MASK).then_some(fields.mask[0]);
        signal::reset_for_spawn(child, defaults.unwrap_or(0), mask);
        if has(SET_PRIORITY | SET_POLICY) {
            let policy = has(SET_POLICY).then_some(fields.policy);
            let priority = self.address.offset(offset_of!(Fields, priority));
            scheduling::setscheduler(child, 0, policy, priority)?;
        }
        if has(SET_SESSION) {
            groups::setsid(child)?;
        }
        if has(SET_GROUP) {
            groups::setpgid(child, 0, fields.group)?;
        }
        if has(RESET_IDS) {
            for kind in [Kind::Group, Kind::User] {
                let real = low_half(ids::get(child, kind, REAL)?);
                ids::set_two(child, kind, ids::UNCHANGED, real)?;
            }
        }
        Ok(())
    }
}
