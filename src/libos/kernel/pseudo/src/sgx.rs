//! The requests of `/dev/sgx`, with Occlum's numbers and structures.
//!
//! Programs could run EREPORT and EGETKEY themselves, so no report or key is held back from them.

use alloc::vec::Vec;

use aes::Aes128;
use bellows_abi::policy::Policy;
use bellows_abi::seal::KeyRequest;
use bellows_attest::quote;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_channel::REPORT_TAG;
use bellows_fs::inode::NO_SUCH_CONTROL;
use bellows_rt::keys;
use bellows_rt::keys::{Refusal, Report, Target};
use bellows_task::Task;
use cmac::{Cmac, Mac};
use zerocopy::{FromZeros, IntoBytes};

const TYPE: u8 = b's';
/// The directions of `_IOW` and `_IOR`.
const TAKES: u8 = 1;
const GIVES: u8 = 2;

const HAS_EDMM: usize = number::<i32>(0, GIVES);
const OWN_TARGET: usize = number::<Target>(3, GIVES);
const MAKE_REPORT: usize = number::<[usize; 3]>(4, TAKES | GIVES);
const VERIFY_REPORT: usize = number::<Report>(5, TAKES);
const HAS_DCAP: usize = number::<i32>(6, GIVES);
const QUOTE_SIZE: usize = number::<u32>(7, GIVES);
const MAKE_QUOTE: usize = number::<[usize; 3]>(8, TAKES | GIVES);
const DERIVE_KEY: usize = number::<[usize; 2]>(11, TAKES | GIVES);

const REPORT_KEY: u16 = 3;

const fn number<Argument>(index: u8, direction: u8) -> usize {
    (direction as usize) << 30 | size_of::<Argument>() << 16 | (TYPE as usize) << 8 | index as usize
}

pub fn control(task: &Task, request: u32, argument: UserAddr) -> Result<()> {
    let memory = task.memory();
    match request as usize {
        HAS_EDMM => {
            let is_dynamic = task.kernel.config.policy != Policy::Static;
            memory.write_value(argument, &i32::from(is_dynamic))
        }
        OWN_TARGET => memory.write_value(argument, &keys::own_report().as_target()),
        MAKE_REPORT => {
            let [target, data, to] = memory.read_value::<[usize; 3]>(argument)?.map(UserAddr);
            ensure!(!to.is_null(), EINVAL, "there is no place for the report");
            let target = task.read_optional(target)?.unwrap_or([0; _]);
            let data = task.read_optional(data)?.unwrap_or([0; _]);
            memory.write_value(to, &keys::report(&target, &data))
        }
        VERIFY_REPORT => verify(&memory.read_value(argument)?),
        HAS_DCAP => memory.write_value(argument, &i32::from(quote::is_available())),
        QUOTE_SIZE => {
            let len = u32::try_from(quote(&[0; _])?.len()).expect("a quote is short");
            memory.write_value(argument, &len)
        }
        MAKE_QUOTE => {
            let [data, room, to] = memory.read_value::<[usize; 3]>(argument)?.map(UserAddr);
            let room: u32 = memory.read_value(room)?;
            let quote = quote(&memory.read_value(data)?)?;
            ensure!(
                quote.len() <= room as usize,
                EINVAL,
                "there is too little room for the quote"
            );
            memory.write(to, &quote)
        }
        DERIVE_KEY => {
            let [from, to] = memory.read_value::<[usize; 2]>(argument)?.map(UserAddr);
            ensure!(
                !from.is_null() && !to.is_null(),
                EINVAL,
                "the request or the place for the key is null"
            );
            memory.write_value(to, &derive(&memory.read_value(from)?)?)
        }
        _ => {
            let name = remote_request(request).ok_or(NO_SUCH_CONTROL)?;
            log::error!("/dev/sgx: cannot {name}");
            Err(error!(ENOSYS, "/dev/sgx does not support the request"))
        }
    }
}

/// What a request that is refused asks for, and what to do instead.
fn remote_request(request: u32) -> Option<&'static str> {
    Some(match request.to_le_bytes() {
        [1, TYPE, ..] => "get the EPID group; use DCAP",
        [2, TYPE, ..] => "make an EPID quote; use DCAP",
        [9 | 10, TYPE, ..] => "verify a DCAP quote without a trusted time; use `occlum verify`",
        _ => return None,
    })
}

/// A quote for a program.
pub(crate) fn quote(data: &[u8; 64]) -> Result<Vec<u8>> {
    ensure!(
        !data.starts_with(REPORT_TAG),
        EPERM,
        "only the LibOS speaks to the key server"
    );
    quote::make(data).map_err(|_| error!(EIO, "the host gives no quote"))
}

pub(crate) fn derive(request: &KeyRequest) -> Result<[u8; 16]> {
    keys::key(request).map_err(|refusal| match refusal {
        Refusal::CpuSvn => error!(EINVAL, "the CPUSVN is beyond the processor's"),
        Refusal::IsvSvn => error!(EINVAL, "the ISVSVN or CONFIGSVN is beyond the enclave's"),
        Refusal::Invalid => error!(EINVAL, "the enclave may not have such a key"),
    })
}

/// Passes a report that this processor made with this enclave as its target.
fn verify(report: &Report) -> Result<()> {
    let key = derive(&KeyRequest {
        name: REPORT_KEY,
        key_id: report.key_id,
        ..KeyRequest::new_zeroed()
    })?;
    let body = &report.as_bytes()[..core::mem::offset_of!(Report, key_id)];
    let mac = Cmac::<Aes128>::new(&key.into()).chain_update(body);
    mac.verify(&report.mac.into())
        .map_err(|_| error!(EINVAL, "the report's MAC does not match"))
}
