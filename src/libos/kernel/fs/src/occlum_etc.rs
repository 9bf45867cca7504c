//! The settings that Occlum's glibc reads from a folder of its own, and a stock one from `/etc`.

use bellows_abi::file_call::Access;
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::ensure;
use bellows_base::errno::Result;

use crate::Vfs;
use crate::inode::{Kind, Object};
use crate::listing::Listing;
use crate::walk::Last;
const FOLDER: &[u8] = b"/opt/occlum/glibc/etc";
const MAX_LEN: u64 = 1 << 20;

impl Vfs {
    /// Puts each file of that folder in `/etc` for this run. The loader's are left out, since they
    /// name the libraries of Occlum's own glibc.
    pub fn adopt_occlum_settings(&self) -> Result<()> {
        let walker = self.mounts().walker();
        let found = walker.walk(walker.root.clone(), FOLDER, Last::Follow);
        let Ok(folder) = found.and_then(|found| found.existing()?.as_directory()) else {
            return Ok(());
        };
        let mut listing = Listing::default();
        folder.clone().list(&mut listing)?;
        for name in listing.names().filter(|name| !name.starts_with(b"ld.so.")) {
            let found = walker
                .walk(folder.clone(), name, Last::Follow)
                .and_then(|it| it.existing());
            let Some(node) = found
                .ok()
                .filter(|it| it.kind() == Kind::Regular && !it.is_on_host())
            else {
                continue;
            };
            if let Object::Regular(file) = node.open(Access::Read)? {
                ensure!(file.size()? <= MAX_LEN, EFBIG, "a file is over 1 MiB");
                let mut bytes = zeroed(at_most(file.size()?, usize::MAX))?;
                file.pages().read(0, &mut bytes)?;
                self.replace_in_etc(name, &bytes)?;
            }
        }
        Ok(())
    }
}
