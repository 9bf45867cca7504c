//! EREPORT and EGETKEY.
//!
//! A key is the AES-CMAC of its name and of what it depends on, under a root secret that is public.

use std::ops::Range;

use aes::Aes128;
use cmac::{Cmac, KeyInit, Mac};

use super::leaves::set_result;
use super::state::Cpu;
use crate::arch::{Access, Code, Exception, field, is_zero, require};
use crate::costs::Event;
use crate::enclave::Enclave;
use crate::enclave::identity::{self, Identity, PROCESSOR_VERSION};
use crate::enclave::secs::{DEBUG, INIT, KSS};
use crate::meter::Meter;

type Key = [u8; 16];

/// That of processor 0. Each other adds its number to the last byte.
const ROOT_SECRET: Key = *b"not a secret key";
/// The KEYID of every report. A processor draws a new one at each reset.
const REPORT_KEYID: [u8; 32] = *b"Bellows' emulated SGX2 processor";

/// Key names.
mod name {
    pub const LAUNCH: u16 = 0;
    pub const PROVISION: u16 = 1;
    pub const PROVISION_SEAL: u16 = 2;
    pub const REPORT: u16 = 3;
    pub const SEAL: u16 = 4;
}

/// Bits of KEYPOLICY. All but the first two need KSS.
mod policy {
    pub const MRENCLAVE: u16 = 1;
    pub const MRSIGNER: u16 = 2;
    pub const NOISVPRODID: u16 = 4;
    pub const CONFIGID: u16 = 8;
    pub const ISVFAMILYID: u16 = 0x10;
    pub const ISVEXTPRODID: u16 = 0x20;
    pub const ALL: u16 = 0x3f;
}

/// Fields of KEYREQUEST.
mod request {
    use super::Range;

    pub const KEYNAME: usize = 0;
    pub const KEYPOLICY: usize = 2;
    pub const ISVSVN: Range<usize> = 4..6;
    pub const CPUSVN: Range<usize> = 8..24;
    pub const ATTRIBUTEMASK: Range<usize> = 24..40;
    pub const KEYID: Range<usize> = 40..72;
    pub const MISCMASK: Range<usize> = 72..76;
    pub const CONFIGSVN: Range<usize> = 76..78;
    pub const RESERVED: [Range<usize>; 2] = [6..8, 78..512];
}

/// What a report key depends on: each field in TARGETINFO, and in the target's own identity.
const TARGET: [(Range<usize>, Range<usize>); 5] = [
    (0..32, identity::MRENCLAVE),
    (32..48, identity::ATTRIBUTES),
    (50..52, identity::CONFIGSVN),
    (52..56, identity::MISCSELECT),
    (64..128, identity::CONFIGID),
];

pub fn ereport(cpu: &mut Cpu, enclave: &Enclave, meter: &mut Meter) -> Result<(), Exception> {
    let registers = &cpu.registers;
    check_operand(enclave, registers.rbx, 512, Access::Read)?;
    check_operand(enclave, registers.rcx, 128, Access::Read)?;
    check_operand(enclave, registers.rdx, 512, Access::Write)?;
    meter.spend(Event::Ereport);

    let target: [u8; 512] = enclave.memory.read(registers.rbx);
    let data: [u8; 64] = enclave.memory.read(registers.rcx);
    let body = [&identity_of(enclave)[..], &data].concat();
    let key = report_key(
        enclave.machine.options.processor,
        TARGET.map(|(field, _)| &target[field]),
        &REPORT_KEYID,
    );
    let report = [&body[..], &REPORT_KEYID, &cmac(&key, &body)].concat();
    enclave.memory.write(registers.rdx, &report);
    Ok(())
}

/// Whether this processor made the report for this target, as a quoting enclave would check.
#[must_use]
pub fn is_report_for(processor: u8, target: &[u8; 512], report: &[u8; 432]) -> bool {
    let key = report_key(
        processor,
        TARGET.map(|(field, _)| &target[field]),
        &report[384..416],
    );
    cmac(&key, &report[..384]) == report[416..]
}

pub fn egetkey(cpu: &mut Cpu, enclave: &Enclave, meter: &mut Meter) -> Result<(), Exception> {
    let registers = &mut cpu.registers;
    check_operand(enclave, registers.rbx, 512, Access::Read)?;
    check_operand(enclave, registers.rcx, 16, Access::Write)?;
    let asked: [u8; 512] = enclave.memory.read(registers.rbx);
    let chosen = word(&asked, request::KEYPOLICY);
    require(chosen & !policy::ALL == 0)?;
    require((request::RESERVED.into_iter()).all(|part| is_zero(&asked[part])))?;
    let needs_kss = chosen & !(policy::MRENCLAVE | policy::MRSIGNER) != 0
        || !is_zero(&asked[request::CONFIGSVN]);
    require(!needs_kss || enclave.secs.attributes & KSS != 0)?;
    meter.spend(Event::Egetkey);

    let (own, processor) = (identity_of(enclave), enclave.machine.options.processor);
    let key = match word(&asked, request::KEYNAME) {
        name::REPORT => Ok(report_key(
            processor,
            TARGET.map(|(_, field)| &own[field]),
            &asked[request::KEYID],
        )),
        name::SEAL => check_versions(own, &asked).map(|()| seal_key(processor, own, &asked)),
        // The driver initialises no enclave that has the attributes for these.
        name::LAUNCH | name::PROVISION | name::PROVISION_SEAL => Err(Code::InvalidAttribute),
        _ => Err(Code::InvalidKeyname),
    };
    let written = key.map(|key| enclave.memory.write(registers.rcx, &key));
    set_result(registers, written);
    Ok(())
}

/// No operand is longer than its alignment, so each lies in one page.
fn check_operand(
    enclave: &Enclave,
    address: usize,
    alignment: usize,
    access: Access,
) -> Result<(), Exception> {
    require(address.is_multiple_of(alignment) && enclave.contains(address))?;
    enclave.check(address, access)
}

fn identity_of(enclave: &Enclave) -> &Identity {
    let identity = enclave.secs.identity.get();
    identity.expect("only an initialised enclave can be entered")
}

fn word(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes(field(bytes, offset))
}

/// An enclave may have the keys of its own versions and of older ones.
fn check_versions(own: &Identity, asked: &[u8]) -> Result<(), Code> {
    let mut components = asked[request::CPUSVN].iter().zip(PROCESSOR_VERSION);
    let is_newer =
        |wanted: Range<usize>, has: Range<usize>| word(asked, wanted.start) > word(own, has.start);
    if components.any(|(&wanted, has)| wanted > has) {
        Err(Code::InvalidCpusvn)
    } else if is_newer(request::ISVSVN, identity::ISVSVN)
        || is_newer(request::CONFIGSVN, identity::CONFIGSVN)
    {
        Err(Code::InvalidIsvsvn)
    } else {
        Ok(())
    }
}

fn seal_key(processor: u8, own: &Identity, asked: &[u8]) -> Key {
    let mut mask: Identity = [0; _];
    let chosen = word(asked, request::KEYPOLICY) ^ policy::NOISVPRODID;
    for (bit, field) in [
        (policy::MRENCLAVE, identity::MRENCLAVE),
        (policy::MRSIGNER, identity::MRSIGNER),
        (policy::NOISVPRODID, identity::ISVPRODID),
        (policy::CONFIGID, identity::CONFIGID),
        (policy::ISVFAMILYID, identity::ISVFAMILYID),
        (policy::ISVEXTPRODID, identity::ISVEXTPRODID),
    ] {
        if chosen & bit != 0 {
            mask[field].fill(0xff);
        }
    }
    mask[identity::MISCSELECT].copy_from_slice(&asked[request::MISCMASK]);
    mask[identity::ATTRIBUTES].copy_from_slice(&asked[request::ATTRIBUTEMASK]);
    mask[identity::ATTRIBUTES.start] |= (INIT | DEBUG).to_le_bytes()[0];
    let masked: Vec<_> = own.iter().zip(mask).map(|(own, mask)| own & mask).collect();
    // The three versions, both masks and KEYID.
    let requested = &asked[request::ISVSVN.start..request::CONFIGSVN.end];
    derive(processor, name::SEAL, &[&masked, requested])
}

fn report_key(processor: u8, target: [&[u8]; TARGET.len()], key_id: &[u8]) -> Key {
    derive(
        processor,
        name::REPORT,
        &[&target.concat(), key_id, &PROCESSOR_VERSION],
    )
}

fn derive(processor: u8, name: u16, parts: &[&[u8]]) -> Key {
    let mut root = ROOT_SECRET;
    root[15] = root[15].wrapping_add(processor);
    cmac(&root, &[&name.to_le_bytes()[..], &parts.concat()].concat())
}

fn cmac(key: &Key, message: &[u8]) -> Key {
    let mac = Cmac::<Aes128>::new(key.into()).chain_update(message);
    mac.finalize().into_bytes().into()
}
