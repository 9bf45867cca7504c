//! Lines for the host's standard error. They need no heap.

use core::fmt::{Arguments, Write};

use bellows_abi::call::{HostCall, LogLevel};
use bellows_abi::text::Escaped;
use log::{LevelFilter, Log, Metadata, Record};

use crate::host;

const LINE_SIZE: usize = 1024;

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        tell_user(format_args!("[{}] {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}

/// Sends the `log` macros' lines to the host, up to `level`.
pub(crate) fn start(level: LogLevel) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(match level {
            LogLevel::Off => LevelFilter::Off,
            LogLevel::Error => LevelFilter::Error,
            LogLevel::Warn => LevelFilter::Warn,
            LogLevel::Info => LevelFilter::Info,
            LogLevel::Debug => LevelFilter::Debug,
            LogLevel::Trace => LevelFilter::Trace,
        });
    }
}

/// Prints a line whatever the log level. The host reads it, so it must hold no secret.
pub fn tell_user(text: Arguments<'_>) {
    let line = line(text);
    _ = host::call(HostCall::Log { len: line.len() }, line.as_bytes());
}

/// As much of `text` as fits a line, escaped, since it may hold names.
#[must_use]
pub fn line(text: Arguments<'_>) -> heapless::String<LINE_SIZE> {
    let mut line = heapless::String::new();
    _ = write!(line, "{}", Escaped(text));
    line
}
