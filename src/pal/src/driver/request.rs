//! The ioctls of Linux's `uapi/asm/sgx.h`.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

use bellows_abi::page::{PageRange, Perms};
use sgx_isa::{PageType, Secinfo, Secs, Sigstruct};

use crate::elf::Page;

const CREATE: u64 = 0x4008_a400;
const ADD_PAGES: u64 = 0xc030_a401;
const INIT: u64 = 0x4008_a402;
const RESTRICT_PERMISSIONS: u64 = 0xc028_a405;
const MODIFY_TYPES: u64 = 0xc028_a406;
const REMOVE_PAGES: u64 = 0xc018_a407;

/// Whether added pages go into MRENCLAVE.
#[derive(Clone, Copy)]
pub(crate) enum Measure {
    No = 0,
    Yes = 1,
}

/// The ioctls that build an enclave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BuildStep {
    Create,
    Add,
    AddMeasured,
    Init,
}

/// An ioctl's number and argument. Every pointer in the argument is valid for `'a`.
pub struct Request<'a> {
    number: u64,
    fields: [usize; 6],
    sources: PhantomData<&'a ()>,
}

impl<'a> Request<'a> {
    /// The fields after `inputs` are outputs, which the driver wants zeroed.
    fn new(number: u64, inputs: &[usize]) -> Self {
        let mut fields = [0; 6];
        fields[..inputs.len()].copy_from_slice(inputs);
        Self {
            number,
            fields,
            sources: PhantomData,
        }
    }

    pub(crate) fn create(secs: &'a Secs) -> Self {
        Self::new(CREATE, &[address_of(secs)])
    }

    pub(crate) fn add(
        pages: &'a [Page],
        offset: usize,
        secinfo: &'a Secinfo,
        measure: Measure,
    ) -> Self {
        let len = size_of_val(pages);
        Self::new(
            ADD_PAGES,
            &[
                address_of(pages),
                offset,
                len,
                address_of(secinfo),
                measure as usize,
            ],
        )
    }

    pub(crate) fn init(sigstruct: &'a Sigstruct) -> Self {
        Self::new(INIT, &[address_of(sigstruct)])
    }

    pub(crate) fn is_removal(&self) -> bool {
        self.number == REMOVE_PAGES
    }

    pub(crate) fn restrict(range: PageRange, perms: Perms) -> Self {
        Self::new(
            RESTRICT_PERMISSIONS,
            &[range.start(), range.len(), perms.bits().into()],
        )
    }

    pub(crate) fn retype(range: PageRange, to: PageType) -> Self {
        Self::new(MODIFY_TYPES, &[range.start(), range.len(), to as usize])
    }

    pub(crate) fn remove(range: PageRange) -> Self {
        Self::new(REMOVE_PAGES, &[range.start(), range.len()])
    }

    /// The bytes that the driver has finished, if this ioctl works page by page.
    pub(crate) fn count(&self) -> Option<usize> {
        match self.number {
            ADD_PAGES => Some(self.fields[5]),
            RESTRICT_PERMISSIONS | MODIFY_TYPES => Some(self.fields[4]),
            REMOVE_PAGES => Some(self.fields[2]),
            _ => None,
        }
    }

    /// What the ioctl does to an enclave that is being built.
    pub(crate) fn build_step(&self) -> Option<BuildStep> {
        match self.number {
            CREATE => Some(BuildStep::Create),
            ADD_PAGES if self.fields[4] == Measure::No as usize => Some(BuildStep::Add),
            ADD_PAGES => Some(BuildStep::AddMeasured),
            INIT => Some(BuildStep::Init),
            _ => None,
        }
    }

    pub(super) fn raw(&mut self) -> (u64, *mut c_void) {
        (self.number, self.fields.as_mut_ptr().cast())
    }

    /// The name and argument, for a fake driver to read and answer.
    #[cfg(test)]
    pub(crate) fn opened(&mut self) -> (&'static str, &mut [usize]) {
        let names = [
            "create", "add", "init", "", "", "restrict", "trim", "remove",
        ];
        let [index, _, size, ..] = self.number.to_le_bytes().map(usize::from);
        (names[index], &mut self.fields[..size / size_of::<usize>()])
    }
}

fn address_of<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).cast::<u8>().expose_provenance()
}
