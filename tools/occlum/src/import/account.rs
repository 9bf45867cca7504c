//! Whom an image's `User` stands for, by the image's `/etc/passwd` and `/etc/group`.

use std::path::Path;

use anyhow::{Context, Result};
use bellows_abi::config::User;

use super::tree::Tree;
use crate::files::read_text;

pub struct Account {
    pub user: User,
    pub home: String,
}

/// The fields of each line that has at least `least`.
fn table(tree: &Tree, path: &str, least: usize) -> Vec<Vec<String>> {
    let text = tree
        .file(Path::new(path))
        .and_then(|file| read_text(&file.spooled).ok())
        .unwrap_or_default();
    let rows = text
        .lines()
        .map(|line| Vec::from_iter(line.trim().split(':').map(str::to_owned)));
    rows.filter(|row| row.len() >= least).collect()
}

/// The row with this name or id, and the id. An id needs no row.
fn find<'a>(rows: &'a [Vec<String>], name: &str) -> Option<(u32, Option<&'a Vec<String>>)> {
    let row = rows.iter().find(|row| row[0] == name || row[2] == name);
    let id = row.map_or(if name == "root" { "0" } else { name }, |row| &row[2]);
    Some((id.parse().ok()?, row))
}

/// `text` is `USER` or `USER:GROUP`. As in Docker, only the first form brings the user's other groups.
pub fn resolve(text: &str, tree: &Tree) -> Result<Account> {
    let (name, group) = text.split_once(':').unwrap_or((text, ""));
    let (users, groups) = (table(tree, "/etc/passwd", 6), table(tree, "/etc/group", 4));
    let missing = |file| {
        format!(
            "its User is {text:?}, which its {file} lacks; give the image a User that exists, or numbers"
        )
    };
    let (uid, row) = find(&users, if name.is_empty() { "0" } else { name })
        .with_context(|| missing("/etc/passwd"))?;
    let mut user = User {
        uid,
        ..User::default()
    };
    if !group.is_empty() {
        user.gid = find(&groups, group)
            .with_context(|| missing("/etc/group"))?
            .0;
    } else if let Some(row) = row {
        user.gid = row[3].parse().with_context(|| missing("/etc/passwd"))?;
        let joined = groups
            .iter()
            .filter(|group| group[3].split(',').any(|member| member == row[0]));
        user.groups = joined.filter_map(|group| group[2].parse().ok()).collect();
    }
    let home = row.map_or("/", |row| &row[5]).into();
    Ok(Account { user, home })
}
