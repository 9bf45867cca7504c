//! `occlum top`.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use bellows_abi::inspect::ProcessInfo;
use bellows_abi::text::Escaped;
use bellows_exec::{Client, Figures};
use bellows_pal::{Counts, Inspect};
use clap::Args;
use indicatif::HumanBytes;
use rustix::termios::tcgetwinsize;

use crate::instance::Instance;
use crate::server::EnclaveArg;
use crate::terminal::{say, say_lines};

const PERIOD: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
const SHOWN_CALLS: usize = 5;

#[derive(Args)]
pub struct TopArgs {
    #[command(flatten)]
    enclave: EnclaveArg,
    /// Print the totals once, and exit
    #[arg(long)]
    once: bool,
}

/// An enclave at one moment.
struct Sample {
    taken: Instant,
    figures: Figures,
    /// Absent unless the build allows them.
    processes: Option<Vec<ProcessInfo>>,
}

impl Sample {
    fn take(instance: &Instance, host_pid: Option<u32>) -> Result<Self> {
        let (figures, taken) = (Client::figures(instance, host_pid)?, Instant::now());
        let client = Client::connect(instance, host_pid)?;
        let processes = match client.is_debuggable() && figures.pages.is_some() {
            true => Some((&client.inspect()? as &dyn Inspect).processes()?),
            false => None,
        };
        Ok(Self {
            taken,
            figures,
            processes,
        })
    }
}

pub fn top(args: &TopArgs) -> Result<()> {
    let (instance, mut last) = (Instance::current()?, None);
    loop {
        let sample = match Sample::take(&instance, args.enclave.host_pid) {
            Err(_) if last.is_some() => return say("The enclave has ended."),
            sample => sample?,
        };
        let text = render(&sample, last.as_ref())?;
        if args.once {
            return say_lines(text.trim_end());
        }
        show(&text)?;
        last = Some(sample);
        thread::sleep(PERIOD);
    }
}

/// On a terminal it replaces the last screen, and is cut to fit.
fn show(text: &str) -> Result<()> {
    let size = tcgetwinsize(io::stdout())
        .ok()
        .filter(|it| io::stdout().is_terminal() && it.ws_row > 1);
    let Some(size) = size else {
        return say_lines(text);
    };
    let cut = |line: &str| line.chars().take(size.ws_col.into()).collect();
    let lines: Vec<String> = text
        .lines()
        .take(usize::from(size.ws_row) - 1)
        .map(cut)
        .collect();
    io::stdout().write_all(CLEAR_SCREEN)?;
    say_lines(lines.join("\n"))
}

fn render(sample: &Sample, last: Option<&Sample>) -> Result<String> {
    let Figures {
        pid,
        processes,
        pages,
        counts,
        ..
    } = &sample.figures;
    let counted = |count: &dyn Fn(&Counts) -> u64| match last {
        None => count(counts).to_string(),
        Some(last) => {
            let more = count(counts).saturating_sub(count(&last.figures.counts));
            let rate = u128::from(more) * 1000 / (sample.taken - last.taken).as_millis().max(1);
            format!("{} ({rate}/s)", count(counts))
        }
    };
    let limit = counts
        .limit_bytes
        .map_or("none".into(), |it| HumanBytes(it).to_string());
    let mut text = format!("Enclave     host process {pid}, processes {processes}\n");
    writeln!(
        text,
        "EPC         held {}, commit_limit {limit}",
        HumanBytes(counts.held_bytes)
    )?;
    if let Some(pages) = pages {
        let [in_use, cached, pending] =
            [pages.in_use_bytes, pages.cached_bytes, pages.pending_bytes].map(HumanBytes);
        writeln!(
            text,
            "            in use {in_use}, cached {cached}, pending {pending}"
        )?;
    }
    writeln!(
        text,
        "Pages       added {}, trimmed {}",
        counted(&|it| it.pages_added),
        counted(&|it| it.pages_trimmed)
    )?;
    writeln!(
        text,
        "Exits       host calls {}, exceptions {}",
        counted(&Counts::call_exits),
        counted(&|it| it.exceptions)
    )?;
    let mut names: Vec<_> = counts.host_calls.keys().collect();
    names.sort_by_key(|&name| Reverse(counts.host_calls[name]));
    let call = |name: &String| {
        format!(
            "{name} {}",
            counted(&|it| it.host_calls.get(name).copied().unwrap_or(0))
        )
    };
    let calls: Vec<_> = names.into_iter().take(SHOWN_CALLS).map(call).collect();
    writeln!(
        text,
        "Host calls  exitless {}; {}",
        counted(&|it| it.exitless_calls),
        calls.join(", ")
    )?;
    for (source, &len) in &counts.store_bytes {
        writeln!(
            text,
            "Store       {} in {}",
            HumanBytes(len),
            Escaped(source)
        )?;
    }
    let Some(processes) = &sample.processes else {
        return Ok(text + "\nOnly a debuggable enclave that logs shows its processes.\n");
    };
    let mut largest: Vec<_> = processes.iter().collect();
    largest.sort_by_key(|it| Reverse(it.memory_bytes));
    writeln!(text, "\n  PID  PPID S THREADS      MEMORY COMMAND")?;
    for ProcessInfo {
        pid,
        parent,
        state,
        threads,
        memory_bytes,
        command,
    } in largest
    {
        let (state, command) = (
            state.escape_ascii(),
            Escaped(String::from_utf8_lossy(command)),
        );
        let memory = HumanBytes(*memory_bytes as u64).to_string();
        writeln!(
            text,
            "{pid:5} {parent:5} {state} {threads:7} {memory:>11} {command}"
        )?;
    }
    Ok(text)
}
