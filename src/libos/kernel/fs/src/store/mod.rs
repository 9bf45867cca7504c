//! Encrypted stores, on the host's files and under the processor's seal keys.

mod host_file;
mod sealing;

use core::fmt::Display;

use bellows_abi::config::StoreConfig;
use bellows_abi::file_call::Usage;
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::cpu::fill_random;
use bellows_mm::Memory;
use bellows_store::{BLOCK_LEN, Error, Key, LABEL_LEN, MIN_CACHE_SIZE, OpenError, Options};

pub use self::host_file::{HostFile, attach};

/// What `statfs` gives as the type: "BSFS".
const MAGIC: u64 = 0x4253_4653;
const OR_RESET: &str = "or erase the store with `occlum build --reset`";

pub type Store = bellows_store::Store<HostFile>;

/// Opens the store with this index, and writes nothing. If it fails, the user has been told why.
pub fn open(
    memory: &'static Memory,
    settings: &StoreConfig,
    index: usize,
    given: Option<&Key>,
) -> Result<Store> {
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
    let opened = match file().exists() {
        Ok(true) => Store::open(file(), |label| sealing::key_for(label, given), options),
        Ok(false) => {
            let (label, key) = sealing::new_key(given);
            Ok(Store::new(file(), &label, &key, options))
        }
        Err(error) => Err(OpenError::Store(error)),
    };
    opened.map_err(|error| {
        explain(&error, |why| {
            file().say(format_args!(
                "cannot be opened, and is left untouched: {why}"
            ))
        });
        error!(EIO, "a store cannot be opened")
    })
}

fn explain(error: &OpenError<sealing::NoKey>, say: impl Fn(&dyn Display)) {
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
