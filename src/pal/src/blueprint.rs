//! The one description of an enclave's pages, which both the measurement and the loader follow.

use std::borrow::Cow;
use std::mem::offset_of;

use bellows_abi::config::{Config, Manifest};
use bellows_abi::entry::ThreadHeader;
use bellows_abi::image::ImageRoot;
use bellows_abi::layout::{Area, Layout, SSA_FRAME_PAGES, SSA_FRAMES, TCS_AEX_NOTIFY};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use serde::Serialize;
use sgx_isa::{PageType, Secinfo, SecinfoFlags, Tcs};
use zerocopy::IntoBytes;

use crate::elf::{Libos, Page};
use crate::error::Error;

/// SECS.SSAFRAMESIZE.
pub(crate) const SSA_FRAME_SIZE: u32 = narrow(SSA_FRAME_PAGES);
/// A layout is all words, and postcard takes at most ten bytes for each.
const MAX_ENCODED_LAYOUT: usize = size_of::<Layout>() / size_of::<usize>() * 10;

/// Everything that decides an enclave's measurement.
pub struct Blueprint {
    pub(crate) manifest: Manifest,
    pub(crate) libos: Libos,
}

/// Pages that are added alike.
pub struct Part<'a> {
    pub range: PageRange,
    pub(crate) kind: Kind,
    /// The content, unless the pages are unmeasured.
    pub measured: Option<Cow<'a, [Page]>>,
}

/// What the EPCM says of a page.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Regular(Perms),
    Tcs,
}

impl Kind {
    pub(crate) fn secinfo(self) -> Secinfo {
        let flags = match self {
            Self::Regular(perms) => {
                SecinfoFlags::from(PageType::Reg)
                    | SecinfoFlags::from_bits_truncate(perms.bits().into())
            }
            Self::Tcs => PageType::Tcs.into(),
        };
        Secinfo {
            flags,
            _reserved1: [0; 56],
        }
    }
}

/// Lays out an enclave whose LibOS spans `libos_size` bytes.
pub(crate) fn lay_out(
    config: Config,
    image: ImageRoot,
    libos_size: usize,
) -> Result<Manifest, Error> {
    let sizes = [
        (
            "resource_limits.user_space_size",
            config.user_size,
            config.user_max_size,
        ),
        (
            "resource_limits.kernel_space_heap_size",
            config.heap_size,
            config.heap_max_size,
        ),
    ];
    for (key, size, max) in sizes {
        if size > max || !(size | max).is_multiple_of(PAGE_SIZE) {
            return Err(Error::Size(key));
        }
    }
    let manifest_size = encode(&(&config, &image)).len() + MAX_ENCODED_LAYOUT;
    let layout = Layout::new(&config, libos_size, manifest_size)?;
    Ok(Manifest {
        config,
        layout,
        image,
    })
}

/// The areas that grow and shrink, each with what the host's mapping of it allows.
pub fn areas(layout: &Layout) -> [(Area, Perms); 3] {
    [
        (layout.user, Perms::all()),
        (layout.records, Perms::RW),
        (layout.heap, Perms::RW),
    ]
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data has an encoding")
}

impl Blueprint {
    /// Every page that is added before start, in the order of adding.
    pub fn parts(&self) -> Vec<Part<'_>> {
        let mut parts = self.fixed_parts();
        let areas = areas(&self.manifest.layout);
        parts.extend(areas.map(|(area, perms)| Part::unmeasured(area.added, perms)));
        parts
    }

    /// The host's mappings of the enclave. No two overlap, and all else stays inaccessible.
    pub(crate) fn mappings(&self) -> Vec<(PageRange, Perms)> {
        let fixed = self.fixed_parts().into_iter().map(|part| match part.kind {
            Kind::Regular(perms) => (part.range, perms),
            Kind::Tcs => (part.range, Perms::RW),
        });
        let areas =
            areas(&self.manifest.layout)
                .into_iter()
                .flat_map(|(Area { span, added }, perms)| {
                    [
                        (PageRange::new(span.start(), added.start()), perms),
                        (added, Perms::RW),
                        (PageRange::new(added.end(), span.end()), perms),
                    ]
                });
        fixed
            .chain(areas)
            .filter(|(range, _)| !range.is_empty())
            .collect()
    }

    fn fixed_parts(&self) -> Vec<Part<'_>> {
        let layout = &self.manifest.layout;
        let mut parts = Vec::new();
        let mut first = 0;
        for run in self.libos.perms.chunk_by(Perms::eq) {
            parts.push(Part {
                range: PageRange::sized(
                    layout.libos.start() + first * PAGE_SIZE,
                    run.len() * PAGE_SIZE,
                ),
                kind: Kind::Regular(run[0]),
                measured: Some(Cow::Borrowed(&self.libos.pages[first..][..run.len()])),
            });
            first += run.len();
        }
        let manifest = encode(&self.manifest);
        parts.push(Part::measured(
            layout.manifest,
            Kind::Regular(Perms::READ),
            &manifest,
        ));

        for (index, thread) in layout.threads.iter().enumerate() {
            let tcs = Tcs {
                ossa: thread.ssa.start() as u64,
                nssa: narrow(SSA_FRAMES),
                oentry: (layout.libos.start() + self.libos.entry) as u64,
                ofsbasgx: thread.data.start() as u64,
                ogsbasgx: thread.data.start() as u64,
                fslimit: narrow(PAGE_SIZE - 1),
                gslimit: narrow(PAGE_SIZE - 1),
                ..Tcs::default()
            };
            let header = ThreadHeader {
                syscall_entry: 0,
                this: thread.data.start(),
                enclave_size: layout.size,
                stack_top: thread.stack.end(),
                handler_stack_top: thread.handler_stack.end(),
                ssa: thread.ssa.start(),
                manifest: layout.manifest.start(),
                manifest_len: manifest.len(),
                index,
            };
            parts.extend([
                Part::unmeasured(thread.stack, Perms::RW),
                Part::unmeasured(thread.handler_stack, Perms::RW),
                Part::measured(thread.tcs, Kind::Tcs, tcs.as_ref()),
                Part::measured(thread.ssa, Kind::Regular(Perms::RW), &[]),
                Part::measured(thread.data, Kind::Regular(Perms::RW), header.as_bytes()),
            ]);
            if let Some(twin) = layout.notifying_tcss.pages().nth(index) {
                let mut bytes = <[u8]>::to_vec(tcs.as_ref());
                bytes[offset_of!(Tcs, flags)..][..8].copy_from_slice(TCS_AEX_NOTIFY.as_bytes());
                parts.push(Part::measured(PageRange::page_of(twin), Kind::Tcs, &bytes));
            }
        }
        parts
    }
}

impl Part<'_> {
    fn unmeasured(range: PageRange, perms: Perms) -> Self {
        Self {
            range,
            kind: Kind::Regular(perms),
            measured: None,
        }
    }

    pub(crate) fn measured(range: PageRange, kind: Kind, bytes: &[u8]) -> Self {
        let measured = Some(Page::padded(bytes, range.page_count()).into());
        Self {
            range,
            kind,
            measured,
        }
    }
}

/// A small constant, as a 32-bit field holds it.
const fn narrow(constant: usize) -> u32 {
    let [a, b, c, d, 0, 0, 0, 0] = constant.to_le_bytes() else {
        panic!("the constant does not fit its field");
    };
    u32::from_le_bytes([a, b, c, d])
}

#[cfg(test)]
mod tests {
    use bellows_abi::policy::Policy;

    use super::*;
    use crate::testing::{config, sign};

    #[test]
    fn parts_are_what_the_layout_counts_and_each_is_mapped_once() {
        for policy in [Policy::Adaptive, Policy::Static] {
            let signed = sign(config(policy)).unwrap();
            let layout = &signed.manifest().layout;
            let (parts, mappings) = (signed.blueprint.parts(), signed.blueprint.mappings());
            let added: usize = parts.iter().map(|part| part.range.len()).sum();
            assert_eq!(added + PAGE_SIZE, layout.initial_bytes());

            let perms_at = |address| {
                let holding = mappings.iter().filter(|(range, _)| range.contains(address));
                holding.map(|&(_, perms)| perms).collect::<Vec<_>>()
            };
            for page in parts.iter().flat_map(|part| part.range.pages()) {
                assert_eq!(perms_at(page).len(), 1);
            }
            assert_eq!(perms_at(layout.user.added.start()), [Perms::RW]);
            assert_eq!(perms_at(layout.manifest.start()), [Perms::READ]);
            assert_eq!(perms_at(layout.threads[1].tcs.start()), [Perms::RW]);
            assert_eq!(perms_at(layout.threads[0].stack.start() - 1), []);
            let beyond = (policy == Policy::Adaptive).then_some(Perms::all());
            assert_eq!(perms_at(layout.user.added.end()), beyond.as_slice());
        }
    }
}
