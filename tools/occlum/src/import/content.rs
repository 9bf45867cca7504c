//! The bytes of a layer's files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tar::Entry;

use super::compression::BUFFER_SIZE;
use super::limits::{Budget, MAX_HEADER};

const TAR_BLOCK: u64 = 512;
const CUT_SHORT: &str = "it is cut short; save the image again";
const BAD_MAP: &str = "its list of holes is malformed";

/// What an entry's extended header says that the tar reader does not act on.
#[derive(Default)]
pub struct Extensions {
    /// In seconds.
    pub modified: Option<u64>,
    /// The real name of a file with holes.
    pub name: Option<Vec<u8>>,
    /// Its extended attributes, with their values in hexadecimal.
    pub xattrs: BTreeMap<String, String>,
    /// The real size of a file with holes.
    size: Option<u64>,
    /// The offset and the length of each piece of such a file.
    map: Vec<u64>,
    /// Whether the map comes before the content instead.
    map_is_inline: bool,
}

impl Extensions {
    pub fn of(entry: &mut Entry<impl Read>) -> Result<Self> {
        let mut found = Self::default();
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let text = record.value().unwrap_or_default();
            match record.key_bytes() {
                b"mtime" => found.modified = text.split('.').next().and_then(|s| s.parse().ok()),
                b"GNU.sparse.name" => found.name = Some(record.value_bytes().to_vec()),
                b"GNU.sparse.major" => found.map_is_inline = text == "1",
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => {
                    found.size = Some(text.parse().context(BAD_MAP)?);
                }
                b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                    for number in text.split_terminator(',') {
                        found.map.push(number.parse().context(BAD_MAP)?);
                    }
                }
                key if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") => {
                    let name = str::from_utf8(name)
                        .context("an extended attribute's name is not UTF-8")?;
                    found
                        .xattrs
                        .insert(name.into(), hex::encode(record.value_bytes()));
                }
                _ => {}
            }
        }
        Ok(found)
    }
}

/// Keeps files under numbers until it is known where they belong.
pub struct Spool<'a> {
    folder: &'a Path,
    count: u64,
}

impl<'a> Spool<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, count: 0 }
    }

    /// Stores an entry's content, and says where.
    pub fn store(
        &mut self,
        entry: &mut Entry<impl Read>,
        extensions: Extensions,
        budget: &Budget,
    ) -> Result<PathBuf> {
        self.count += 1;
        let path = self.folder.join(self.count.to_string());
        let file = File::create_new(&path)?;
        let stored = entry.size();
        let size = extensions.size.unwrap_or(stored);
        budget.charge_bytes(size.saturating_sub(stored))?;
        let mut content = BufReader::new(entry);
        let map = match extensions.size {
            None => vec![0, size],
            Some(_) if extensions.map_is_inline => read_map(&mut content).context(BAD_MAP)?,
            Some(_) => extensions.map,
        };
        for &[offset, len] in map.as_chunks().0 {
            ensure!(offset.saturating_add(len) <= size, BAD_MAP);
            copy_sparsely(&mut content, &file, offset, len, budget)?;
        }
        file.set_len(size)?;
        Ok(path)
    }
}

/// Reads a count and that many pairs, a number to a line, up to the end of a block.
fn read_map(content: impl BufRead) -> Result<Vec<u64>> {
    let mut text = content.take(MAX_HEADER.0 as u64);
    let mut number = || {
        let mut line = String::new();
        text.read_line(&mut line)?;
        anyhow::Ok(line.trim_end().parse::<u64>()?)
    };
    let numbers = 0..number()?.saturating_mul(2);
    let map = numbers.map(|_| number()).collect::<Result<_>>()?;
    let padding = text.limit() % TAR_BLOCK;
    text.take(padding).read_to_end(&mut Vec::new())?;
    Ok(map)
}

/// Copies exactly `len` bytes to `offset` in a new file, and leaves holes for long runs of zeros.
pub fn copy_sparsely(
    source: &mut impl Read,
    file: &File,
    offset: u64,
    len: u64,
    budget: &Budget,
) -> Result<()> {
    static ZEROS: [u8; BUFFER_SIZE] = [0; BUFFER_SIZE];
    let mut buffer = vec![0; usize::try_from(len)?.min(BUFFER_SIZE)];
    for done in (0..len).step_by(BUFFER_SIZE) {
        budget.check_interrupt()?;
        let piece = &mut buffer[..usize::try_from(len - done)?.min(BUFFER_SIZE)];
        source.read_exact(piece).context(CUT_SHORT)?;
        if *piece != ZEROS[..piece.len()] {
            file.write_all_at(piece, offset + done)?;
        }
    }
    Ok(())
}
