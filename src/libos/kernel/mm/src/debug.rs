//! Memory as a debugger sees it: with no patched sites and no stubs. The caller holds a turn.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::patch::{JUMP_LEN, Site};
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};

use crate::AddressSpace;
use crate::area::Sharing;
use crate::stubs::Stubs;

/// A site of a mapped file, whether or not it still jumps to its stub.
struct MappedSite {
    start: usize,
    /// What the file has there.
    original: Vec<u8>,
    /// What it is mapped with.
    patched: Vec<u8>,
    /// Addresses in its stub, each with the address that it stands for.
    addresses: Vec<(usize, usize)>,
}

impl AddressSpace {
    fn mapped_site(&self, stubs: &Arc<Stubs>, site: &Site) -> Option<MappedSite> {
        let start = stubs.bias.wrapping_add(usize::try_from(site.offset).ok()?);
        let file = self.inner.maps.read().areas.get(&start)?.file.clone()?;
        if !matches!(&file.sharing, Sharing::Private { stubs: Some(own), .. } if own == stubs) {
            return None;
        }
        let mut original = vec![0; site.len.into()];
        file.pages().read(site.offset, &mut original).ok()?;
        let mut patched = original.clone();
        stubs.redirect(site.offset, &mut patched);
        let positions = stubs.segment()?.positions(site, &original).into_iter();
        let addresses = positions.map(|(moved, at)| (stubs.range.start() + moved, start + at));
        Some(MappedSite {
            start,
            original,
            patched,
            addresses: addresses.collect(),
        })
    }

    /// The sites that overlap `len` bytes at `address`, and still jump to their stubs.
    fn patched_sites(&self, address: usize, len: usize) -> Vec<MappedSite> {
        let all = self.inner.maps.read().stubs.clone();
        let mut found = Vec::new();
        for stubs in &all {
            let offset = address.wrapping_sub(stubs.bias) as u64;
            let sites = stubs.segment().map_or(&[][..], |it| &it.sites);
            let overlapping = sites[sites.partition_point(|it| it.end() <= offset)..]
                .iter()
                .take_while(|it| it.offset < offset.saturating_add(len as u64));
            found.extend(overlapping.filter_map(|site| self.mapped_site(stubs, site)));
        }
        found.retain(|site| {
            let jump = self.read_value::<[u8; JUMP_LEN as usize]>(UserAddr(site.start));
            jump.is_ok_and(|jump| site.patched.starts_with(&jump))
        });
        found
    }

    /// The address in the program that an instruction of a stub stands for. Any other is its own.
    pub fn original_address(&self, address: usize) -> usize {
        let find = || {
            let maps = self.inner.maps.read();
            let stubs = maps
                .stubs
                .iter()
                .find(|it| it.range.contains(address))?
                .clone();
            drop(maps);
            let sites = stubs.segment()?.sites.iter();
            let before = sites.filter(|site| site.stub <= address - stubs.range.start());
            let site = self.mapped_site(&stubs, before.max_by_key(|site| site.stub)?)?;
            site.addresses
                .into_iter()
                .rfind(|&(moved, _)| moved <= address)
        };
        find().map_or(address, |(_, original)| original)
    }

    /// Where a thread must be, to go on with the instruction that the program has at `address`.
    pub fn running_address(&self, address: usize) -> usize {
        let site = self
            .patched_sites(address, 1)
            .pop()
            .filter(|it| it.start != address);
        let found = site.and_then(|it| it.addresses.into_iter().find(|&(_, at)| at == address));
        found.map_or(address, |(moved, _)| moved)
    }

    /// Reads up to the first page that cannot be read, and returns the count.
    pub fn peek(&self, address: usize, into: &mut [u8]) -> usize {
        let mut done = 0;
        while done < into.len() {
            let next = UserAddr(address).offset(done);
            let len = (into.len() - done).min(PAGE_SIZE - next.0 % PAGE_SIZE);
            if self.read(next, &mut into[done..done + len]).is_err() {
                break;
            }
            done += len;
        }
        for site in self.patched_sites(address, done) {
            for (at, byte) in (site.start..).zip(site.original) {
                if let Some(slot) = into[..done].get_mut(at.wrapping_sub(address)) {
                    *slot = byte;
                }
            }
        }
        done
    }

    /// Writes even to private pages that are read-only. A site that it touches traps from then on.
    pub fn poke(&self, address: usize, bytes: &[u8]) -> Result<()> {
        for site in self.patched_sites(address, bytes.len()) {
            self.force_write(site.start, &site.original)?;
        }
        self.force_write(address, bytes)
    }

    fn force_write(&self, mut address: usize, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let area = self.inner.maps.read().areas.get(&address).cloned();
            let area = area.ok_or(error!(EFAULT, "nothing is mapped there"))?;
            let page = PageRange::page_of(address);
            let (piece, rest) = bytes.split_at(bytes.len().min(page.end() - address));
            if area.perms.contains(Perms::WRITE) {
                self.write(UserAddr(address), piece)?;
            } else {
                ensure!(
                    area.shared_file().is_none(),
                    EFAULT,
                    "the page is shared and read-only"
                );
                self.protect(page, area.perms | Perms::WRITE)?;
                let written = self.write(UserAddr(address), piece);
                self.protect(page, area.perms).and(written)?;
            }
            (address, bytes) = (page.end(), rest);
        }
        Ok(())
    }
}
