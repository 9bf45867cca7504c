//! The ELF files that a process had mapped. Each is read only as far as it is needed.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use bellows_abi::crash::HEAD_LEN;
use object::{Object, ObjectSegment, ReadCache};

use super::report::Report;
use super::{Opener, Source};

pub type Data<'a> = ReadCache<Box<dyn Source + 'a>>;
pub type Elf<'d, 'a> = object::File<'d, &'d Data<'a>>;

enum Content<'a> {
    Missing,
    /// The file at its path is not the one that was mapped.
    Changed,
    Found(Data<'a>),
}

pub struct Module<'a> {
    pub path: &'a [u8],
    /// Its first bytes, if the report has them.
    head: Option<&'a [u8]>,
    open: Opener<'a>,
    content: OnceCell<Content<'a>>,
    debug_data: OnceCell<Option<Data<'a>>>,
}

pub struct Modules<'a> {
    report: &'a Report<'a>,
    pub by_path: BTreeMap<&'a [u8], Module<'a>>,
}

impl<'a> Modules<'a> {
    pub fn new(report: &'a Report<'a>, open: Opener<'a>) -> Self {
        let mut by_path = BTreeMap::new();
        for mapping in &report.mappings {
            let head = report
                .bytes(mapping.range.start)
                .filter(|_| mapping.offset == 0);
            by_path.entry(mapping.path).or_insert(Module {
                path: mapping.path,
                head: head.map(|it| &it[..it.len().min(HEAD_LEN)]),
                open,
                content: OnceCell::new(),
                debug_data: OnceCell::new(),
            });
        }
        Self { report, by_path }
    }

    /// The module that was mapped at `address`, and the offset in its file.
    pub fn find(&self, address: u64) -> Option<(&Module<'a>, u64)> {
        let mapping = self
            .report
            .mappings
            .iter()
            .find(|it| it.range.contains(&address))?;
        Some((
            &self.by_path[mapping.path],
            mapping.offset.checked_add(address - mapping.range.start)?,
        ))
    }
}

impl<'a> Module<'a> {
    fn content(&self) -> &Content<'a> {
        self.content.get_or_init(|| {
            let Some(mut file) = (self.open)(self.path) else {
                return Content::Missing;
            };
            let expected = self.head.unwrap_or_default();
            let mut head = vec![0; expected.len()];
            match file.read_exact(&mut head) {
                Ok(()) if head == expected => Content::Found(ReadCache::new(file)),
                _ => Content::Changed,
            }
        })
    }

    pub fn is_changed(&self) -> bool {
        matches!(self.content(), Content::Changed)
    }

    fn elf(&self) -> Option<Elf<'_, 'a>> {
        let Content::Found(data) = self.content() else {
            return None;
        };
        Elf::parse(data).ok()
    }

    /// The file, and then the one with its debugging information: the enclave's, or else the host's.
    pub fn files(&self) -> impl Iterator<Item = Elf<'_, 'a>> {
        let debug_data = self.debug_data.get_or_init(|| {
            let id = hex::encode(self.elf()?.build_id().ok()??);
            let (folder, name) = id.split_at_checked(2)?;
            let path = format!("/usr/lib/debug/.build-id/{folder}/{name}.debug");
            let of_host = || Some(Box::new(File::open(&path).ok()?) as _);
            (self.open)(path.as_bytes())
                .or_else(of_host)
                .map(ReadCache::new)
        });
        self.elf()
            .into_iter()
            .chain(debug_data.iter().filter_map(|data| Elf::parse(data).ok()))
    }

    /// The address at which the byte at `offset` was linked.
    pub fn linked_address(&self, offset: u64) -> Option<u64> {
        self.elf()?.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            segment
                .address()
                .checked_add(offset.checked_sub(start).filter(|&it| it < len)?)
        })
    }
}
