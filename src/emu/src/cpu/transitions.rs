//! Entering and leaving an enclave: EENTER, ERESUME, EEXIT and AEX, and EDECCSSA.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::state::{Cpu, Registers, Visit};
use super::stubs;
use super::xsave::Xsave;
use crate::arch::{
    Access, ENCLU, Exception, MODIFIED, PAGE, PENDING, TCS, TYPE, dword, is_canonical, leaf, put,
    quad, require, rflags, tcs, vector,
};
use crate::costs::Event;
use crate::driver::paging::{self, Origin};
use crate::enclave::Enclave;
use crate::enclave::secs::{AEXNOTIFY, EXINFO};
use crate::meter::Meter;

/// Offsets in GPRSGX, which ends an SSA frame.
mod gprsgx {
    pub const URSP: usize = 144;
    pub const URBP: usize = 152;
    pub const EXITINFO: usize = 160;
    pub const AEXNOTIFY: usize = 167;
    pub const FSBASE: usize = 168;
    pub const GSBASE: usize = 176;
    pub const SIZE: usize = 184;
}

const EXINFO_BYTES: usize = 16;

fn gprsgx_of(enclave: &Enclave, frame: usize) -> usize {
    frame.wrapping_add(enclave.secs.ssa_frame_pages * PAGE - gprsgx::SIZE)
}

/// Checks that an AEX could fill the SSA frame at `frame`, and gives the address of its GPRSGX.
fn check_frame(enclave: &Enclave, frame: usize) -> Result<usize, Exception> {
    let saved = gprsgx_of(enclave, frame);
    enclave.check(frame, Access::Write)?;
    enclave.check(saved, Access::Write)?;
    Ok(saved)
}

/// EENTER or ERESUME. A fault changes nothing.
pub fn enter(cpu: &mut Cpu, enclave: &Arc<Enclave>, meter: &mut Meter) -> Result<(), Exception> {
    let address = cpu.registers.rbx;
    let page = enclave.translate(address, Access::Write)?;
    require(is_canonical(cpu.registers.rcx))?;
    if page.flags() & (TYPE | PENDING | MODIFIED) != TCS || enclave.is_lost.load(Acquire) {
        return Err(Access::Write.epcm_fault(address));
    }
    require(enclave.is_initialised())?;
    let active = enclave.memory.atomic(address + tcs::STATE);
    require(active.compare_exchange(0, 1, Acquire, Relaxed).is_ok())?;
    let visit = load(cpu, enclave, meter).inspect_err(|_| active.store(0, Release))?;
    for used in [address, visit.frame, gprsgx_of(enclave, visit.frame)] {
        paging::touch(enclave, used, Origin::Outside, meter);
    }
    if enclave.machine.options.revoke_host_access {
        enclave.protections.lock().thread_entered();
    }
    cpu.visit = Some(visit);
    cpu.noise.enter(enclave);
    cpu.mailbox.start_running(enclave);
    Ok(())
}

/// The part of an entry that follows taking the TCS.
fn load(cpu: &mut Cpu, enclave: &Arc<Enclave>, meter: &mut Meter) -> Result<Visit, Exception> {
    let host = cpu.registers;
    let fields: [u8; tcs::RESERVED] = enclave.memory.read(host.rbx);
    let [ssa, entry, fs, gs] = [tcs::OSSA, tcs::OENTRY, tcs::OFSBASE, tcs::OGSBASE]
        .map(|offset| enclave.secs.range.start.wrapping_add(quad(&fields, offset)));
    require((ssa | fs | gs).is_multiple_of(PAGE))?;
    // No debugger can set DBGOPTIN, which would let the TCS disagree with the attribute.
    let notifies = enclave.secs.attributes & AEXNOTIFY != 0;
    require(quad(&fields, tcs::FLAGS) == usize::from(if notifies { tcs::AEXNOTIFY } else { 0 }))?;

    let frame_at =
        |index: usize| ssa.wrapping_add(index.wrapping_mul(enclave.secs.ssa_frame_pages * PAGE));
    let asks = |saved| notifies && enclave.memory.read::<1>(saved + gprsgx::AEXNOTIFY)[0] & 1 != 0;
    let depth = dword(&fields, tcs::CSSA);
    let is_eresume = host.leaf() == leaf::ERESUME;
    require(!is_eresume || depth > 0)?;
    // If the interrupted frame asks for a notification, ERESUME acts as EENTER.
    let resuming = is_eresume && !asks(check_frame(enclave, frame_at(depth - 1))?);
    let cssa = depth - usize::from(resuming);
    require(cssa < dword(&fields, tcs::NSSA))?;
    let frame = frame_at(cssa);
    let saved = check_frame(enclave, frame)?;
    let is_notified =
        notifies && cssa > 0 && check_frame(enclave, frame_at(cssa - 1)).is_ok_and(asks);

    meter.purpose = cpu.purpose_at(depth);
    if resuming {
        let registers = read_registers(&enclave.memory.read(saved), host.rflags);
        require(
            [registers.rip, registers.fs, registers.gs]
                .into_iter()
                .all(is_canonical),
        )?;
        cpu.xsave
            .load(Xsave::from_ssa(enclave, frame)?.bytes(), enclave.secs.xfrm);
        cpu.registers = registers;
        set_cssa(enclave, host.rbx, cssa);
        meter.enter(Event::Eresume);
    } else {
        require([entry, fs, gs].into_iter().all(is_canonical))?;
        enclave
            .memory
            .write(saved + gprsgx::URSP, &host.rsp.to_le_bytes());
        enclave
            .memory
            .write(saved + gprsgx::URBP, &host.rbp.to_le_bytes());
        let rcx = if is_eresume {
            entry
        } else if host.rip == stubs::vdso_enclu() {
            stubs::vdso_exit()
        } else {
            host.rip + ENCLU.len()
        };
        cpu.registers = Registers {
            rax: cssa,
            rcx,
            rip: entry,
            fs,
            gs,
            ..host
        };
        cpu.registers.rflags &= !rflags::TF;
        meter.enter(if is_eresume {
            Event::Eresume
        } else {
            Event::Eenter
        });
    }
    Ok(Visit {
        tcs: host.rbx,
        aep: host.rcx,
        cssa,
        frame,
        is_notified,
        host_fs: host.fs,
        host_gs: host.gs,
        enclave: enclave.clone(),
    })
}

fn read_registers(saved: &[u8; gprsgx::SIZE], host_flags: usize) -> Registers {
    let (fs, gs) = (quad(saved, gprsgx::FSBASE), quad(saved, gprsgx::GSBASE));
    let mut registers = Registers {
        fs,
        gs,
        ..Registers::default()
    };
    for (index, register) in registers.in_order().into_iter().enumerate() {
        *register = quad(saved, index * 8);
    }
    registers.rflags &= rflags::RESUMED;
    registers.rflags |= host_flags & !(rflags::RESUMED | rflags::TF);
    registers
}

fn set_cssa(enclave: &Enclave, tcs: usize, cssa: usize) {
    enclave
        .memory
        .write(tcs + tcs::CSSA, &cssa.to_le_bytes()[..4]);
}

/// EDECCSSA. It restores nothing, and is charged to the event whose frame it gives up.
pub fn edeccssa(cpu: &mut Cpu, enclave: &Enclave, meter: &mut Meter) -> Result<(), Exception> {
    let has_leaf = !enclave.machine.options.lacks_aex_notify;
    let visit = cpu
        .visit
        .as_mut()
        .filter(|visit| has_leaf && visit.cssa > 0);
    let visit = visit.ok_or(Exception::GP)?;
    let (depth, frame) = (
        visit.cssa,
        visit
            .frame
            .wrapping_sub(enclave.secs.ssa_frame_pages * PAGE),
    );
    check_frame(enclave, frame)?;
    (visit.cssa, visit.frame, visit.is_notified) = (depth - 1, frame, false);
    set_cssa(enclave, visit.tcs, visit.cssa);
    meter.purpose = cpu.purpose_at(depth);
    meter.spend(Event::Edeccssa);
    Ok(())
}

/// EEXIT, to a canonical address.
pub fn eexit(cpu: &mut Cpu, visit: Visit, meter: &mut Meter) {
    meter.purpose = cpu.purpose_at(visit.cssa);
    meter.leave(Event::Eexit);
    cpu.registers.rip = cpu.registers.rbx;
    leave(cpu, visit);
}

/// An AEX, for an exception or else an interrupt. It is charged to the meter's purpose.
pub fn aex(cpu: &mut Cpu, visit: Visit, exception: Option<Exception>, meter: &mut Meter) {
    let enclave = &*visit.enclave;
    let at = gprsgx_of(enclave, visit.frame);
    let mut saved: [u8; gprsgx::SIZE] = enclave.memory.read(at);
    let mut registers = cpu.registers;
    registers.rflags &= !rflags::TF;
    if exception.is_some_and(|exception| !exception.is_trap()) {
        registers.rflags |= rflags::RF;
    }
    for (index, register) in registers.in_order().into_iter().enumerate() {
        put(&mut saved, index * 8, &register.to_le_bytes());
    }
    put(&mut saved, gprsgx::FSBASE, &registers.fs.to_le_bytes());
    put(&mut saved, gprsgx::GSBASE, &registers.gs.to_le_bytes());
    let exit_info = exception.map_or(0, |exception| describe(enclave, at, exception));
    put(&mut saved, gprsgx::EXITINFO, &exit_info.to_le_bytes());
    enclave.memory.write(at, &saved);
    cpu.xsave.save_to_ssa(enclave, visit.frame);
    set_cssa(enclave, visit.tcs, visit.cssa + 1);

    cpu.xsave.scrub(
        enclave.secs.xfrm,
        exception.map(|exception| exception.vector),
    );
    cpu.registers = Registers {
        rax: leaf::ERESUME,
        rbx: visit.tcs,
        rsp: quad(&saved, gprsgx::URSP),
        rbp: quad(&saved, gprsgx::URBP),
        rflags: registers.rflags & !(rflags::ARITHMETIC | rflags::RF),
        rip: visit.aep,
        ..Registers::default()
    };
    cpu.mark_frame(visit.cssa, meter.purpose);
    meter.leave(Event::Aex);
    leave(cpu, visit);
}

/// Writes EXINFO if the exception has one, and returns EXITINFO.
fn describe(enclave: &Enclave, gprsgx: usize, exception: Exception) -> u32 {
    use vector::{AC, BP, BR, DB, DE, GP, MF, PF, UD, XM};
    let kind = match exception.vector {
        BP => 6,
        DE | DB | BR | UD | MF | AC | XM => 3,
        GP | PF if enclave.secs.miscselect & EXINFO != 0 => {
            let exinfo = [exception.address, exception.code.into()].map(usize::to_le_bytes);
            enclave
                .memory
                .write(gprsgx - EXINFO_BYTES, exinfo.as_flattened());
            3
        }
        _ => return 0,
    };
    1 << 31 | kind << 8 | u32::from(exception.vector)
}

fn leave(cpu: &mut Cpu, visit: Visit) {
    let enclave = visit.enclave;
    cpu.registers.rcx = visit.aep;
    cpu.registers.fs = visit.host_fs;
    cpu.registers.gs = visit.host_gs;
    enclave
        .memory
        .atomic(visit.tcs + tcs::STATE)
        .store(0, Release);
    if enclave.machine.options.revoke_host_access {
        enclave.protections.lock().thread_left();
    }
}
