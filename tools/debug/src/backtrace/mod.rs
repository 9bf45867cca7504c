//! From a crash report to lines with functions, files and line numbers.

mod modules;
mod report;
mod symbols;
mod unwind;

use std::fmt::Write;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::Result;
use bellows_abi::text::Escaped;
use bellows_pal::Inspect;

use self::modules::Modules;
use self::report::Report;
use self::symbols::Function;
use self::unwind::Frame;
use crate::file::EnclaveFile;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// Opens a file by its path in the enclave.
type Opener<'a> = &'a dyn Fn(&[u8]) -> Option<Box<dyn Source + 'a>>;

/// The backtrace of a crash that has just happened in `enclave`, whose files it reads.
pub fn of_enclave(enclave: &dyn Inspect, report: &[u8]) -> String {
    let open = |path: &[u8]| Some(Box::new(EnclaveFile::open(enclave, path).ok()?) as _);
    describe(report, &open).unwrap_or_else(|error| format!("no backtrace: {error}"))
}

/// The backtrace of a report or a core file, by the files under `image`.
pub fn of_image(image: &Path, report: &[u8]) -> Result<String> {
    let open = |path: &[u8]| {
        let path = Path::new(std::ffi::OsStr::from_bytes(path))
            .strip_prefix("/")
            .ok()?;
        let is_inside = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        let path = Some(image.join(path)).filter(|it| is_inside && it.is_file())?;
        Some(Box::new(File::open(path).ok()?) as _)
    };
    describe(report, &open)
}

fn text(bytes: &[u8]) -> Escaped<String> {
    Escaped(String::from_utf8_lossy(bytes).into_owned())
}

fn describe(report: &[u8], open: Opener<'_>) -> Result<String> {
    let report = Report::parse(report)?;
    let open = |path: &[u8]| Some(open(path)? as _);
    let modules = Modules::new(&report, &open);
    let (frames, is_cut) = unwind::frames(&report, &modules);
    let functions = symbols::functions(&frames, &modules);
    let signal = signal_hook::low_level::signal_name(report.signal.into()).unwrap_or("a signal");
    let mut lines = format!(
        "backtrace of process {} ({}), thread {} ({}), at {signal}:",
        report.pid,
        text(report.name),
        report.tid,
        text(report.thread_name)
    );
    let mut number = 0..;
    for (frame, functions) in frames.iter().zip(functions) {
        for (function, number) in functions.iter().zip(&mut number) {
            write!(
                lines,
                "\n  #{number:<2} {}",
                Escaped(line(frame, function, &modules))
            )?;
        }
    }
    if is_cut {
        write!(lines, "\n  #{} and later frames are left out", number.start)?;
    }
    Ok(lines)
}

fn line(frame: &Frame, function: &Function, modules: &Modules<'_>) -> String {
    if frame.is_signal {
        return "<signal handler called>".into();
    }
    let mut line = format!(
        "{:#x} in {}",
        frame.pc,
        function.name.as_deref().unwrap_or("??")
    );
    line.extend(function.location.as_ref().map(|it| format!(" at {it}")));
    match modules.find(frame.code()) {
        _ if function.is_inlined => line + " (inlined)",
        Some((module, _)) if module.is_changed() => format!(
            "{line} ({}, of which this is another version)",
            text(module.path)
        ),
        Some((module, _)) if function.location.is_some() => {
            format!("{line} ({})", text(module.path))
        }
        Some((module, offset)) => format!("{line} ({}+{offset:#x})", text(module.path)),
        None => line,
    }
}
