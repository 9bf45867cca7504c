//! The commands that any host may start, and where, as whom and under what signals programs run.

use anyhow::Context;
use bellows_abi::config::User;
use bellows_abi::config::{HostRights, Mount, MountKind};
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{Settings, enclave_path};

/// The C library's first real-time signal, and Linux's last.
const REAL_TIME: [u8; 2] = [34, 64];
/// Those that cannot be caught, that instructions and writes raise, that stop a job, and that the C
/// library and the emulator keep.
const NOT_FOR_THE_HOST: [u8; 16] = [9, 19, 4, 5, 7, 8, 11, 31, 13, 25, 20, 21, 22, 32, 33, 62];

/// The signal with a name such as `SIGQUIT`, `quit` or `SIGRTMIN+3`, or with a number.
fn signal_number(text: &str) -> Option<u8> {
    let text = text.trim().to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let [first, last] = REAL_TIME;
    let is_named = |number: &u8| {
        signal_hook::low_level::signal_name((*number).into())
            .is_some_and(|known| known[3..] == *name)
    };
    let number = match name.split_at_checked(5) {
        Some(("RTMIN", "")) => first,
        Some(("RTMAX", "")) => last,
        Some(("RTMIN", offset)) => first.checked_add(offset.strip_prefix('+')?.parse().ok()?)?,
        Some(("RTMAX", offset)) => last.checked_sub(offset.strip_prefix('-')?.parse().ok()?)?,
        _ if name == "PWR" => 30,
        _ => (1..first).find(is_named).or_else(|| text.parse().ok())?,
    };
    (1..=last).contains(&number).then_some(number)
}

/// The numbers in `USER:GROUP`.
pub(super) fn user_and_group(key: &str, text: &str) -> Result<[u32; 2]> {
    let id = |text: &str| text.trim().parse().ok().filter(|&id: &u32| id < u32::MAX);
    let ids = text
        .split_once(':')
        .and_then(|(uid, gid)| Some([id(uid)?, id(gid)?]));
    ids.with_context(|| {
        format!(
            "{key} is {text:?}; it must be the numbers of a user and a group, such as \"33:33\""
        )
    })
}

impl Settings {
    pub(super) fn user(&self) -> Result<User> {
        let text = self.process.user.as_deref().unwrap_or("0:0");
        let [uid, gid] = user_and_group("process.user", text)?;
        let groups = BTreeSet::from_iter(self.process.groups.iter().map(|group| group.0));
        ensure!(
            groups.len() <= 1024,
            "process.groups has over 1,024 groups; list fewer"
        );
        Ok(User {
            uid,
            gid,
            groups: groups.into_iter().collect(),
        })
    }

    pub(super) fn stop_signal(&self) -> Result<u8> {
        let text = self.process.stop_signal.as_deref().unwrap_or("SIGTERM");
        signal_number(text).with_context(|| {
            format!("process.stop_signal is {text:?}; it must name a signal, such as \"SIGQUIT\"")
        })
    }

    pub(super) fn crash_folder(&self, mounts: &[Mount]) -> Result<Option<String>> {
        let Some(text) = &self.process.crash_folder else {
            return Ok(None);
        };
        let path = enclave_path("process.crash_folder", text)?;
        let mount = mounts
            .iter()
            .rfind(|it| Path::new(&path).starts_with(&it.target));
        ensure!(
            mount.is_none_or(|it| !matches!(it.kind, MountKind::Host { .. })),
            "process.crash_folder is {text:?}, on a hostfs mount, but a report holds a program's stack; choose a folder in a store"
        );
        Ok(Some(path))
    }

    pub(super) fn working_directory(&self) -> Result<String> {
        let path = self.process.working_directory.as_deref();
        enclave_path("process.working_directory", path.unwrap_or("/"))
    }

    pub(super) fn default_command(&self) -> Result<Vec<String>> {
        self.command("process.default_command", &self.process.default_command)
    }

    pub(super) fn host_rights(&self) -> Result<HostRights> {
        let command = |(index, words): (usize, &Vec<String>)| {
            let key = format!("process.commands[{index}]");
            ensure!(
                !words.is_empty(),
                "{key} is empty; give a program's path and all its arguments"
            );
            self.command(&key, words)
        };
        let signal = |(index, text): (usize, &String)| {
            signal_number(text).filter(|number| !NOT_FOR_THE_HOST.contains(number)).with_context(|| {
                format!("process.host_signals[{index}] is {text:?}; it must name a signal that `occlum` can catch and pass on, such as \"SIGUSR1\"")
            })
        };
        let process = &self.process;
        Ok(HostRights {
            commands: process
                .commands
                .iter()
                .enumerate()
                .map(command)
                .collect::<Result<_>>()?,
            signed_commands: process.signed_commands.unwrap_or(true),
            signals: process
                .host_signals
                .iter()
                .enumerate()
                .map(signal)
                .collect::<Result<_>>()?,
        })
    }

    fn command(&self, key: &str, words: &[String]) -> Result<Vec<String>> {
        let mut command = words.to_vec();
        if let Some(index) = command.iter().position(|word| word.contains('\0')) {
            bail!("{key}[{index}] holds a NUL; remove it");
        }
        if let Some(program) = command.first_mut() {
            *program = enclave_path(&format!("{key}[0]"), program)?;
            let allows = |entry: &String| Path::new(program).starts_with(entry);
            ensure!(
                self.entry_points()?.iter().any(allows),
                "{key}[0] is {program:?}, which is not under entry_points; add it to them"
            );
        }
        Ok(command)
    }
}
