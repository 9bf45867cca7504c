//! Encrypted stores, on the host's files and under the processor's seal keys.

mod host_file;
mod sealing;

use core::fmt::Display;

use bellows_abi::config::StoreConfig;
use bellows_abi::file_call::Usage;
use bellows_abi::seal::{Label, Progress};
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::cpu::fill_random;
use bellows_store::Host;
use bellows_store::{BLOCK_LEN, Error, LABEL_LEN, MIN_CACHE_SIZE, OpenError, Options};

use self::host_file::READ_ONLY;
pub use self::host_file::{HostFile, attach};
pub use self::sealing::{KeyServer, Source};
use crate::Vfs;

/// What `statfs` gives as the type: "BSFS".
const MAGIC: u64 = 0x4253_4653;
const OR_RESET: &str = "or erase the store with `occlum build --reset`";

pub type Store = bellows_store::Store<HostFile>;

/// Opens the store with this index. It writes only if the store needs a new key. If it fails, the
/// user has been told why.
pub fn open(vfs: &Vfs, settings: &StoreConfig, index: usize, source: Source<'_>) -> Result<Store> {
    let memory = vfs.memory;
    let default_size = memory
        .settings
        .cache_budget
        .default_size()
        .max(MIN_CACHE_SIZE);
    let options = Options {
        cache_size: settings.cache_size.unwrap_or(default_size),
        disk_size: settings.disk_size,
    };
    let file = || HostFile::new(index, settings, memory);
    if settings.temporary {
        let mut key = [0; _];
        fill_random(&mut key);
        return Ok(Store::new(file(), &[0; LABEL_LEN], &key, options));
    }
    let refuse = |why: &dyn Display| {
        file().say(format_args!(
            "cannot be opened, and is left untouched: {why}"
        ));
        error!(EIO, "a store cannot be opened")
    };
    let opened = match file().exists() {
        Ok(true) => Store::open(file(), |label| source.key_for(label), options),
        Ok(false) => {
            let (label, key) = source.new_key();
            Ok(Store::new(file(), &label, &key, options))
        }
        Err(error) => Err(OpenError::Store(error)),
    };
    let mut store = opened.map_err(|error| explain(&error, refuse))?;
    let is_outdated = source.renews(&store.last_commit().0);
    if vfs.stores.is_for_export() {
        if is_outdated {
            store.host().freeze();
        }
        return Ok(store);
    }
    if let Source::Bound(_, target, Some(server)) = source {
        // What the server remembers must outlast a power failure.
        if store.last_commit().1 != 0 {
            _ = store.host().sync();
        }
        let floor = server
            .claim(target, progress(&store))
            .map_err(|why| refuse(&why))?;
        store.skip_generations(floor);
    }
    if is_outdated {
        let (label, key) = source.new_key();
        match store.rekey(&label, &key, options) {
            Ok(()) => {}
            // Whoever has the old key must not read what is written from now on.
            Err(Error::Host(READ_ONLY)) => store.host().freeze(),
            Err(Error::Full) => {
                return Err(refuse(
                    &"it must be copied under a new key, and the disk is too full; free as much room as the store takes",
                ));
            }
            Err(error) => return Err(explain(&OpenError::Store(error), refuse)),
        }
    }
    Ok(store)
}

/// How far a store has come, for the key server.
pub fn progress(store: &Store) -> Progress {
    let (label, generation) = store.last_commit();
    let served = Label::decode(&label).filter(|label| label.is_served() && generation != 0);
    Progress {
        version: served.map(|label| label.sealer.version),
        generation,
    }
}

fn explain<T>(error: &OpenError<sealing::NoKey>, say: impl Fn(&dyn Display) -> T) -> T {
    match error {
        OpenError::NotAStore => say(
            &"its file `store` is not a Bellows store, or has lost its start; restore it from a \
              backup, or move it away",
        ),
        OpenError::Version(version) => say(&format_args!(
            "it has format {version}, which this Bellows cannot read; use the newer Bellows that \
             wrote it, {OR_RESET}"
        )),
        OpenError::Key(why) => say(&format_args!("{why}, {OR_RESET}")),
        // The key is right, since it matches the label's fingerprint.
        OpenError::Unauthentic(_) | OpenError::Store(Error::Damaged) => say(&format_args!(
            "it is damaged; restore it from a backup, {OR_RESET}"
        )),
        OpenError::Store(Error::NoMemory) => say(
            &"there is no memory for its cache; raise resource_limits.edmm.commit_limit in \
              Occlum.json and run `occlum build`",
        ),
        OpenError::Store(error) => say(&format_args!("{error}; check the host's disk")),
    }
}

/// The answer to `statfs`. The room on the disk is the host's word.
pub fn usage(store: &Store) -> Result<Usage> {
    let usage = store.usage();
    let room = store.host().room()?.saturating_add(usage.spare_blocks);
    let free = room.min(usage.limit_blocks.saturating_sub(usage.used_blocks));
    Ok(Usage {
        magic: MAGIC,
        block_size: BLOCK_LEN as u64,
        blocks: usage.used_blocks + free,
        free_blocks: free,
        available_blocks: free,
        // There is no table of inodes to run out of, which Linux says with zeros.
        files: 0,
        free_files: 0,
    })
}
