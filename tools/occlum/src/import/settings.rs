//! The `Occlum.json` that stands for an image's settings.

use super::account::{self, Account};
use bellows_abi::config::User;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::catalog::or_default;
use super::some_of;
use super::tree::Tree;
use crate::add::paths::normalize;
use crate::config::{self, Edmm, Settings};
use crate::terminal::warn;

/// What Docker gives an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const ANY_EXECUTE: u32 = 0o111;

/// How an image asks to be run.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Container {
    #[serde(deserialize_with = "or_default")]
    env: Vec<String>,
    entrypoint: Option<Words>,
    cmd: Option<Words>,
    #[serde(deserialize_with = "or_default")]
    working_dir: String,
    #[serde(deserialize_with = "or_default")]
    user: String,
    #[serde(deserialize_with = "or_default")]
    volumes: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    stop_signal: String,
}

/// Docker takes a lone string for a list of one.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of strings")]
enum Words {
    List(Vec<String>),
    One(String),
}

/// The file's text, and what to tell the user of it.
pub fn translate(container: &Container, tree: &Tree) -> Result<(String, Vec<String>)> {
    let working_directory = normalize(&Path::new("/").join(&container.working_dir));
    let Account { user, home } = account::resolve(&container.user, tree)?;
    let env = container.environment(&home);
    let search = env.iter().find_map(|entry| entry.strip_prefix("PATH="));
    let search: Vec<_> = (search.unwrap_or_default().split(':'))
        .map(|folder| normalize(&working_directory.join(folder)))
        .collect();
    let command = container.command(tree, &working_directory, &search);

    let mut entry_points = Vec::<&Path>::new();
    let folders = search.iter().map(PathBuf::as_path);
    for path in folders.chain(command.first().map(Path::new)) {
        if !entry_points.iter().any(|entry| path.starts_with(entry)) {
            entry_points.push(path);
        }
    }

    let mut file: Value = serde_json::from_str(&config::new_file()?)?;
    file["entry_points"] = json!(entry_points);
    file["env"] = json!({ "default": env, "untrusted": [] });
    file["process"]["working_directory"] = json!(working_directory);
    file["process"]["default_command"] = json!(command);
    if user != User::default() {
        file["process"]["user"] = json!(format!("{}:{}", user.uid, user.gid));
        file["process"]["groups"] = json!(user.groups);
    }
    if !container.stop_signal.is_empty() {
        file["process"]["stop_signal"] = json!(container.stop_signal);
    }
    // A container sees no host folder unasked, and this one would hold its own image and build.
    if let Some(mounts) = file["mount"].as_array_mut() {
        mounts.retain(|mount| mount["type"] != "hostfs");
    }
    let text = format!("{file:#}\n");
    Settings::parse(&text)
        .and_then(|settings| settings.resolve(Path::new("/"), Edmm::Off))
        .with_context(|| format!("its settings do not fit {}", config::FILE_NAME))?;
    Ok((text, container.notes(&command, &working_directory)))
}

impl Container {
    /// The image's variables, after those that a container gets anyway. The last of a name wins.
    fn environment(&self, home: &str) -> Vec<String> {
        let given = [("OCCLUM", "yes"), ("PATH", DEFAULT_PATH), ("HOME", home)];
        let own = self.env.iter().filter_map(|entry| entry.split_once('='));
        let variables: BTreeMap<_, _> = given.into_iter().chain(own).collect();
        let entry = |(name, value)| format!("{name}={value}");
        variables.into_iter().map(entry).collect()
    }

    /// `Entrypoint` and then `Cmd`, with the program's absolute path. Empty if there is no program.
    fn command(&self, tree: &Tree, working_directory: &Path, search: &[PathBuf]) -> Vec<String> {
        let mut command = Vec::new();
        for words in [&self.entrypoint, &self.cmd].into_iter().flatten() {
            match words {
                // This is how an inherited entry point is cleared.
                Words::List(words) if words == &[""] && command.is_empty() => {}
                Words::List(words) => command.extend_from_slice(words),
                Words::One(word) => command.push(word.clone()),
            }
        }
        let Some(program) = command.first_mut() else {
            return command;
        };
        let candidates = if program.contains('/') {
            vec![working_directory.join(&program)]
        } else {
            search.iter().map(|folder| folder.join(&program)).collect()
        };
        let is_program = |path: &PathBuf| {
            let file = tree.file(path);
            file.is_some_and(|file| file.attributes.mode & ANY_EXECUTE != 0)
        };
        let found = candidates.into_iter().find(is_program);
        if let Some(path) = found.and_then(|path| runnable(tree, &path)) {
            *program = path;
            return command;
        }
        warn(format_args!(
            "the image's command is {command:?}, but it has no such executable file; put one in \
             image/ and set process.default_command in Occlum.json"
        ));
        Vec::new()
    }

    fn notes(&self, command: &[String], working_directory: &Path) -> Vec<String> {
        let mut notes = vec![match command {
            [] => "There is no default command, so `occlum run` needs a program's path".to_owned(),
            _ => format!("`occlum run` starts {command:?} in {working_directory:?}"),
        }];
        notes.push(
            "The variables are fixed; to let the host set one, as `docker run -e` does, name it in \
             env.untrusted in Occlum.json"
                .to_owned(),
        );
        if !self.volumes.is_empty() {
            notes.push(format!(
                "Volumes are ordinary folders, kept encrypted under run/: {}",
                some_of(self.volumes.keys())
            ));
        }
        notes
    }
}

/// A program's path as `occlum run` takes it. The last name is kept, since a program that is
/// reached by a link may go by it.
fn runnable(tree: &Tree, path: &Path) -> Option<String> {
    let path = if path.components().any(|part| part == Component::ParentDir) {
        tree.resolve(path.parent()?).ok()?.join(path.file_name()?)
    } else {
        path.components().collect()
    };
    path.into_os_string().into_string().ok()
}
