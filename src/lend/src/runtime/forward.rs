//! Gives the kernel copies of the buffers that lie in the EPC, which it cannot reach.

use std::cell::Cell;
use std::ops::Range;

use bellows_abi::page::PAGE_SIZE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::memory::Memory;
use super::shapes::Shape;
use super::{Leave, sys};
use crate::layout::{ENCLAVE, touches};

/// Linux refuses longer ones.
const MAX_TEXT: usize = 2 * PAGE_SIZE;
pub const MAX_VECTORS: usize = 1024;
/// A buffer of this length may be for `O_DIRECT`, so its copy has its place in a page.
const SECTOR: usize = 512;
const MAX_SPARE: usize = 256 << 10;

thread_local! {
    /// Storage from the last call, which need not be zeroed again.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    name: usize,
    name_len: u32,
    padding: u32,
    vectors: usize,
    vector_count: usize,
    control: usize,
    control_len: usize,
    flags: usize,
    /// Only in an `mmsghdr`.
    len: u32,
    more_padding: u32,
}

/// What goes back to the program.
enum Back {
    Nothing,
    /// All, if it is no longer this.
    Changed(Vec<u8>),
    /// What the call has filled beyond `skipped` bytes. It counts items of this size, or else tells the count
    /// in one of the headers.
    Filled {
        size: usize,
        skipped: usize,
        header: Option<usize>,
    },
}

struct Buffer {
    original: usize,
    storage: Vec<u8>,
    place: Range<usize>,
    back: Back,
}

impl Buffer {
    fn bytes(&self) -> &[u8] {
        &self.storage[self.place.clone()]
    }
}

/// The copies for one call.
pub struct Copies<'a> {
    memory: &'a Memory,
    buffers: Vec<Buffer>,
    vectors: Vec<Vec<[usize; 2]>>,
    /// The program's headers, with their address and stride, and the kernel's.
    headers: Option<(usize, usize, Vec<Header>, Vec<Header>)>,
}

impl<'a> Copies<'a> {
    /// Puts the copies' addresses in `arguments`.
    pub fn new(
        memory: &'a Memory,
        shapes: &[Shape],
        arguments: &mut [usize; 6],
    ) -> Result<Self, Leave> {
        let mut this = Self {
            memory,
            buffers: Vec::new(),
            vectors: Vec::new(),
            headers: None,
        };
        let given = *arguments;

        let array = |index: usize, size| usize::saturating_mul(given[index], size);
        for (index, (shape, argument)) in shapes.iter().zip(arguments).enumerate() {
            let at = *argument;
            *argument = match *shape {
                Shape::Vectors(fills) => this.vectors(at, given[index + 1], fills, None)?,
                Shape::Message(fills) => this.messages(at, 1, size_of::<Header>() - 8, fills)?,
                Shape::Messages(fills) => this.messages(
                    at,
                    given[index + 1] & 0xffff_ffff,
                    size_of::<Header>(),
                    fills,
                )?,
                _ if !ENCLAVE.contains(at) => at,
                Shape::Value => at,
                Shape::Kept => return Err(Leave::CALL),
                Shape::Text => {
                    let text = text(memory, at)?;
                    let place = 0..text.len();
                    this.keep(at, text, place, Back::Nothing)
                }
                Shape::In(len) => this.input(at, len, false)?,
                Shape::Both(len) => this.input(at, len, true)?,
                Shape::InArray(count, size) => this.input(at, array(count, size), false)?,
                Shape::BothArray(count, size) => this.input(at, array(count, size), true)?,
                Shape::Filled(count, size) => this.output(
                    at,
                    array(count, size),
                    Back::Filled {
                        size,
                        skipped: 0,
                        header: None,
                    },
                )?,
                Shape::Measured => {
                    this.input(at, memory.load::<u32>(given[index + 1])? as usize, true)?
                }
                Shape::Descriptors => {
                    this.input(at, (given[0] & 0xffff_ffff).div_ceil(64) * 8, true)?
                }
            };
        }
        Ok(this)
    }

    fn keep(
        &mut self,
        original: usize,
        mut storage: Vec<u8>,
        place: Range<usize>,
        back: Back,
    ) -> usize {
        let address = sys::address_mut(&mut storage[place.clone()]);
        self.buffers.push(Buffer {
            original,
            storage,
            place,
            back,
        });
        address
    }

    fn input(&mut self, at: usize, len: usize, may_change: bool) -> Result<usize, Leave> {
        if !touches(ENCLAVE, at, len) {
            return Ok(at);
        }
        let (mut storage, place) = storage(at, len)?;
        may_change
            .then(|| self.memory.check_writable(at, len))
            .transpose()?;
        self.memory.read(at, &mut storage[place.clone()])?;
        let back = if may_change {
            Back::Changed(storage[place.clone()].to_vec())
        } else {
            Back::Nothing
        };
        Ok(self.keep(at, storage, place, back))
    }

    fn output(&mut self, at: usize, len: usize, back: Back) -> Result<usize, Leave> {
        if !touches(ENCLAVE, at, len) {
            return Ok(at);
        }
        self.memory.check_writable(at, len)?;
        let (storage, place) = storage(at, len)?;
        Ok(self.keep(at, storage, place, back))
    }

    fn vectors(
        &mut self,
        at: usize,
        count: usize,
        fills: bool,
        header: Option<usize>,
    ) -> Result<usize, Leave> {
        Leave::unless(count <= MAX_VECTORS)?;
        let (mut vectors, mut skipped) = (vec![[0_usize; 2]; count], 0_usize);
        self.memory.read(at, vectors.as_mut_bytes())?;
        for [base, len] in &mut vectors {
            *base = match fills {
                true => self.output(
                    *base,
                    *len,
                    Back::Filled {
                        size: 1,
                        skipped,
                        header,
                    },
                )?,
                false => self.input(*base, *len, false)?,
            };
            skipped = skipped.saturating_add(*len);
        }
        let address = sys::address(&*vectors);
        self.vectors.push(vectors);
        Ok(address)
    }

    fn messages(
        &mut self,
        at: usize,
        count: usize,
        stride: usize,
        fills: bool,
    ) -> Result<usize, Leave> {
        let mut own: Vec<Header> = vec![zerocopy::FromZeros::new_zeroed(); count.min(MAX_VECTORS)];
        let len = own.len() * stride;
        self.memory.read(at, &mut own.as_mut_bytes()[..len])?;
        let is_batch = stride == size_of::<Header>();
        (fills || is_batch)
            .then(|| self.memory.check_writable(at, len))
            .transpose()?;
        let mut copies = own.clone();
        for (index, header) in copies.iter_mut().enumerate() {
            header.name = self.input(header.name, header.name_len as usize, fills)?;
            header.vectors = self.vectors(
                header.vectors,
                header.vector_count,
                fills,
                is_batch.then_some(index),
            )?;
            header.control = self.input(header.control, header.control_len, fills)?;
        }
        let address = sys::address_mut(&mut *copies);
        self.headers = Some((at, stride, own, copies));
        Ok(address)
    }

    /// Hands `write` what the kernel has changed.
    pub fn finish(self, result: isize, mut write: impl FnMut(usize, &[u8])) {
        let count = usize::try_from(result).unwrap_or(0);
        for buffer in &self.buffers {
            let len = match &buffer.back {
                Back::Changed(before) if before != buffer.bytes() => before.len(),
                &Back::Filled {
                    size,
                    skipped,
                    header,
                } => {
                    let told = |index: usize| {
                        self.headers
                            .as_ref()
                            .filter(|_| index < count)
                            .map_or(0, |it| it.3[index].len as usize)
                    };
                    header
                        .map_or(count * size, told)
                        .saturating_sub(skipped)
                        .min(buffer.bytes().len())
                }
                _ => 0,
            };
            if len > 0 {
                write(buffer.original, &buffer.bytes()[..len]);
            }
        }
        let spare = self
            .buffers
            .into_iter()
            .map(|it| it.storage)
            .filter(|it| it.len() <= MAX_SPARE);
        SPARE.set(
            spare
                .chain([SPARE.take()])
                .max_by_key(Vec::len)
                .unwrap_or_default(),
        );
        if let Some((at, stride, own, copies)) = self.headers {
            for (index, (own, copy)) in own.into_iter().zip(copies).enumerate() {
                let told = Header {
                    name: own.name,
                    vectors: own.vectors,
                    control: own.control,
                    ..copy
                };
                if told.as_bytes() != own.as_bytes() {
                    write(at + index * stride, &told.as_bytes()[..stride]);
                }
            }
        }
    }
}

/// Room for a copy of the bytes at `at`.
fn storage(at: usize, len: usize) -> Result<(Vec<u8>, Range<usize>), Leave> {
    Leave::unless(len <= i32::MAX.unsigned_abs() as usize)?;
    let slack = if len >= SECTOR { PAGE_SIZE } else { 0 };
    let storage = Some(SPARE.take())
        .filter(|it| it.len() >= len + slack)
        .unwrap_or_else(|| vec![0; len + slack]);
    let start = at
        .wrapping_sub(storage.as_ptr().addr())
        .checked_rem(slack)
        .unwrap_or(0);
    Ok((storage, start..start + len))
}

/// A string with its NUL.
pub fn text(memory: &Memory, at: usize) -> Result<Vec<u8>, Leave> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_TEXT {
        let start = bytes.len();
        bytes.resize(start + PAGE_SIZE - at.wrapping_add(start) % PAGE_SIZE, 0);
        memory.read(at.wrapping_add(start), &mut bytes[start..])?;
        if let Some(end) = memchr::memchr(0, &bytes) {
            bytes.truncate(end + 1);
            return Ok(bytes);
        }
    }
    Err(Leave::CALL)
}
