//! The layers up to `fs`, put together as at boot, and a thread that uses them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bellows_abi::config::{Config, StoreConfig};
use bellows_abi::file_call::{Access, NewKind};
use bellows_abi::policy::Policy;
use bellows_base::FsCredentials;
use bellows_base::errno::Result;
use bellows_base::rt::thread;
use bellows_base::time::Deadline;
use bellows_base::wait::{Observer, WaitQueue, Waiter, Woken};
use bellows_fake::Host;
use bellows_fs::inode::New;
use bellows_fs::walk::{Found, Last};
use bellows_fs::{Caller, Files, MemoryNode, Mounts, OpenFile, Vfs, host, union};
use bellows_mm::fake;
use linux_raw_sys::general::O_RDWR;

#[derive(Clone)]
pub struct Thread {
    pub files: Arc<Files>,
    /// How often it has looked at what it waits for, and found it not ready.
    sleeps: Arc<AtomicUsize>,
}

fn config() -> Config {
    let store = StoreConfig {
        source: "store".into(),
        temporary: false,
        cache_size: None,
        disk_size: None,
    };
    Config {
        policy: Policy::Adaptive,
        tuning: Policy::Adaptive.tuning(256 << 20),
        user_size: 0,
        user_max_size: 256 << 20,
        heap_size: 0,
        heap_max_size: 32 << 20,
        kernel_stack_size: 0,
        process_stack_size: 0,
        process_heap_size: 0,
        entry_points: Vec::new(),
        env_default: Vec::new(),
        env_untrusted: Vec::new(),
        log_allowed: true,
        crash_folder: None,
        exitless: false,
        mounts: Vec::new(),
        stores: vec![store],
        working_directory: "/".into(),
        default_command: Vec::new(),
        user: Default::default(),
        stop_signal: 15,
        host_rights: Default::default(),
        application: Default::default(),
        tls: None,
        key_server: None,
        address_space_size: 64 << 30,
    }
}

pub fn boot(on: &Host) -> Thread {
    on.attach();
    let config = config();
    let vfs = Vfs::new(Box::leak(Box::default()), fake::memory(config.tuning).0);
    let mounts = Mounts::new(union::root(vfs, &config, 0, "/", None).unwrap());
    mounts
        .mount("/mem", "tmpfs", MemoryNode::empty_root(vfs, 0o777))
        .unwrap();
    mounts
        .mount("/host", "hostfs", host::root(vfs, 0).unwrap())
        .unwrap();
    vfs.set_mounts(mounts);
    Thread {
        files: Files::new(vfs),
        sleeps: Arc::default(),
    }
}

impl Thread {
    pub fn another(&self) -> Self {
        Self {
            files: self.files.clone(),
            sleeps: Arc::default(),
        }
    }

    pub fn sleeps(&self) -> usize {
        self.sleeps.load(Ordering::SeqCst)
    }

    pub fn wait_until_asleep(&self) {
        while self.sleeps() == 0 {
            std::thread::yield_now();
        }
    }

    pub fn find(&self, path: &str) -> Result<Found> {
        self.files
            .walk(&FsCredentials::INIT, path.as_bytes(), Last::Follow)
    }

    pub fn create(&self, path: &str, new: New<'_>) {
        let found = self.find(path).unwrap();
        found.directory.create(&found.name, new).unwrap();
    }

    /// Opens a regular file, which is made if need be.
    pub fn open(&self, path: &str) -> Arc<OpenFile> {
        if self.find(path).unwrap().node.is_none() {
            self.create(path, New::of(NewKind::File, 0o644));
        }
        let node = self.find(path).unwrap().existing().unwrap();
        OpenFile::new(node.clone(), node.open(Access::Both).unwrap(), O_RDWR)
    }

    pub fn write(&self, file: &OpenFile, offset: u64, bytes: &[u8]) {
        assert_eq!(
            file.write(self, Some(offset), bytes, 0).unwrap(),
            bytes.len()
        );
    }

    pub fn read(&self, file: &OpenFile) -> Vec<u8> {
        let mut bytes = vec![0; 1 << 16];
        let len = file.read(self, Some(0), &mut bytes).unwrap();
        bytes[..len].into()
    }
}

impl Waiter for Thread {
    fn wait_until(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        is_ready: &mut dyn FnMut() -> bool,
    ) -> core::result::Result<(), Woken> {
        assert!(deadline.is_none());
        let handle: Arc<dyn Observer> = Arc::new(thread::current());
        queues
            .iter()
            .for_each(|queue| queue.subscribe(Arc::downgrade(&handle)));
        while !is_ready() {
            self.sleeps.fetch_add(1, Ordering::SeqCst);
            thread::park(None);
        }
        Ok(())
    }

    fn run_blocking(&self, work: &mut dyn FnMut()) {
        work();
    }
}

impl Caller for Thread {
    fn credentials(&self) -> FsCredentials {
        FsCredentials::INIT
    }

    fn files(&self) -> &Files {
        &self.files
    }

    fn open_file_limit(&self) -> u64 {
        1024
    }
}
