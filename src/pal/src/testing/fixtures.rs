//! The inputs of a tiny enclave.

use bellows_abi::config::Config;
use bellows_abi::policy::Policy;
use zerocopy::IntoBytes;

use crate::Identity;

/// An address of user memory that is absent at start, unless the policy is static.
pub(crate) const USER: usize = 5 << 30;
/// The offset in [`tiny_elf`] of its one relocation.
pub(crate) const ELF_RELOCATION: usize = 0x300;
pub(crate) const IDENTITY: Identity = Identity {
    product_id: 7,
    version: 9,
    debuggable: true,
    kss: None,
};

pub(crate) fn config(policy: Policy) -> Config {
    Config {
        policy,
        tuning: policy.tuning(4 << 20),
        user_size: 1 << 20,
        user_max_size: 4 << 20,
        heap_size: 1 << 16,
        heap_max_size: 1 << 20,
        kernel_stack_size: 0,
        process_stack_size: 1 << 20,
        process_heap_size: 1 << 20,
        entry_points: vec!["/bin".into()],
        env_default: Vec::new(),
        env_untrusted: Vec::new(),
        log_allowed: true,
        crash_folder: None,
        exitless: true,
        mounts: Vec::new(),
        stores: Vec::new(),
        working_directory: "/".into(),
        default_command: Vec::new(),
        user: Default::default(),
        stop_signal: 15,
        host_rights: Default::default(),
        application: Default::default(),
        tls: None,
        key_server: None,
        address_space_size: 64 << 30,
    }
}

/// A static PIE of five pages: headers, `code`, a gap, and two of data that start with a pointer
/// to the code.
pub(crate) fn tiny_elf(code: &[u8]) -> Vec<u8> {
    let len = code.len();
    let mut file = vec![0; 0x1000];
    let mut put = |at: usize, words: &[usize]| words.write_to_prefix(&mut file[at..]).unwrap();
    put(
        0,
        &[
            0x0001_0102_464c_457f,
            0,
            0x1_003e_0003,
            0x1000,
            64,
            0,
            0x0038_0040 << 32,
            4,
        ],
    );
    // The kind and flags, the offset, the address twice, the sizes and the alignment.
    put(64, &[1 | 4 << 32, 0, 0, 0, 0x1000, 0x1000, 0x1000]);
    put(
        120,
        &[1 | 5 << 32, 0x1000, 0x1000, 0x1000, len, len, 0x1000],
    );
    put(176, &[1 | 6 << 32, 0, 0x3000, 0x3000, 0, 0x2000, 0x1000]);
    put(232, &[2 | 4 << 32, 0x200, 0x200, 0x200, 48, 48, 8]);
    put(0x200, &[7, ELF_RELOCATION, 8, 24]);
    put(ELF_RELOCATION, &[0x3000, 8, 0x1000]);
    file.extend(code);
    file
}
