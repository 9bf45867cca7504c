//! An enclave with no LibOS: a page of code, one thread, and addresses that its host manages.

use std::io;

use bellows_abi::layout::{Area, Layout};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use sgx_isa::{Attributes, Secs, Sigstruct, Tcs};

use super::{Contents, Enclave};
use crate::blueprint::{Kind, Part};
use crate::cpu::{self, SgxLeaves};
use crate::driver::{Driver, Machine, Request};
use crate::error::Error;
use crate::key::SigningKey;
use crate::sigstruct::{self, Identity, Measured};

/// Everything that decides its measurement. An SSA frame is one page.
pub struct BareBlueprint {
    /// Its size. It starts at 0.
    pub size: usize,
    /// The addresses that may hold code or data.
    pub user: PageRange,
    /// The address of its page of code, and that code.
    pub code: (usize, &'static [u8]),
    /// The addresses for threads. The added pages are the first TCS, and then zeros.
    pub threads: Area,
    /// That TCS.
    pub tcs: Tcs,
}

impl BareBlueprint {
    fn parts(&self) -> Vec<Part<'_>> {
        let added = self.threads.added;
        vec![
            Part::measured(
                PageRange::page_of(self.code.0),
                Kind::Regular(Perms::READ | Perms::EXEC),
                self.code.1,
            ),
            Part::measured(added.first_pages(1), Kind::Tcs, self.tcs.as_ref()),
            Part::measured(
                PageRange::new(added.start() + PAGE_SIZE, added.end()),
                Kind::Regular(Perms::RW),
                &[],
            ),
        ]
    }
}

/// Such an enclave. It is debuggable and anyone can sign it, so it protects nothing.
pub struct BareEnclave(Enclave);

impl BareEnclave {
    /// The bytes of EPC, if this machine can run an enclave of `size`. The process can load none afterwards.
    #[must_use]
    pub fn usable_epc(size: usize) -> Option<usize> {
        Machine::Hardware.open(size).ok()?;
        SgxLeaves::read()?.epc_bytes.try_into().ok()
    }

    /// Its SIGSTRUCT.
    pub fn sign(blueprint: &BareBlueprint) -> Result<[u8; Sigstruct::UNPADDED_SIZE], Error> {
        let identity = Identity {
            product_id: 0,
            version: 0,
            debuggable: true,
            kss: None,
        };
        let measured = Measured {
            size: blueprint.size,
            ssa_frame_size: 1,
            parts: blueprint.parts(),
        };
        let signed =
            sigstruct::sign_measured(&measured, false, identity, &SigningKey::known_to_all())?;
        Ok(<[u8]>::as_array(signed.as_ref())
            .copied()
            .expect("the length is the type's"))
    }

    /// The enclave's addresses stay taken, even after an error, until the caller unmaps them.
    pub fn load(
        machine: Machine,
        blueprint: &BareBlueprint,
        signed: &[u8; Sigstruct::UNPADDED_SIZE],
    ) -> Result<Self, Error> {
        let signed = Sigstruct::try_copy_from(signed).expect("the length is the type's");
        let user = Area {
            span: blueprint.user,
            ..Area::default()
        };
        let layout = Layout {
            size: blueprint.size,
            user,
            records: blueprint.threads,
            ..Layout::default()
        };
        // The protection keys are the program's.
        let enclave = Enclave::new(machine.open(blueprint.size)?, layout, false, None);
        let secs = Secs {
            size: blueprint.size as u64,
            ssaframesize: 1,
            miscselect: signed.miscselect,
            attributes: Attributes {
                flags: signed.attributes.flags,
                xfrm: cpu::xfrm(),
            },
            ..Secs::default()
        };
        let build = || {
            let turn = enclave.turn();
            turn.complete(1, |_| Request::create(&secs))?;
            turn.add(
                &Contents {
                    base: 0,
                    parts: blueprint.parts(),
                    filler: 0,
                },
                PageRange::default(),
            )?;
            turn.complete(1, |_| Request::init(&signed))?;
            enclave.driver.mmap(blueprint.user, Perms::all())?;
            enclave.driver.mmap(
                PageRange::page_of(blueprint.code.0),
                Perms::READ | Perms::EXEC,
            )?;
            enclave.driver.mmap(blueprint.threads.span, Perms::RW)
        };
        build().map_err(Error::during("build the enclave"))?;
        Ok(Self(enclave))
    }

    /// Its device.
    #[must_use]
    pub fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    /// Has the driver add the pages that are absent.
    pub fn populate(&self, range: PageRange) {
        self.0
            .dynamic(range)
            .into_iter()
            .for_each(|pages| self.0.populate(pages));
    }

    /// Proposes fewer permissions.
    pub fn restrict(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        self.0
            .restrict(self.0.dynamic(range).map_err(io::Error::other)?, perms)
    }

    /// Proposes that a page be a TCS.
    pub fn make_tcs(&self, range: PageRange) -> io::Result<()> {
        self.0
            .make_tcs(self.0.dynamic(range).map_err(io::Error::other)?)
    }

    /// Proposes a trim.
    pub fn trim(&self, range: PageRange) -> io::Result<()> {
        self.0
            .trim(self.0.dynamic(range).map_err(io::Error::other)?)
    }

    /// Keeps pages open until they are removed.
    pub fn open_for_trim(&self, range: PageRange) -> io::Result<()> {
        self.0
            .open_for_trim(self.0.dynamic(range).map_err(io::Error::other)?)
    }

    /// Removes pages whose trim was accepted.
    pub fn remove(&self, range: PageRange) -> io::Result<()> {
        self.0
            .remove(self.0.dynamic(range).map_err(io::Error::other)?)
    }

    /// Makes addresses fault, whatever pages they have.
    pub fn close(&self, range: PageRange) -> io::Result<()> {
        self.0.close(self.0.user(range).map_err(io::Error::other)?)
    }

    /// Undoes that.
    pub fn open(&self, range: PageRange) -> io::Result<()> {
        self.0.open(self.0.user(range).map_err(io::Error::other)?)
    }
}
