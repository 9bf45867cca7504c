//! The EDMM leaves of ENCLU: EACCEPT, EACCEPTCOPY and EMODPE.

use super::state::{Cpu, Registers};
use crate::arch::{
    Access, Code, Exception, MODIFIED, PAGE, PENDING, PR, R, REG, RWX, TCS, TRIM, TYPE, W, dword,
    is_zero, quad, require, rflags, secinfo_flags, tcs, writes_without_read,
};
use crate::costs::Event;
use crate::driver::paging::{self, Origin};
use crate::enclave::Enclave;
use crate::enclave::epcm::{Claim, Page, UNTRACKED};
use crate::meter::Meter;

pub fn eaccept(cpu: &mut Cpu, enclave: &Enclave, meter: &mut Meter) -> Result<(), Exception> {
    let target = cpu.registers.rcx;
    let request = read_secinfo(enclave, cpu.registers.rbx)?;
    require_page(enclave, target)?;
    let page = enclave.translate(target, Access::Read)?;
    require(match request & TYPE {
        REG => request & (PENDING | PR) != 0 && request & MODIFIED == 0,
        TCS | TRIM => request & (PENDING | MODIFIED | PR) == MODIFIED,
        _ => false,
    })?;

    touch(enclave, &[cpu.registers.rbx, target], meter);
    let mut claim = claim(page, Event::Eaccept, meter)?;
    let result = if (claim.flags ^ request) & (TYPE | RWX | PENDING | MODIFIED) != 0 {
        Err(Code::PageAttributesMismatch)
    } else if claim.flags & UNTRACKED != 0 {
        Err(Code::NotTracked)
    } else {
        require(request & TYPE != TCS || is_fresh_tcs(&enclave.memory.read(target)))?;
        claim.flags &= !(PENDING | MODIFIED | PR);
        Ok(())
    };
    drop(claim);
    if result.is_ok() && request & PENDING != 0 {
        cpu.accepts.push(enclave, target);
    }
    set_result(&mut cpu.registers, result);
    Ok(())
}

pub fn eacceptcopy(cpu: &mut Cpu, enclave: &Enclave, meter: &mut Meter) -> Result<(), Exception> {
    let (target, source) = (cpu.registers.rcx, cpu.registers.rdx);
    require_page(enclave, target)?;
    require_page(enclave, source)?;
    let request = read_secinfo(enclave, cpu.registers.rbx)?;
    let page = enclave.translate(target, Access::Write)?;
    require(request & TYPE == REG && !writes_without_read(request))?;
    enclave.check(source, Access::Read)?;

    touch(enclave, &[cpu.registers.rbx, source, target], meter);
    let mut claim = claim(page, Event::Eacceptcopy, meter)?;
    let mut result = Err(Code::PageAttributesMismatch);
    if claim.flags == REG | R | W | PENDING {
        enclave
            .memory
            .write(target, &enclave.memory.read::<PAGE>(source));
        claim.flags = REG | request & RWX;
        drop(claim);
        cpu.accepts.push(enclave, target);
        result = Ok(());
    }
    set_result(&mut cpu.registers, result);
    Ok(())
}

pub fn emodpe(cpu: &mut Cpu, enclave: &Enclave, meter: &mut Meter) -> Result<(), Exception> {
    let target = cpu.registers.rcx;
    require_page(enclave, target)?;
    let request = read_secinfo(enclave, cpu.registers.rbx)?;
    let page = enclave.translate(target, Access::Read)?;
    let is_accepted = |flags| flags & (TYPE | PENDING | MODIFIED) == REG;
    if !is_accepted(page.flags()) {
        return Err(Access::Read.epcm_fault(target));
    }

    touch(enclave, &[cpu.registers.rbx, target], meter);
    let mut claim = claim(page, Event::Emodpe, meter)?;
    require(is_accepted(claim.flags) && !writes_without_read(claim.flags | request))?;
    let could_be_cached = claim.flags & R != 0 && request & !claim.flags & W != 0;
    claim.flags |= request & RWX;
    drop(claim);
    if !(could_be_cached && cpu.noise.keeps_tlb_entry(enclave, target)) {
        cpu.accepts.push(enclave, target);
    }
    Ok(())
}

fn read_secinfo(enclave: &Enclave, address: usize) -> Result<u16, Exception> {
    require(address.is_multiple_of(64) && enclave.contains(address))?;
    enclave.check(address, Access::Read)?;
    secinfo_flags(&enclave.memory.read(address)).ok_or(Exception::GP)
}

fn require_page(enclave: &Enclave, address: usize) -> Result<(), Exception> {
    require(address.is_multiple_of(PAGE) && enclave.contains(address))
}

/// A leaf faults on an evicted operand as any instruction does.
fn touch(enclave: &Enclave, operands: &[usize], meter: &mut Meter) {
    for &address in operands {
        paging::touch(enclave, address, Origin::Inside, meter);
    }
}

/// Holds the page for as long as the leaf takes. Meeting another leaf there is a #GP.
fn claim<'a>(page: &'a Page, leaf: Event, meter: &mut Meter) -> Result<Claim<'a>, Exception> {
    let claim = page.claim().ok_or(Exception::GP)?;
    meter.spend(leaf);
    meter.pad();
    Ok(claim)
}

fn is_fresh_tcs(page: &[u8; PAGE]) -> bool {
    quad(page, tcs::STATE) | quad(page, tcs::AEP) == 0
        && page[tcs::FLAGS] & tcs::DBGOPTIN == 0
        // The manual asks for CSSA below NSSA, but Intel's own tests accept a page of zeros.
        && dword(page, tcs::CSSA) < dword(page, tcs::NSSA).max(1)
        && is_zero(&page[tcs::RESERVED..])
}

pub fn set_result(registers: &mut Registers, result: Result<(), Code>) {
    registers.rflags &= !rflags::ARITHMETIC;
    registers.rax = 0;
    if let Err(code) = result {
        registers.rflags |= rflags::ZF;
        registers.rax = code as usize;
    }
}
