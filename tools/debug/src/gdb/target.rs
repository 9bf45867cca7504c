//! What gdb can see of a stopped process.

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use bellows_abi::inspect::{Cause, DebugQuery, Resume, Stop, Traced};
use bellows_pal::{Inspect, Refusal};
use gdbstub::common::{Pid, Tid};
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{MultiThreadBase, MultiThreadResumeOps};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::extended_mode::ExtendedModeOps;
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::monitor_cmd::MonitorCmdOps;
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::files::OpenFile;
use super::registers::{Amd64, Packet};
use super::{Loader, thread_id};

pub struct Stub<'a, 'l> {
    pub enclave: &'a dyn Inspect,
    pub loader: Loader<'l>,
    /// The process as it last stopped. With none, it has no threads.
    pub traced: Traced,
    /// The id by which gdb knows it, which stays when a child is followed.
    pub known_pid: Pid,
    pub is_attached: bool,
    pub follows_child: bool,
    /// What gdb has asked of the next resumption.
    pub resume: Resume,
    pub files: BTreeMap<u32, OpenFile<'a>>,
}

pub fn failure(refusal: Refusal) -> TargetError<Error> {
    TargetError::Errno(refusal.errno.try_into().unwrap_or(u8::MAX))
}

pub fn number(id: Tid) -> u32 {
    id.get().try_into().unwrap_or(0)
}

fn address(address: u64) -> usize {
    address.try_into().unwrap_or(usize::MAX)
}

/// Copies what `whole` has from `offset` on, and returns the count.
pub fn give(whole: &[u8], offset: u64, len: usize, into: &mut [u8]) -> usize {
    let rest = whole.get(address(offset)..).unwrap_or_default();
    let count = rest.len().min(len).min(into.len());
    into[..count].copy_from_slice(&rest[..count]);
    count
}

impl<'a, 'l> Stub<'a, 'l> {
    pub fn new(enclave: &'a dyn Inspect, loader: Loader<'l>) -> Self {
        Self {
            enclave,
            loader,
            traced: Traced::default(),
            known_pid: Pid::MIN,
            is_attached: false,
            follows_child: false,
            resume: Resume::default(),
            files: BTreeMap::new(),
        }
    }

    /// Waits a moment for the process to stop.
    pub fn wait(&mut self) -> Result<Option<Stop>, Refusal> {
        let stop: Option<Stop> = self.enclave.debug(DebugQuery::Wait)?;
        if stop.is_some_and(|it| !matches!(it.cause, Cause::Ended(_))) {
            match self.enclave.debug(DebugQuery::Describe) {
                Ok(traced) => self.traced = traced,
                // It was killed meanwhile, which the next wait gives.
                Err(_) => return Ok(None),
            }
        }
        Ok(stop)
    }

    pub fn detach(&mut self) {
        // It fails only if the enclave has ended with the process.
        _ = self.enclave.debug::<()>(DebugQuery::Detach);
        self.traced = Traced::default();
    }

    pub fn read(&self, address: usize, len: usize) -> Vec<u8> {
        self.enclave
            .debug(DebugQuery::Read { address, len })
            .unwrap_or_default()
    }
}

impl Target for Stub<'_, '_> {
    type Arch = Amd64;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, Amd64, Error> {
        BaseOps::MultiThread(self)
    }

    fn use_rle(&self) -> bool {
        false
    }

    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }

    fn support_extended_mode(&mut self) -> Option<ExtendedModeOps<'_, Self>> {
        Some(self)
    }

    fn support_host_io(&mut self) -> Option<HostIoOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<ExecFileOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<AuxvOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Stub<'_, '_> {
    fn read_registers(&mut self, into: &mut Packet, tid: Tid) -> TargetResult<(), Self> {
        let registers = self
            .enclave
            .debug(DebugQuery::Registers(number(tid)))
            .map_err(failure)?;
        *into = Packet::of(&registers).ok_or(())?;
        Ok(())
    }

    fn write_registers(&mut self, packet: &Packet, tid: Tid) -> TargetResult<(), Self> {
        self.enclave
            .debug(DebugQuery::SetRegisters(number(tid), packet.registers()))
            .map_err(failure)
    }

    fn read_addrs(&mut self, start: u64, into: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        match give(&self.read(address(start), into.len()), 0, usize::MAX, into) {
            0 => Err(TargetError::NonFatal),
            count => Ok(count),
        }
    }

    fn write_addrs(&mut self, start: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        self.enclave
            .debug(DebugQuery::Write {
                address: address(start),
                bytes: bytes.into(),
            })
            .map_err(failure)
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<()> {
        self.traced
            .threads
            .iter()
            .for_each(|&(tid, _)| list(thread_id(tid)));
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        Some(self)
    }
}

impl ThreadExtraInfo for Stub<'_, '_> {
    fn thread_extra_info(&self, tid: Tid, into: &mut [u8]) -> Result<usize> {
        let thread = self
            .traced
            .threads
            .iter()
            .find(|&&(id, _)| id == number(tid));
        let name = thread.map(|(_, name)| name.escape_ascii().to_string());
        Ok(give(
            name.unwrap_or_default().as_bytes(),
            0,
            usize::MAX,
            into,
        ))
    }
}

impl Breakpoints for Stub<'_, '_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Stub<'_, '_> {
    fn add_sw_breakpoint(&mut self, at: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self
            .enclave
            .debug::<()>(DebugQuery::SetBreakpoint(address(at)))
            .is_ok())
    }

    fn remove_sw_breakpoint(&mut self, at: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self
            .enclave
            .debug::<()>(DebugQuery::ClearBreakpoint(address(at)))
            .is_ok())
    }
}

impl Auxv for Stub<'_, '_> {
    fn get_auxv(&self, offset: u64, len: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(give(&self.traced.auxiliary, offset, len, into))
    }
}

impl ExecFile for Stub<'_, '_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        len: usize,
        into: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(give(&self.traced.path, offset, len, into))
    }
}
