//! Loading an enclave that is not quite the one that was signed.

use bellows_abi::page::PageRange;
use zerocopy::IntoBytes;

use super::{Hostile, Misdeed, leaks};
use bellows_pal::Error;
use bellows_pal::SignedEnclave;
use bellows_pal::driver::Machine;
use bellows_pal::enclave::{Contents, Enclave};

impl Hostile {
    /// Stands in for opening the machine and [`Enclave::load`]. Every unmeasured page gets junk.
    pub(super) fn load_altered(
        &self,
        machine: Machine,
        signed: &SignedEnclave,
    ) -> Result<Enclave, Error> {
        let layout = &signed.manifest().layout;
        let base = self.chance(Misdeed::NonZeroBase).map_or(0, |_| layout.size);
        let mut parts = signed.blueprint.parts();
        for (misdeed, range) in [
            (Misdeed::AlterManifest, layout.manifest),
            (Misdeed::AlterLibos, layout.libos),
        ] {
            let Some(mut rng) = self.chance(misdeed) else {
                continue;
            };
            let within = parts.iter_mut().filter(|part| range.covers(part.range));
            let measured: Vec<_> = within.filter_map(|part| part.measured.as_mut()).collect();
            if let Some(pages) = rng.choice(measured) {
                let bytes = pages.to_mut().as_mut_bytes();
                bytes[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
            }
        }
        let contents = Contents {
            base,
            parts,
            filler: leaks::JUNK,
        };
        let mut enclave = Enclave::load_with(machine.open(base + layout.size)?, signed, &contents)?;
        for thread in &mut enclave.layout.threads {
            thread.tcs = PageRange::sized(base + thread.tcs.start(), thread.tcs.len());
        }
        Ok(enclave)
    }
}
