//! Judges whether a machine can run enclaves in hardware mode.
//!
//! `occlum doctor` and every hardware run make the same checks. The driver's answers outrank
//! CPUID and the kernel's version, since a hypervisor can hide leaves and a vendor can backport.

mod facts;
#[cfg(test)]
mod tests;

use std::fmt;

use bellows_abi::layout::MIN_ENCLAVE_SIZE;
use libc::{EACCES, EINVAL, ENODEV, ENOENT, ENOTTY, EPERM};

pub(crate) use self::facts::{DEVICES, DeviceFacts, Facts, HostFacts, library_is_loaded};
use crate::attest::aesmd::Aesmd;

const KERNEL_REMEDY: &str = "use Linux 6.0 or later, built with CONFIG_X86_SGX=y and started \
                             without `nosgx`";
const SGX2_REMEDY: &str = "use a processor with SGX2, such as a Xeon from Ice Lake on";
const VM_REMEDY: &str = "this is a virtual machine: choose a type that offers SGX2, or give QEMU \
                         `-cpu host` and a `memory-backend-epc`";
const BIOS_REMEDY: &str = "set SGX to Enabled, not Software Controlled, in the BIOS, and give it \
                           memory there (PRMRR size)";
const CONTAINER_REMEDY: &str = "start the container with `--device /dev/sgx_enclave`";

/// The outcome of every check. It prints as a table, with a remedy under each failure.
#[derive(Debug)]
pub struct Diagnosis {
    checks: Vec<(&'static str, Verdict)>,
    emulated: bool,
}

#[derive(Debug)]
enum Verdict {
    Pass(String),
    /// It cannot be told, because of another failure or a silent CPUID.
    Unknown(&'static str),
    /// Something is missing that hardware mode can do without.
    Absent(String),
    Fail {
        cause: String,
        remedy: String,
    },
}

fn pass(finding: impl ToString) -> Verdict {
    Verdict::Pass(finding.to_string())
}

fn fail(cause: impl ToString, remedy: impl ToString) -> Verdict {
    Verdict::Fail {
        cause: cause.to_string(),
        remedy: remedy.to_string(),
    }
}

impl Verdict {
    fn is_failure(&self) -> bool {
        matches!(self, Self::Fail { .. })
    }
}

impl Diagnosis {
    pub(crate) fn of(facts: &Facts) -> Self {
        Self {
            checks: vec![
                ("CPU", facts.cpu()),
                ("SGX2", facts.sgx2()),
                ("Kernel", facts.kernel()),
                ("vDSO", facts.vdso()),
                ("Device", facts.device()),
                ("EPC", facts.epc()),
                ("Addresses", facts.addresses()),
                ("AEX-Notify", facts.aex_notify()),
            ],
            emulated: facts.host.emulated,
        }
    }

    /// Adds whether `aesmd` gives quotes, which only attestation needs.
    pub(crate) fn with_quotes(mut self) -> Self {
        let aesmd = Aesmd::locate();
        let verdict = match aesmd.target() {
            Ok(_) => pass(format!(
                "aesmd has a quoting enclave, at {}",
                aesmd.0.display()
            )),
            Err(error) => Verdict::Absent(format!("there is no attestation: {error}")),
        };
        self.checks.push(("Quotes", verdict));
        self
    }

    /// Whether no check failed.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        !self.checks.iter().any(|(_, verdict)| verdict.is_failure())
    }

    pub(crate) fn failures(mut self) -> Self {
        self.checks.retain(|(_, verdict)| verdict.is_failure());
        self
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, verdict) in &self.checks {
            match verdict {
                Verdict::Pass(finding) => writeln!(f, "{name:10} ok      {finding}")?,
                Verdict::Unknown(reason) => writeln!(f, "{name:10} unknown {reason}")?,
                Verdict::Absent(reason) => writeln!(f, "{name:10} absent  {reason}")?,
                Verdict::Fail { cause, remedy } => {
                    writeln!(f, "{name:10} FAILED  {cause}\n{:18} Remedy: {remedy}", "")?;
                }
            }
        }
        f.write_str(match (self.is_ready(), self.emulated) {
            (true, false) => "Hardware mode is ready.",
            (true, true) => {
                "Hardware mode is ready, but on the emulator (libsgxemu.so), which protects no \
                 secrets."
            }
            (false, _) => {
                "Hardware mode cannot work here. To go on with the emulator, which protects no \
                 secrets, build with `SGX_MODE=SIM occlum build`."
            }
        })
    }
}

/// The remedy for a processor whose enclaves span at most `size` bytes.
fn smaller_enclave(size: usize) -> String {
    if size < MIN_ENCLAVE_SIZE {
        return SGX2_REMEDY.to_owned();
    }
    format!(
        "set resource_limits.address_space_size to \"{}GB\" in Occlum.json and run `occlum build`",
        size >> 30
    )
}

impl Facts {
    fn cpu(&self) -> Verdict {
        let host = &self.host;
        let name = &host.cpu_name;
        let switch = if host.in_vm { VM_REMEDY } else { BIOS_REMEDY };
        if self.device.is_ok() {
            pass(name)
        } else if !host.is_intel {
            fail(format!("{name} is not Intel's, so has no SGX"), SGX2_REMEDY)
        } else if !host.has_sgx {
            let remedy = format!("{switch}; if that is not offered, {SGX2_REMEDY}");
            fail(format!("{name} shows no SGX"), remedy)
        } else if host.sgx.is_none() {
            fail(format!("{name} has SGX, but it is turned off"), switch)
        } else if !host.has_launch_control {
            let cause = format!("{name} lacks flexible launch control, which Linux needs");
            fail(cause, SGX2_REMEDY)
        } else {
            pass(name)
        }
    }

    /// The errno with which the driver refused an empty EDMM ioctl.
    fn edmm_errno(&self) -> Option<i32> {
        let device = self.device.as_ref().ok()?;
        device.empty_restriction.as_ref().err()?.raw_os_error()
    }

    fn sgx2(&self) -> Verdict {
        let (sgx, errno) = (self.host.sgx, self.edmm_errno());
        let remedy = if self.host.in_vm {
            VM_REMEDY
        } else {
            SGX2_REMEDY
        };
        if errno == Some(ENODEV) || sgx.is_some_and(|sgx| !sgx.sgx2) {
            fail(
                "this machine has only SGX1; every policy needs SGX2",
                remedy,
            )
        } else if sgx.is_some_and(|sgx| !sgx.exinfo) {
            fail("page faults are not reported to enclaves (EXINFO)", remedy)
        } else if sgx.is_some() || errno == Some(EINVAL) {
            pass("enclaves can add and remove pages")
        } else {
            Verdict::Unknown("neither CPUID nor the driver tells")
        }
    }

    fn kernel(&self) -> Verdict {
        let name = format!("Linux {}", self.host.kernel_release);
        let major = self.host.kernel_release.split('.').next();
        let is_old = major.is_some_and(|major| major.parse().is_ok_and(|major: u32| major < 6));
        match self.edmm_errno() {
            Some(ENOTTY) => fail(format!("{name} lacks the EDMM ioctls"), KERNEL_REMEDY),
            None if is_old => fail(format!("{name} is too old for EDMM"), KERNEL_REMEDY),
            _ if !self.host.has_fsgsbase => fail(
                format!("{name} has not enabled FSGSBASE"),
                "start it without `nofsgsbase`",
            ),
            _ => pass(name),
        }
    }

    fn vdso(&self) -> Verdict {
        if self.has_vdso_entry {
            return pass("it has __vdso_sgx_enter_enclave");
        }
        fail("it lacks __vdso_sgx_enter_enclave", KERNEL_REMEDY)
    }

    fn device(&self) -> Verdict {
        let refusals = match &self.device {
            Ok(device) => return self.open_device(device),
            Err(refusals) => refusals,
        };
        let mut errors = refusals.iter();
        let Some((path, error)) = errors.find(|(_, error)| error.raw_os_error() != Some(ENOENT))
        else {
            return fail(
                format!("there is no {}", DEVICES.join(" or ")),
                format!(
                    "if this is a container, {CONTAINER_REMEDY}; else see `dmesg | grep -i sgx`"
                ),
            );
        };
        let remedy = match error.raw_os_error() {
            Some(EACCES) => format!(
                "join the `sgx` group with `sudo usermod -aG sgx $USER` and log in again; in a \
                 container, pass `--group-add` the group of {path}"
            ),
            Some(EPERM) => CONTAINER_REMEDY.to_owned(),
            _ => KERNEL_REMEDY.to_owned(),
        };
        fail(format!("cannot open {path}: {error}"), remedy)
    }

    fn open_device(&self, device: &DeviceFacts) -> Verdict {
        const POLICY_REMEDY: &str = "allow it in the SELinux, AppArmor or seccomp policy";
        let path = device.path;
        if self.host.read_implies_exec {
            return fail(
                "the driver refuses a process with the READ_IMPLIES_EXEC personality",
                "start occlum without `setarch -X`, and preload nothing that sets it",
            );
        }
        if let Err(error) = &device.executable_mapping {
            let remedy = match error.raw_os_error() {
                Some(EPERM) => "/dev is mounted noexec; run `sudo mount -o remount,exec /dev`",
                _ => POLICY_REMEDY,
            };
            return fail(format!("cannot map {path} executable: {error}"), remedy);
        }
        match (self.edmm_errno(), &device.empty_restriction) {
            (Some(EINVAL | ENODEV | ENOTTY), _) => pass(path),
            (_, Err(error)) => fail(format!("{path} refuses ioctls: {error}"), POLICY_REMEDY),
            (_, Ok(())) => fail(format!("{path} is not Linux's SGX driver"), KERNEL_REMEDY),
        }
    }

    fn epc(&self) -> Verdict {
        match self.host.sgx.map(|sgx| sgx.epc_bytes) {
            None => Verdict::Unknown("CPUID does not tell"),
            Some(0) if self.host.in_vm => fail("there is none", VM_REMEDY),
            Some(0) => fail("there is none", BIOS_REMEDY),
            Some(bytes) => pass(format!("{}MB", bytes >> 20)),
        }
    }

    fn aex_notify(&self) -> Verdict {
        match (self.host.sgx.map(|sgx| sgx.aex_notify), &self.device) {
            (None, _) => Verdict::Unknown("CPUID does not tell"),
            (Some(false), _) => {
                Verdict::Absent("the processor lacks it, so faults take longer".into())
            }
            (Some(true), Err(_)) => Verdict::Unknown("the processor has it, but no device opens"),
            (Some(true), Ok(device)) if device.allows_aex_notify => {
                pass("the processor has it and the driver allows it")
            }
            (Some(true), Ok(_)) => Verdict::Absent(
                "the driver refuses it, as Linux 6.1 does, so faults take longer".into(),
            ),
        }
    }

    fn addresses(&self) -> Verdict {
        let gigabytes = self.enclave_size >> 30;
        let limit = self.host.sgx.map(|sgx| u32::from(sgx.size_bits));
        if let Some(bits) = limit.filter(|&bits| self.enclave_size.ilog2() >= bits) {
            return fail(
                format!(
                    "the enclave spans {gigabytes}GB, and this processor needs less than {}GB",
                    1_u64 << bits >> 30
                ),
                smaller_enclave(1 << bits >> 1),
            );
        }
        match &self.reservation_failure {
            None => pass(format!("there is room for an enclave of {gigabytes}GB")),
            Some(failure) => {
                let (cause, remedy) = failure
                    .rsplit_once("; ")
                    .unwrap_or((failure, "lift whatever limits this process's mappings"));
                fail(cause, remedy)
            }
        }
    }
}
