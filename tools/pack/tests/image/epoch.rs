//! Times in an image that is packed as of an epoch.

use std::path::Path;

use bellows_pack::{Options, Rebuild, pack_with};

use crate::folders::{Instance, MTIME, list};

const EARLIER: u32 = 1_000_000_000;

fn time_of(instance: &Instance, path: &str, epoch: Option<u32>) -> i64 {
    let Instance { source, image, .. } = instance;
    let packed = pack_with(
        source,
        image,
        None,
        Rebuild::Incremental,
        &Options {
            epoch,
            ..Options::default()
        },
        &mut |_| {},
    );
    let root = packed.unwrap().root.directory();
    let listing = list(&instance.bytes()[..], root, Path::new("")).unwrap();
    listing[Path::new(path)].0.mtime
}

#[test]
fn later_times_are_clamped_and_a_new_epoch_packs_again() {
    let instance = Instance::new();
    instance.write("a/file", b"text");
    for (epoch, time) in [
        (None, MTIME),
        (Some(EARLIER), EARLIER),
        (Some(MTIME + 1), MTIME),
        (Some(0), 0),
        (None, MTIME),
    ] {
        assert_eq!(time_of(&instance, "a/file", epoch), time.into());
    }
}

#[test]
fn python_finds_its_compiled_files_fresh_only_if_they_are() {
    let instance = Instance::new();
    for (module, flags, time) in [("fresh", 0, MTIME), ("stale", 0, 5), ("hashed", 1, MTIME)] {
        let header = [0x0a0d_0da7, flags, time, 5].map(u32::to_le_bytes);
        let compiled = format!("lib/__pycache__/{module}.cpython-311.pyc");
        instance.write(compiled, header.as_flattened());
        instance.write(format!("lib/{module}.py"), b"x = 1");
    }
    instance.write("lib/__pycache__/empty.pyc", b"");
    let time = |path| time_of(&instance, path, Some(EARLIER));
    assert_eq!(time("lib/fresh.py"), MTIME.into());
    let clamped = time("lib/stale.py");
    assert!(clamped.abs_diff(EARLIER.into()) < 1 << 16);
    assert_eq!(time("lib/hashed.py"), clamped);
    instance.write("lib/stale.py", b"x = 2");
    assert_ne!(time("lib/stale.py"), clamped);
}
