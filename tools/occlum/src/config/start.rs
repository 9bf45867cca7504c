//! What starts when the host names no program, and where, as whom and until what signal programs run.

use anyhow::Context;
use bellows_abi::config::User;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{Settings, enclave_path};

/// The C library's first real-time signal, and Linux's last.
const REAL_TIME: [u8; 2] = [34, 64];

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

impl Settings {
    pub(super) fn user(&self) -> Result<User> {
        let text = self.process.user.as_deref().unwrap_or("0:0");
        let id = |text: &str| text.trim().parse().ok().filter(|&id: &u32| id < u32::MAX);
        let ids = text
            .split_once(':')
            .and_then(|(uid, gid)| id(uid).zip(id(gid)));
        let (uid, gid) = ids.with_context(|| format!("process.user is {text:?}; it must be the numbers of a user and a group, such as \"33:33\""))?;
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

    pub(super) fn working_directory(&self) -> Result<String> {
        let path = self.process.working_directory.as_deref();
        enclave_path("process.working_directory", path.unwrap_or("/"))
    }

    pub(super) fn default_command(&self) -> Result<Vec<String>> {
        let mut command = self.process.default_command.clone();
        if let Some(index) = command.iter().position(|word| word.contains('\0')) {
            bail!("process.default_command[{index}] holds a NUL; remove it");
        }
        if let Some(program) = command.first_mut() {
            *program = enclave_path("process.default_command[0]", program)?;
            let allows = |entry: &String| Path::new(program).starts_with(entry);
            ensure!(
                self.entry_points()?.iter().any(allows),
                "process.default_command[0] is {program:?}, which is not under entry_points; add \
                 it to them"
            );
        }
        Ok(command)
    }
}
