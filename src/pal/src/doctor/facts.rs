//! What is known of a machine. Nothing here judges it.

use std::{fs, io};

use zerocopy::IntoBytes;

use crate::cpu::{self, SgxLeaves, cpuid};

/// The driver's device, and the link that some distributions make to it.
pub(crate) const DEVICES: [&str; 2] = ["/dev/sgx_enclave", "/dev/sgx/enclave"];

pub(crate) struct Facts {
    pub(crate) host: HostFacts,
    /// The first device that opened, or why each did not.
    pub(crate) device: Result<DeviceFacts, Vec<(&'static str, io::Error)>>,
    pub(crate) has_vdso_entry: bool,
    pub(crate) enclave_size: usize,
    /// Why the enclave's addresses cannot be had, with the remedy.
    pub(crate) reservation_failure: Option<String>,
}

/// How an open device answers.
pub(crate) struct DeviceFacts {
    pub(crate) path: &'static str,
    /// An EDMM ioctl with no range, which a driver that has EDMM refuses with EINVAL.
    pub(crate) empty_restriction: io::Result<()>,
    pub(crate) executable_mapping: io::Result<()>,
    /// Whether the processor has AEX-Notify, and the driver lets an enclave ask for it.
    pub(crate) allows_aex_notify: bool,
}

/// What the processor and the kernel say of themselves.
pub(crate) struct HostFacts {
    pub(crate) cpu_name: String,
    pub(crate) is_intel: bool,
    pub(crate) in_vm: bool,
    /// Whether the processor has SGX, turned on or not.
    pub(crate) has_sgx: bool,
    pub(crate) has_launch_control: bool,
    pub(crate) sgx: Option<SgxLeaves>,
    pub(crate) kernel_release: String,
    pub(crate) has_fsgsbase: bool,
    pub(crate) read_implies_exec: bool,
    pub(crate) emulated: bool,
}

impl HostFacts {
    pub(crate) fn gather() -> Self {
        let name = [2, 3, 4].map(|index| cpuid(0x8000_0000 + index, 0));
        let name = String::from_utf8_lossy(name.as_bytes());
        let [_, vendor, ..] = cpuid(0, 0);
        let [_, features_b, features_c, _] = cpuid(7, 0);
        let personality = i32::from_str_radix(&proc_file("self/personality"), 16);
        Self {
            cpu_name: name.trim_matches([' ', '\0']).to_owned(),
            is_intel: vendor.as_bytes() == b"Genu",
            in_vm: cpuid(1, 0)[2] & 1 << 31 != 0,
            has_sgx: features_b & 1 << 2 != 0,
            has_launch_control: features_c & 1 << 30 != 0,
            sgx: SgxLeaves::read(),
            kernel_release: proc_file("sys/kernel/osrelease"),
            has_fsgsbase: cpu::has_fsgsbase(),
            read_implies_exec: personality.is_ok_and(|bits| bits & libc::READ_IMPLIES_EXEC != 0),
            emulated: library_is_loaded(),
        }
    }
}

/// Whether the preloaded emulator stands in for the hardware. It decides labels, and nothing else.
pub(crate) fn library_is_loaded() -> bool {
    proc_file("self/maps").contains("libsgxemu")
}

/// A file of `/proc`; empty if that is not mounted.
fn proc_file(name: &str) -> String {
    let bytes = fs::read(format!("/proc/{name}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim().to_owned()
}
