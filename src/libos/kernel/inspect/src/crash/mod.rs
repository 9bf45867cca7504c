//! What is left of a process that a signal has killed: a report and a core file.

mod core_file;
mod elf;
mod folder;
mod report;

use alloc::string::String;
use core::fmt::Arguments;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::serve_call::ServeCall;
use bellows_base::wait::WaiterExt;
use bellows_rt::{Mutex, clock, host};
use bellows_task::debug::Crash;
use bellows_task::signal::number::SignalSet;
use bellows_task::{Task, process};

/// How many crashes of children are reported in one period. A server may restart them for ever.
const MAX_REPORTS: u32 = 8;
const PERIOD: Duration = Duration::from_secs(60);

/// When the period began, and the reports since.
#[derive(Default)]
pub struct Crashes(Mutex<(Duration, u32)>);

impl Crashes {
    /// Says whether it has written a core file.
    pub fn note(&self, task: &Task, crash: &Crash) -> bool {
        let is_wanted =
            task.kernel.debugging.reports_crashes || task.kernel.config.crash_folder.is_some();
        if is_wanted && SignalSet::CRASHES.contains(crash.event.signal) && self.admits(task) {
            deliver(task, crash);
        }
        if !crash.wants_core {
            return false;
        }
        let written = core_file::write(task, crash);
        if bellows_rt::is_debuggable() && task.kernel.config.log_allowed {
            let tell = |text: Arguments<'_>| process::tell_owner(task.kernel, task.pid(), text);
            match &written {
                Ok(path) => tell(format_args!(
                    "core dumped to {}",
                    String::from_utf8_lossy(path)
                )),
                Err(error) => tell(format_args!("no core file: {}", error.reason)),
            }
        }
        written.is_ok()
    }

    fn admits(&self, task: &Task) -> bool {
        let ((began, count), now) = (&mut *self.0.lock(), clock::uptime());
        if now.abs_diff(*began) > PERIOD {
            (*began, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= MAX_REPORTS || task.process.origin == task.pid()
    }
}

fn deliver(task: &Task, crash: &Crash) {
    let Ok(report) = report::make(task, crash) else {
        return;
    };
    if let Some(path) = &task.kernel.config.crash_folder
        && let Err(error) = folder::keep(task, path, &report)
    {
        log::error!("cannot keep a crash report in {path}: {}", error.reason);
    }
    if task.kernel.debugging.reports_crashes {
        let call = ServeCall::Crash {
            origin: task.process.origin,
            len: report.len(),
        };
        // The host reads the program's files meanwhile, to name its functions.
        _ = task.blocking(|| host::call(HostCall::Serve(call), &report));
    }
}
