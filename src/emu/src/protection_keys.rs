//! Protection keys. A mapping's key is part of the model, and the rights to it are those in the
//! thread's real PKRU, which no enclave transition changes.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use crate::arch::Access;

/// The bits that hold the key, in a word whose lowest three are a protection.
pub const KEY: u16 = 0xf << KEY_SHIFT;
const KEY_SHIFT: u16 = 8;
const OSPKE: u32 = 1 << 4;
/// PKRU's number among the components of an XSAVE image.
pub const COMPONENT: u32 = 9;

/// Where PKRU lies in a standard XSAVE image, if the host has protection keys.
pub fn image_offset() -> Option<usize> {
    static OFFSET: LazyLock<Option<usize>> = LazyLock::new(|| {
        (__cpuid_count(7, 0).ecx & OSPKE != 0).then(|| __cpuid_count(0xd, COMPONENT).ebx as usize)
    });
    *OFFSET
}

/// The bits of [`KEY`] for the key with this number.
pub fn bits(number: i32) -> Option<u16> {
    let number = u16::try_from(number).ok();
    number
        .filter(|&it| it <= KEY >> KEY_SHIFT)
        .map(|it| it << KEY_SHIFT)
}

pub fn number(mapping: u16) -> u16 {
    (mapping & KEY) >> KEY_SHIFT
}

/// Whether the calling thread is denied `access` by the key of `mapping`.
pub fn denies(mapping: u16, access: Access) -> bool {
    let forbidding = match access {
        _ if mapping & KEY == 0 => return false,
        Access::Fetch => return false,
        Access::Read => 0b01,
        Access::Write => 0b11,
    };
    let rights: u32;
    // SAFETY: a mapping has a key only on a host that has the instruction, which only reads.
    unsafe {
        asm!("rdpkru", in("ecx") 0, out("eax") rights, out("edx") _, options(nomem, nostack))
    };
    rights >> (2 * number(mapping)) & forbidding != 0
}

/// Gives the calling thread rights that it had before a signal.
pub fn restore_rights(rights: u32) {
    if image_offset().is_some() {
        // SAFETY: the host has the instruction, and the thread's own code ran with these rights.
        unsafe { asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack)) };
    }
}
