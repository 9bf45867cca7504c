//! A thread's sets of capabilities, and how they follow its user ids, as in capabilities(7).

use bellows_base::errno::Result;
use bellows_base::user::low_half;
use bellows_base::{ensure, error, unsupported};
use linux_raw_sys::general::{
    CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, CAP_FSETID, CAP_LAST_CAP,
    CAP_LINUX_IMMUTABLE, CAP_MAC_OVERRIDE, CAP_MKNOD, CAP_SETPCAP,
};
use linux_raw_sys::prctl::{
    PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, PR_CAP_AMBIENT_IS_SET, PR_CAP_AMBIENT_LOWER,
    PR_CAP_AMBIENT_RAISE, PR_CAPBSET_DROP, PR_CAPBSET_READ, PR_GET_KEEPCAPS, PR_GET_NO_NEW_PRIVS,
    PR_GET_SECUREBITS, PR_SET_DUMPABLE, PR_SET_KEEPCAPS, PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG,
    PR_SET_SECUREBITS,
};

const ALL: u64 = (2 << CAP_LAST_CAP) - 1;

/// Those that follow the user id for file systems.
const FOR_FILES: u64 = 1 << CAP_CHOWN
    | 1 << CAP_DAC_OVERRIDE
    | 1 << CAP_DAC_READ_SEARCH
    | 1 << CAP_FOWNER
    | 1 << CAP_FSETID
    | 1 << CAP_MKNOD
    | 1 << CAP_LINUX_IMMUTABLE
    | 1 << CAP_MAC_OVERRIDE;

// The secure bits. The bit above each one locks it.
const NO_ROOT: u64 = 1 << 0;
const NO_SETUID_FIXUP: u64 = 1 << 2;
const KEEP_CAPS: u64 = 1 << 4;
const NO_AMBIENT_RAISE: u64 = 1 << 6;
const LOCKS: u64 = (NO_ROOT | NO_SETUID_FIXUP | KEEP_CAPS | NO_AMBIENT_RAISE) << 1;

/// Which of a thread's user ids are root's.
#[derive(Clone, Copy)]
pub struct RootIds {
    pub effective: bool,
    pub for_files: bool,
    /// The real, the effective or the saved one.
    pub any: bool,
}

#[derive(Clone)]
pub struct Privileges {
    effective: u64,
    permitted: u64,
    inheritable: u64,
    ambient: u64,
    bounding: u64,
    secure_bits: u64,
}

impl Default for Privileges {
    /// Root's.
    fn default() -> Self {
        Self {
            effective: ALL,
            permitted: ALL,
            inheritable: 0,
            ambient: 0,
            bounding: ALL,
            secure_bits: 0,
        }
    }
}

impl Privileges {
    pub fn has(&self, capability: u32) -> bool {
        self.effective & 1 << capability != 0
    }

    /// The effective, permitted and inheritable sets.
    pub fn sets(&self) -> [u64; 3] {
        [self.effective, self.permitted, self.inheritable]
    }

    pub fn set(&mut self, sets: [u64; 3]) -> Result<()> {
        let [effective, permitted, inheritable] = sets.map(|set| set & ALL);
        let may_add = if self.has(CAP_SETPCAP) {
            self.bounding
        } else {
            self.bounding & self.permitted
        };
        let gained = permitted & !self.permitted
            | effective & !permitted
            | inheritable & !(self.inheritable | may_add);
        ensure!(gained == 0, EPERM, "a capability is not permitted");
        (self.effective, self.permitted, self.inheritable) = (effective, permitted, inheritable);
        self.ambient &= permitted & inheritable;
        Ok(())
    }

    pub fn follow_ids(&mut self, old: RootIds, new: RootIds) {
        if self.is_set(NO_SETUID_FIXUP) {
            return;
        }
        if old.any && !new.any {
            self.ambient = 0;
            if !self.is_set(KEEP_CAPS) {
                (self.effective, self.permitted) = (0, 0);
            }
        }
        if old.effective != new.effective {
            self.effective = if new.effective { self.permitted } else { 0 };
        } else if old.for_files != new.for_files {
            self.effective = self.effective & !FOR_FILES
                | if new.for_files {
                    self.permitted & FOR_FILES
                } else {
                    0
                };
        }
    }

    pub fn assume_real(&mut self, is_root: bool) {
        if !self.is_set(NO_SETUID_FIXUP) {
            self.effective = if is_root { self.permitted } else { 0 };
        }
    }

    /// The inheritable, permitted, effective, bounding and ambient sets.
    pub fn all_sets(&self) -> [u64; 5] {
        [
            self.inheritable,
            self.permitted,
            self.effective,
            self.bounding,
            self.ambient,
        ]
    }

    /// No file has capabilities of its own, so only root gets more than the ambient ones.
    pub fn follow_exec(&mut self, ids: RootIds) {
        let granted = |is_root: bool| match is_root && !self.is_set(NO_ROOT) {
            true => self.bounding | self.inheritable,
            false => self.ambient,
        };
        (self.effective, self.permitted) = (granted(ids.effective), granted(ids.any));
        self.secure_bits &= !KEEP_CAPS;
    }

    /// The options of `prctl` that are about these.
    pub fn control(&mut self, option: u32, value: u64, rest: [u64; 3]) -> Result<u64> {
        match (option, value, rest) {
            (PR_CAPBSET_READ, ..) => return Ok((self.bounding & bit(value)? != 0).into()),
            (PR_CAPBSET_DROP, ..) => {
                ensure!(self.has(CAP_SETPCAP), EPERM, "it takes CAP_SETPCAP");
                self.bounding &= !bit(value)?;
            }
            (PR_GET_KEEPCAPS, ..) => return Ok(self.is_set(KEEP_CAPS).into()),
            (PR_SET_KEEPCAPS, 0 | 1, _) => {
                ensure!(!self.is_set(KEEP_CAPS << 1), EPERM, "the bit is locked");
                self.secure_bits = self.secure_bits & !KEEP_CAPS | (value * KEEP_CAPS);
            }
            (PR_GET_SECUREBITS, ..) => return Ok(self.secure_bits),
            (PR_SET_SECUREBITS, ..) => {
                let locks = self.secure_bits & LOCKS;
                let free = (LOCKS | LOCKS >> 1) & !(locks | locks >> 1);
                ensure!(
                    self.has(CAP_SETPCAP) && (self.secure_bits ^ value) & !free == 0,
                    EPERM,
                    "it takes CAP_SETPCAP, and bits that are not locked"
                );
                self.secure_bits = value;
            }
            (PR_CAP_AMBIENT, 0..=0xff, [capability, 0, 0]) => {
                return self.control_ambient(low_half(value), capability);
            }
            (
                PR_SET_KEEPCAPS | PR_CAP_AMBIENT | PR_SET_PDEATHSIG | PR_SET_DUMPABLE
                | PR_SET_NO_NEW_PRIVS | PR_GET_NO_NEW_PRIVS,
                ..,
            ) => return Err(error!(EINVAL, "a bad value")),
            _ => return Err(unsupported!(EINVAL, "option")),
        }
        Ok(0)
    }

    fn control_ambient(&mut self, action: u32, capability: u64) -> Result<u64> {
        let bit = bit(capability)?;
        match (action, capability) {
            (PR_CAP_AMBIENT_IS_SET, _) => return Ok((self.ambient & bit != 0).into()),
            (PR_CAP_AMBIENT_RAISE, _) => {
                ensure!(
                    self.permitted & self.inheritable & bit != 0 && !self.is_set(NO_AMBIENT_RAISE),
                    EPERM,
                    "the capability may not become ambient"
                );
                self.ambient |= bit;
            }
            (PR_CAP_AMBIENT_LOWER, _) => self.ambient &= !bit,
            (PR_CAP_AMBIENT_CLEAR_ALL, 0) => self.ambient = 0,
            _ => return Err(error!(EINVAL, "an unknown action")),
        }
        Ok(0)
    }

    fn is_set(&self, secure_bit: u64) -> bool {
        self.secure_bits & secure_bit != 0
    }
}

fn bit(capability: u64) -> Result<u64> {
    ensure!(
        capability <= CAP_LAST_CAP.into(),
        EINVAL,
        "no such capability"
    );
    Ok(1 << capability)
}
