//! Changes to the enclave's pages and page tables that it did not ask for.
//!
//! The driver may refuse any of them, as when a page is pending, and then nothing is done.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_emu::Device;
use fastrand::Rng;

use super::{Hostile, Misdeed, pick};
use bellows_pal::blueprint::areas;
use bellows_pal::enclave::Enclave;

/// The most pages that one misdeed touches.
const MAX_PAGES: usize = 64;

/// What the host has done and may yet undo.
#[derive(Default)]
pub(super) struct Meddling {
    /// Pages that fault.
    hidden: Vec<usize>,
    /// Addresses with two pages, of which the second is showing.
    doubled: Vec<usize>,
}

pub(super) fn device(enclave: &Enclave) -> &Device {
    let device = enclave.driver.emulator();
    device.expect("the mode is refused on hardware")
}

/// Some neighbours among the pages that the enclave has in `span`.
fn victims(enclave: &Enclave, span: PageRange, rng: &mut Rng) -> Vec<usize> {
    let pages = device(enclave).pages_within(span.start()..span.end());
    // The lowest pages hold code, and are too few to be met by chance.
    let reach = if rng.u8(..4) == 0 { 1 } else { pages.len() };
    let first = rng.usize(..reach.max(1));
    let count = rng.usize(1..=MAX_PAGES);
    pages.into_iter().skip(first).take(count).collect()
}

/// Such pages in memory that grows and shrinks, mostly the program's.
fn dynamic_victims(enclave: &Enclave, rng: &mut Rng) -> Vec<usize> {
    let [user, records, heap] = areas(&enclave.layout).map(|(area, _)| area.span);
    let spans = [[user; 14].as_slice(), &[records, heap]].concat();
    victims(enclave, pick(rng, &spans), rng)
}

impl Hostile {
    pub(super) fn meddle_with_pages(&self, enclave: &Enclave) {
        let dynamic = |page| enclave.dynamic(PageRange::page_of(page)).ok();
        if let Some(mut rng) = self.chance(Misdeed::UnaskedPages) {
            let near = dynamic_victims(enclave, &mut rng).into_iter();
            near.filter_map(|page| dynamic(page + rng.usize(..1024) * PAGE_SIZE))
                .for_each(|page| enclave.populate(page));
        }
        if let Some(mut rng) = self.chance(Misdeed::UnaskedTrim) {
            let pages = dynamic_victims(enclave, &mut rng).into_iter();
            pages
                .filter_map(dynamic)
                .for_each(|page| _ = enclave.trim(page));
        }
        if let Some(mut rng) = self.chance(Misdeed::UnaskedRestriction) {
            let perms = pick(&mut rng, &[Perms::empty(), Perms::READ]);
            let pages = dynamic_victims(enclave, &mut rng).into_iter();
            pages
                .filter_map(dynamic)
                .for_each(|page| _ = enclave.restrict(page, perms));
        }
        if let Some(mut rng) = self.chance(Misdeed::UnaskedRemoval) {
            for page in dynamic_victims(enclave, &mut rng) {
                device(enclave).swap_page(page);
            }
        }
        if let Some(mut rng) = self.chance(Misdeed::SecondPage) {
            let mut meddling = self.meddling.lock();
            for page in dynamic_victims(enclave, &mut rng) {
                if !meddling.doubled.contains(&page) && device(enclave).swap_page(page) {
                    meddling.doubled.push(page);
                }
            }
        }
        let layout = &enclave.layout;
        if let Some(mut rng) = self.chance(Misdeed::FaultProgram) {
            self.hide(enclave, layout.user.span, &mut rng);
        }
        if let Some(_calm) = self.starting.try_write()
            && let Some(mut rng) = self.chance(Misdeed::FaultLibos)
        {
            let thread = pick(&mut rng, &layout.threads);
            let (heap, records) = (layout.heap.span, layout.records.span);
            let spans = [layout.libos, heap, records, thread.stack, thread.data];
            self.hide(enclave, pick(&mut rng, &spans), &mut rng);
        }
    }

    /// Makes some pages of `span` absent or read-only in the page tables.
    fn hide(&self, enclave: &Enclave, span: PageRange, rng: &mut Rng) {
        let kept = pick(rng, &[libc::PROT_NONE, libc::PROT_NONE, libc::PROT_READ]);
        let mut meddling = self.meddling.lock();
        // The mapping of a TCS is how its thread is interrupted.
        let is_tcs = |page: &usize| self.fates.lock().contains_key(page);
        for page in victims(enclave, span, rng)
            .into_iter()
            .filter(|page| !is_tcs(page))
        {
            if device(enclave).set_page_table_entry(page, kept).is_some() {
                meddling.hidden.push(page);
            }
        }
    }

    /// Called after each exception. It repairs the page tables, so that the enclave's handler
    /// meets a record of a fault that is gone, and half of the time swaps the first pages back.
    pub(super) fn relent(&self, enclave: &Enclave) {
        let mut meddling = self.meddling.lock();
        while let Some(page) = meddling.hidden.pop() {
            device(enclave).repair_page_table_entry(page);
        }
        if !meddling.doubled.is_empty() && self.rng.lock().bool() {
            for page in meddling.doubled.drain(..) {
                device(enclave).swap_page(page);
            }
        }
    }
}
