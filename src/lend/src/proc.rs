//! Reading `/proc`.

use std::path::Path;
use std::{fs, io};

use bellows_abi::page::{PageRange, Perms};

/// A line of `maps`.
pub struct Vma {
    pub range: PageRange,
    pub perms: Perms,
    pub is_shared: bool,
    pub is_anonymous: bool,
    pub name: String,
}

/// The mappings of the process or thread with this folder.
pub fn maps(folder: impl AsRef<Path>) -> io::Result<Vec<Vma>> {
    let parse = |line: &str| {
        let [range, flags, _, _, inode, name] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let each = [('r', Perms::READ), ('w', Perms::WRITE), ('x', Perms::EXEC)];
        Some(Vma {
            range: PageRange::new(
                usize::from_str_radix(start, 16).ok()?,
                usize::from_str_radix(end, 16).ok()?,
            ),
            perms: each
                .into_iter()
                .filter(|it| flags.contains(it.0))
                .map(|it| it.1)
                .collect(),
            is_shared: flags.ends_with('s'),
            is_anonymous: inode == "0",
            name: name.trim_start().to_owned(),
        })
    };
    let text = read(folder.as_ref().join("maps"))?;
    text.lines()
        .map(|line| parse(line).ok_or_else(|| io::ErrorKind::InvalidData.into()))
        .collect()
}

pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

/// The word after `key`, on the line that starts with it.
pub fn word<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == key).then(|| words.next())?)
}

pub fn number(text: &str, key: &str) -> Option<usize> {
    word(text, key)?.parse().ok()
}
