use std::io;

use libc::{EACCES, EINVAL, ENODEV, ENOENT, ENOTTY, ENXIO, EPERM};

use super::{DEVICES, DeviceFacts, Diagnosis, Facts, HostFacts, Verdict};
use crate::cpu::SgxLeaves;

fn refused(errno: i32) -> io::Result<()> {
    Err(io::Error::from_raw_os_error(errno))
}

/// A sound machine with SGX2, after `change`.
fn diagnose(change: impl FnOnce(&mut Facts)) -> Diagnosis {
    let mut facts = Facts {
        host: HostFacts {
            cpu_name: "Xeon".into(),
            is_intel: true,
            in_vm: false,
            has_sgx: true,
            has_launch_control: true,
            sgx: Some(SgxLeaves {
                sgx2: true,
                exinfo: true,
                kss: true,
                aex_notify: true,
                size_bits: 56,
                xfrm: 7,
                epc_bytes: 188 << 20,
            }),
            kernel_release: "6.1.0-18-amd64".into(),
            has_fsgsbase: true,
            read_implies_exec: false,
            emulated: false,
        },
        device: Ok(DeviceFacts {
            path: DEVICES[0],
            empty_restriction: refused(EINVAL),
            executable_mapping: Ok(()),
            allows_aex_notify: true,
        }),
        has_vdso_entry: true,
        enclave_size: 64 << 30,
        reservation_failure: None,
    };
    change(&mut facts);
    Diagnosis::of(&facts)
}

/// Asserts that `check` fails with these words in its cause and remedy.
#[track_caller]
fn expect(check: &str, [why, advice]: [&str; 2], change: impl FnOnce(&mut Facts)) {
    let diagnosis = diagnose(change).failures();
    let verdict = diagnosis.checks.iter().find(|(name, _)| *name == check);
    let Some((_, Verdict::Fail { cause, remedy })) = verdict else {
        panic!("{check} did not fail:\n{diagnosis}");
    };
    assert!(
        cause.contains(why) && remedy.contains(advice),
        "{diagnosis}"
    );
    assert!(!diagnosis.is_ready() && diagnosis.to_string().contains("SGX_MODE=SIM"));
}

fn leaves(facts: &mut Facts) -> &mut SgxLeaves {
    facts.host.sgx.as_mut().unwrap()
}

fn device(facts: &mut Facts) -> &mut DeviceFacts {
    facts.device.as_mut().unwrap()
}

/// Makes the first path missing, and the second fail with `errno`.
fn close(facts: &mut Facts, errno: i32) -> &mut HostFacts {
    let errors = [ENOENT, errno].map(io::Error::from_raw_os_error);
    facts.device = Err(DEVICES.into_iter().zip(errors).collect());
    &mut facts.host
}

#[test]
fn a_sound_machine_is_ready_and_the_emulator_is_named() {
    let report = diagnose(|_| {}).to_string();
    assert_eq!(report.matches(" ok ").count(), 8);
    assert!(report.contains("188MB") && report.ends_with("is ready."));
    let report = diagnose(|facts| facts.host.emulated = true).to_string();
    assert!(report.contains("ready, but on the emulator"));
}

#[test]
fn a_lack_of_aex_notify_is_told_and_is_no_failure() {
    let old_processor = diagnose(|facts| leaves(facts).aex_notify = false);
    let old_driver = diagnose(|facts| device(facts).allows_aex_notify = false);
    for (diagnosis, cause) in [(old_processor, "the processor"), (old_driver, "the driver")] {
        assert!(diagnosis.is_ready());
        assert!(
            diagnosis
                .to_string()
                .contains(&format!("AEX-Notify absent  {cause}"))
        );
    }
}

#[test]
fn a_working_driver_outranks_cpuid_and_the_version() {
    let diagnosis = diagnose(|facts| {
        (facts.host.sgx, facts.host.has_sgx) = (None, false);
        facts.host.kernel_release = "5.14.0-427.el9".into();
    });
    assert!(diagnosis.is_ready());
    assert_eq!(diagnosis.to_string().matches(" unknown ").count(), 2);
}

#[test]
fn a_processor_without_usable_sgx_is_told_apart() {
    expect("CPU", ["not Intel's", "Xeon"], |facts| {
        close(facts, ENOENT).is_intel = false;
    });
    for (in_vm, advice) in [(false, "BIOS"), (true, "virtual machine")] {
        expect("CPU", ["no SGX", advice], |facts| {
            facts.host.in_vm = in_vm;
            close(facts, ENOENT).has_sgx = false;
        });
        expect("CPU", ["turned off", advice], |facts| {
            facts.host.in_vm = in_vm;
            close(facts, ENOENT).sgx = None;
        });
        expect("EPC", ["none", advice], |facts| {
            facts.host.in_vm = in_vm;
            leaves(facts).epc_bytes = 0;
        });
    }
    expect("CPU", ["launch control", "Xeon"], |facts| {
        close(facts, ENOENT).has_launch_control = false;
    });
}

#[test]
fn sgx1_is_refused_on_the_word_of_cpuid_or_of_the_driver() {
    expect("SGX2", ["SGX1", "Xeon"], |facts| leaves(facts).sgx2 = false);
    expect("SGX2", ["SGX1", "virtual machine"], |facts| {
        facts.host.in_vm = true;
        device(facts).empty_restriction = refused(ENODEV);
    });
    expect("SGX2", ["EXINFO", "Xeon"], |facts| {
        leaves(facts).exinfo = false;
    });
}

#[test]
fn each_lack_of_the_kernel_is_named() {
    expect("Kernel", ["EDMM ioctls", "6.0"], |facts| {
        device(facts).empty_restriction = refused(ENOTTY);
    });
    expect("Kernel", ["5.15.0 is too old", "6.0"], |facts| {
        close(facts, ENOENT).kernel_release = "5.15.0".into();
    });
    expect("Kernel", ["FSGSBASE", "nofsgsbase"], |facts| {
        facts.host.has_fsgsbase = false;
    });
    expect("vDSO", ["lacks", "CONFIG_X86_SGX"], |facts| {
        facts.has_vdso_entry = false;
    });
}

#[test]
fn each_refusal_of_the_device_has_its_remedy() {
    for (errno, words) in [
        (ENOENT, ["no /dev/sgx_enclave", "--device"]),
        (EACCES, ["open /dev/sgx/enclave", "`sgx` group"]),
        (EPERM, ["not permitted", "--device"]),
        (ENXIO, ["No such device", "CONFIG_X86_SGX"]),
    ] {
        expect("Device", words, |facts| _ = close(facts, errno));
    }
    for (errno, advice) in [(EPERM, "remount,exec"), (EACCES, "SELinux")] {
        expect("Device", ["executable", advice], |facts| {
            device(facts).executable_mapping = refused(errno);
        });
    }
    for (answer, words) in [
        (refused(EPERM), ["refuses ioctls", "seccomp"]),
        (Ok(()), ["not Linux's", "6.0"]),
    ] {
        expect("Device", words, |facts| {
            device(facts).empty_restriction = answer;
        });
    }
    expect("Device", ["READ_IMPLIES_EXEC", "setarch"], |facts| {
        facts.host.read_implies_exec = true;
    });
}

#[test]
fn the_enclave_must_be_below_the_size_limit_and_have_its_addresses() {
    assert!(diagnose(|facts| leaves(facts).size_bits = 37).is_ready());
    for (bits, words) in [
        (36, ["less than 64GB", "address_space_size to \"32GB\""]),
        (34, ["less than 16GB", "use a processor"]),
    ] {
        expect("Addresses", words, |facts| leaves(facts).size_bits = bits);
    }
    expect("Addresses", ["no room", "ulimit"], |facts| {
        facts.reservation_failure = Some("no room; use ulimit".into());
    });
}
