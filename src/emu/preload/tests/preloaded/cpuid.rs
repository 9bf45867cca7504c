//! What `cpuid` reports, and which bytes the library takes for one.

use std::arch::global_asm;
use std::arch::x86_64::__cpuid_count;

use crate::with_library;

global_asm!(
    r"
    .macro site name
        .globl site_\name
        site_\name: .byte 0x0f, 0xa2
    .endm
    .pushsection .text
    .cfi_startproc
        .byte 0xb8, 0
        site in_an_immediate
        .byte 0
        jz 1f
        jmp 2f
        site jumped_over
    1:  site after_a_branch
    2:  jz 3f
        .byte 0xb8, 0
    3:  site overlapped
        nop
        ret
        site after_the_return
    .cfi_endproc
    .cfi_startproc
        jmp rax
        .byte 0x66, 0xb8
        site in_an_immediate_of_a_case
        site in_a_case
        ret
    .cfi_endproc
    .cfi_startproc
        jmp rax
        site among_data
        .byte 0x06, 0x06
    .cfi_endproc
        site outside_any_function
    .popsection
    .purgem site
    "
);

macro_rules! bytes_at {
    ($($site:literal)*) => {[$({
        unsafe extern "C" {
            #[link_name = concat!("site_", $site)]
            static BYTES: [u8; 2];
        }
        // SAFETY: the assembly above defines the two bytes.
        unsafe { (&raw const BYTES).read_volatile() }
    }),*]};
}

#[test]
fn only_certain_instructions_are_replaced() {
    with_library(&[("SGXEMU_CPUID", "patch")], || {
        assert_eq!(bytes_at!("after_a_branch" "in_a_case"), [[0x0f, 0x0b]; 2]);
        let doubtful = bytes_at!(
            "in_an_immediate" "jumped_over" "overlapped" "after_the_return"
            "in_an_immediate_of_a_case" "among_data" "outside_any_function"
        );
        assert_eq!(doubtful, [[0x0f, 0xa2]; 7]);
    });
}

#[test]
fn cpuid_reports_sgx2_and_the_chosen_epc() {
    let leaf = |leaf, subleaf| {
        let out = __cpuid_count(leaf, subleaf);
        [out.eax, out.ebx, out.ecx, out.edx]
    };
    let unchanged = format!("{:?}", (&leaf(0, 0)[1..], leaf(1, 0)[0], leaf(7, 0)[1] | 4));
    for trap in ["auto", "patch"] {
        let variables = [
            ("SGXEMU_CPUID", trap),
            ("SGXEMU_EPC_MIB", "4097"),
            ("NATIVE", &unchanged),
        ];
        with_library(&variables, || {
            assert_eq!(std::env::var("NATIVE").unwrap(), unchanged);
            assert!(leaf(0, 0)[0] >= 0x12);
            assert_eq!((leaf(7, 0)[1] & 4, leaf(7, 0)[2] >> 30 & 1), (4, 1));
            assert_eq!(leaf(0x12, 0), [3, 1, 0, 45 << 8]);
            assert_eq!((leaf(0x12, 1)[0], leaf(0x12, 1)[2] & 3), (0xb6, 3));
            assert_eq!(leaf(0x12, 2), [1, 1, 0x10_0001, 1]);
            assert_eq!(leaf(0x12, 3), [0; 4]);
        });
    }
}

#[test]
fn aex_notify_is_reported_on_request() {
    with_library(&[("SGXEMU_AEX_NOTIFY", "1")], || {
        let [leaves, attributes] = [0, 1].map(|subleaf| __cpuid_count(0x12, subleaf).eax);
        assert_eq!((leaves, attributes), (0x803, 0x4b6));
    });
}
