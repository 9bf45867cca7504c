use std::path::Path;

use anyhow::Result;
use bellows_abi::config::{Config, Mount, MountKind, StoreConfig};
use bellows_abi::layout::Layout;
use bellows_abi::policy::{AddPages, Policy, Tuning, Zeroing};
use serde_json::{Value, json};

use super::{Edmm, Settings, TEMPLATE};

const MIB: usize = 1 << 20;
const STATIC: (&str, &str) = ("resource_limits.edmm.policy", r#""static""#);
const EDMM_OFF: (&str, &str) = ("feature.enable_edmm", "false");

/// The template, with keys set to JSON values. An empty value removes its key.
fn edited(edits: &[(&str, &str)]) -> String {
    let mut file: Value = serde_json::from_str(TEMPLATE).unwrap();
    for (path, value) in edits {
        let mut keys: Vec<_> = path
            .split(['.', '[', ']'])
            .filter(|key| !key.is_empty())
            .collect();
        let last = keys.pop().unwrap();
        let pointer: String = keys.iter().flat_map(|key| ["/", key]).collect();
        match (
            file.pointer_mut(&pointer).unwrap(),
            serde_json::from_str(value),
        ) {
            (Value::Array(items), Ok(value)) => items.insert(last.parse().unwrap(), value),
            (parent, Ok(value)) => parent[last] = value,
            (parent, Err(_)) => assert!(parent.as_object_mut().unwrap().remove(last).is_some()),
        }
    }
    file.to_string()
}

fn resolve_with(edits: &[(&str, &str)], edmm: Edmm) -> Result<Config> {
    let instance = Path::new(env!("CARGO_MANIFEST_DIR"));
    Ok(Settings::parse(&edited(edits))?
        .debuggable_by_default(true)
        .resolve(instance, edmm)?
        .0)
}

fn resolve(edits: &[(&str, &str)]) -> Config {
    resolve_with(edits, Edmm::Off).unwrap()
}

fn store(source: &str) -> StoreConfig {
    StoreConfig {
        source: source.into(),
        temporary: false,
        cache_size: None,
        disk_size: None,
    }
}

#[track_caller]
fn assert_refused(edits: &[(&str, &str)], words: &[&str]) {
    let message = format!("{:#}", resolve_with(edits, Edmm::Off).unwrap_err());
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

#[test]
fn a_comment_or_a_trailing_comma_is_named_with_its_line() {
    for (text, cause) in [
        ("{\n// note\n}", "line 2 has a comment"),
        ("{\n\n# note\n}", "line 3 has a comment"),
        (
            "{\n\"entry_points\": [\"/bin\",]\n}",
            "line 2 has a trailing comma",
        ),
    ] {
        let message = format!("{:#}", Settings::parse(text).map(drop).unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_template_resolves() {
    let expected = Config {
        user: Default::default(),
        stop_signal: 15,
        host_rights: bellows_abi::config::HostRights {
            signed_commands: true,
            ..Default::default()
        },
        application: Default::default(),
        tls: None,
        key_server: None,
        policy: Policy::Adaptive,
        tuning: Policy::Adaptive.tuning(512 * MIB),
        user_size: 4 * MIB,
        user_max_size: 512 * MIB,
        heap_size: MIB,
        heap_max_size: 32 * MIB,
        kernel_stack_size: MIB / 4,
        process_stack_size: 8 * MIB,
        process_heap_size: 32 * MIB,
        entry_points: vec!["/bin".into(), "/usr/bin".into()],
        env_default: vec![
            "OCCLUM=yes".into(),
            "PATH=/usr/local/bin:/usr/bin:/bin".into(),
        ],
        env_untrusted: vec!["EXAMPLE".into()],
        log_allowed: true,
        crash_folder: None,
        exitless: true,
        mounts: vec![Mount {
            target: "/host".into(),
            kind: MountKind::Host { source: ".".into() },
        }],
        stores: vec![store("./run/mount/__ROOT")],
        working_directory: "/".into(),
        default_command: Vec::new(),
        address_space_size: 16 << 40,
    };
    assert_eq!(resolve(&[]), expected);
}

#[test]
fn sizes_are_taken_as_typed_and_round_up_to_pages() {
    let key = "resource_limits.user_space_size";
    for (text, bytes) in [
        (" 3 MB ", 3 * MIB),
        ("1B", 4096),
        ("5KB", 8192),
        ("0GB", 0),
        ("4mb", 4 * MIB),
        ("4M", 4 * MIB),
        ("2MiB", 2 * MIB),
        ("0.25GB", 256 * MIB),
        ("1.5 m", 3 * MIB / 2),
    ] {
        assert_eq!(resolve(&[(key, &json!(text).to_string())]).user_size, bytes);
    }
    for text in [
        "4",
        "1,5GB",
        "1.2.3MB",
        "4Mbit",
        "-1MB",
        "MB",
        "",
        "17TB",
        "18014398509481984KB",
    ] {
        assert_refused(&[(key, &json!(text).to_string())], &[key, "KB, MB, GB"]);
    }
}

#[test]
fn a_bad_value_is_refused_with_its_key_and_what_is_allowed() {
    for (key, value, allowed) in [
        ("resource_limits.user_space_size", "4096", "32MB"),
        ("resource_limits.user_space_max_size", r#""16TB""#, "16TB"),
        (
            "resource_limits.address_space_size",
            r#""48GB""#,
            "power of two",
        ),
        (
            "resource_limits.address_space_size",
            r#""8GB""#,
            "from 16GB",
        ),
        (
            "resource_limits.kernel_space_stack_size",
            r#""1GB""#,
            "256MB",
        ),
        ("resource_limits.max_num_of_threads", "0", "from 1"),
        ("resource_limits.max_num_of_threads", "-1", "from 1"),
        (
            "resource_limits.init_num_of_threads",
            "5000",
            "max_num_of_threads",
        ),
        ("resource_limits.edmm.policy", r#""fast""#, "`batched`"),
        ("resource_limits.edmm.zeroing", "true", "`reuse`"),
        ("resource_limits.edmm.colour", "1", "`cache_decay_ms`"),
        (
            "resource_limits.edmm.polcy",
            "1",
            "did you mean resource_limits.edmm.policy?",
        ),
        (
            "metadata.debugable",
            "false",
            "did you mean metadata.debuggable?",
        ),
        ("debuggable", "false", "did you mean metadata.debuggable?"),
        (
            "resource_limits.commit_limit",
            r#""1GB""#,
            "did you mean resource_limits.edmm.commit_limit?",
        ),
        (
            "resource_limits.edmm.commit_limit",
            r#""none""#,
            "unlimited",
        ),
        ("resource_limits.edmm.fault_around_min", r#""0B""#, "4KB"),
        (
            "resource_limits.edmm.fault_around_min",
            r#""4MB""#,
            "fault_around_max",
        ),
        (
            "resource_limits.edmm.trim_budget_permille",
            "1001",
            "0 to 1000",
        ),
        ("process.default_stack_size", r#""0MB""#, "4KB"),
        (
            "process.default_stack_size",
            r#""16GB""#,
            "user_space_max_size",
        ),
        ("process.default_mmap_size", r#""lots""#, "32MB"),
        ("entry_points", "[]", "/bin"),
        ("entry_points[1]", r#""bin""#, "absolute"),
        ("entry_points[0]", r#""/bin/..""#, "absolute"),
        ("env.trusted", "[]", "did you mean env.untrusted?"),
        ("env.default[1]", r#""HOME""#, "NAME=value"),
        ("env.default[0]", r#""=x""#, "NAME=value"),
        ("env.untrusted[0]", r#""A=b""#, "name"),
        ("metadata.product_id", "65536", "0 to 65535"),
        ("metadata.debuggable", r#""true""#, "boolean"),
        ("metadata.amx", "1", "2 (if available)"),
        ("metadata.pkru", "3", "0 to 2"),
        ("feature.amx", "1", "2 (if available)"),
        ("feature.io_uring", "17", "0 to 16"),
        ("mount", "[]", "unionfs"),
        ("mount[0].type", r#""ramfs""#, "unionfs"),
        ("mount[0].options.layers", "[]", "two \"sefs\""),
        ("mount[1].type", r#""nfs""#, "`hostfs`"),
        ("mount[1].type", r#""unionfs""#, "\"unionfs\" at /host"),
        ("mount[1].target", r#""host""#, "absolute"),
        ("mount[1].source", "", "host folder"),
        ("mount[1].source", r#""absent""#, "exists"),
        ("mount[1].source", r#""Cargo.toml""#, "folder"),
        (
            "mount[2]",
            r#"{"type": "ramfs", "target": "/host/"}"#,
            "earlier",
        ),
        ("mount[2]", r#"{"type": "procfs", "target": "/p"}"#, "/proc"),
    ] {
        assert_refused(&[(key, value)], &[key, allowed]);
    }
}

#[test]
fn required_keys_are_required_and_unknown_ones_ignored() {
    assert_refused(&[("mount", "")], &["missing", "mount"]);
    assert_refused(
        &[("metadata.family_id.low", "")],
        &["metadata.family_id", "low"],
    );
    assert_eq!(
        resolve(&[("note", "[1]"), ("process.note", "1")]),
        resolve(&[])
    );
}

#[test]
fn a_file_with_no_feature_is_static_unless_edmm_is_asked_for() {
    let old = [
        ("feature", ""),
        ("resource_limits.edmm", ""),
        ("metadata.pkru", "0"),
    ];
    assert_eq!(resolve(&old).policy, Policy::Static);
    assert_eq!(resolve_with(&old, Edmm::On).unwrap(), resolve(&[]));
    assert_eq!(resolve(&[EDMM_OFF, STATIC]).policy, Policy::Static);
    assert_eq!(resolve(&[EDMM_OFF]).policy, Policy::Static);
    assert_refused(
        &[EDMM_OFF, ("resource_limits.edmm.policy", r#""eager""#)],
        &["feature.enable_edmm", "resource_limits.edmm.policy"],
    );
}

#[test]
fn a_small_maximum_binds_only_without_edmm() {
    let large = ("resource_limits.user_space_size", r#""800MB""#);
    assert_eq!(resolve(&[large]).user_max_size, 800 * MIB);
    assert_refused(&[large, STATIC], &[large.0, "user_space_max_size"]);
    assert_refused(&[(large.0, r#""17GB""#)], &[large.0, "user_space_max_size"]);
    let stack = ("process.default_stack_size", r#""600MB""#);
    assert_eq!(resolve(&[stack]).process_stack_size, 600 * MIB);
    assert_refused(&[stack, STATIC], &[stack.0, "512MB"]);
}

#[test]
fn the_address_space_is_spanned_with_edmm_and_is_a_limit_without() {
    let span = |edits: &[_]| Layout::new(&resolve(edits), 0, 0).unwrap().size >> 30;
    let lowered = ("resource_limits.address_space_size", r#""32GB""#);
    assert_eq!([span(&[]), span(&[lowered])], [16 << 10, 32]);
    assert_eq!([span(&[STATIC]), span(&[STATIC, lowered])], [16, 16]);
    let large = ("resource_limits.user_space_max_size", r#""30GB""#);
    assert_refused(&[lowered, large], &[lowered.0, large.0, "of 64GB"]);
    assert_refused(&[lowered, large, STATIC], &[lowered.0, "of 64GB"]);
}

#[test]
fn every_knob_overrides_its_preset() {
    let knobs = json!({
        "policy": "demand", "commit_limit": "64MB", "strict_unmap": true, "commit_at_map": true,
        "close_unmapped": false,
        "add_pages": "batch", "fault_around_min": "1MB", "fault_around_max": "2MB",
        "whole_mapping_fault": 7, "commit_ahead": "3MB", "cache_limit": "unlimited",
        "zeroing": "free", "background_trim": true, "cache_keep": "4MB", "cache_decay_ms": 8,
        "trim_budget_permille": 9, "aex_notify": true,
    });
    let expected = Tuning {
        commit_limit: Some(64 * MIB),
        close_unmapped: false,
        strict_unmap: true,
        commit_at_map: true,
        add_pages: AddPages::Batch,
        fault_around_min: MIB,
        fault_around_max: 2 * MIB,
        whole_mapping_fault: 7,
        commit_ahead: 3 * MIB,
        cache_limit: None,
        zeroing: Zeroing::Free,
        background_trim: true,
        cache_keep: 4 * MIB,
        cache_decay_ms: 8,
        trim_budget_permille: 9,
        aex_notify: true,
    };
    assert_eq!(
        resolve(&[("resource_limits.edmm", &knobs.to_string())]).tuning,
        expected
    );
}

#[test]
fn kss_ids_are_read_only_with_kss() {
    let key = "metadata.family_id.high";
    for value in [r#""0x""#, r#""ten""#, r#""0x10000000000000000""#] {
        assert_eq!(resolve(&[(key, value)]), resolve(&[]));
        assert_refused(
            &[("metadata.enable_kss", "true"), (key, value)],
            &[key, "hex digits"],
        );
    }
}

#[test]
fn kernel_stacks_shrink_only_to_fit_the_threads() {
    let stack = ("resource_limits.kernel_space_stack_size", r#""16MB""#);
    for (threads, size) in [("64", 16 * MIB), ("512", 2 * MIB), ("99999", MIB / 4)] {
        let threads = ("resource_limits.max_num_of_threads", threads);
        assert_eq!(resolve(&[stack, threads]).kernel_stack_size, size);
    }
}

#[test]
fn logging_follows_debuggable_unless_set() {
    let release = ("metadata.debuggable", "false");
    assert!(!resolve(&[release]).log_allowed);
    assert!(resolve(&[release, ("metadata.disable_log", "false")]).log_allowed);
}

#[test]
fn built_in_mounts_are_accepted_and_targets_tidied() {
    let config = resolve(&[
        ("mount[2]", r#"{"type": "procfs", "target": "/proc"}"#),
        ("mount[3]", r#"{"type": "devfs", "target": "/dev/"}"#),
        ("mount[4]", r#"{"type": "ramfs", "target": "//var/./tmp/"}"#),
    ]);
    let ram = Mount {
        target: "/var/tmp".into(),
        kind: MountKind::Ram,
    };
    assert_eq!(config.mounts[1..], [ram]);
}

#[test]
fn each_sefs_and_ext2_gets_a_store_after_the_roots() {
    let first = json!({"type": "sefs", "target": "/tmp", "options": {"temporary": true}});
    let sefs =
        json!({"type": "sefs", "target": "/d", "source": "d", "options": {"cache_size": "1MB"}});
    let ext2 = json!({"type": "ext2", "target": "/a/b", "options": {"disk_size": "10GB"}});
    let config = resolve(&[
        ("mount[2]", &sefs.to_string()),
        ("mount[3]", &ext2.to_string()),
        ("mount[0]", &first.to_string()),
    ]);
    let expected = [
        store("./run/mount/__ROOT"),
        StoreConfig {
            temporary: true,
            ..store("./run/temporary/tmp")
        },
        StoreConfig {
            cache_size: Some(MIB),
            ..store("d")
        },
        StoreConfig {
            disk_size: Some(10 << 30),
            ..store("./run/ext2/a%2Fb")
        },
    ];
    assert_eq!(config.stores, expected);
    let kinds = [0, 2, 3].map(|index| config.mounts[index].kind.clone());
    assert_eq!(kinds, [1, 2, 3].map(MountKind::Store));
}

#[test]
fn the_writable_layer_is_the_one_without_a_mac() {
    let writable = json!({"type": "sefs", "target": "/", "source": "up"});
    let image = json!({"type": "sefs", "target": "/", "options": {"MAC": ""}});
    for layers in [json!([writable, image]), json!([image, writable])] {
        let config = resolve(&[("mount[0].options.layers", &layers.to_string())]);
        assert_eq!(config.stores, [store("up")]);
    }
}

#[test]
fn a_store_that_cannot_be_served_is_refused() {
    for (kind, source, options, words) in [
        ("sefs", None, json!({}), "source is missing"),
        ("sefs", Some("d"), json!({"MAC": ""}), "options.MAC"),
        (
            "sefs",
            Some("d"),
            json!({"cache_size": "188KB"}),
            "at least 192KB",
        ),
        (
            "sefs",
            Some("d"),
            json!({"cache_size": "2GB"}),
            "at most 1GB",
        ),
        ("ext2", None, json!({"disk_size": "2TB"}), "at most 1TB"),
        ("ext2", None, json!({}), "disk_size is missing"),
        ("ext2", None, json!({"disk_size": "1MB"}), "at least 4MB"),
        (
            "sefs",
            Some("run/x/../mount//__ROOT/"),
            json!({}),
            "layers[1] keeps",
        ),
        (
            "sefs",
            Some("Cargo.toml/d"),
            json!({}),
            "must be a host folder",
        ),
        ("sefs", Some("image/d"), json!({}), "folder of its own"),
        ("sefs", Some(""), json!({}), "folder of its own"),
    ] {
        let entry = json!({"type": kind, "target": "/d", "source": source, "options": options});
        assert_refused(&[("mount[2]", &entry.to_string())], &["mount[2]", words]);
    }
}

#[test]
fn the_default_command_must_be_one_that_could_start() {
    const COMMAND: &str = "process.default_command";
    let config = resolve(&[(COMMAND, r#"["/bin/./sh", "./x"]"#)]);
    assert_eq!(config.default_command, ["/bin/sh", "./x"]);
    for (value, words) in [
        (r#"["sh"]"#, "absolute"),
        (r#"["/binary"]"#, "entry_points"),
        (r#"["/bin/sh", "\u0000"]"#, "NUL"),
        (r#""/bin/sh -c x""#, "sequence"),
    ] {
        assert_refused(&[(COMMAND, value)], &[COMMAND, words]);
    }
    let key = "process.working_directory";
    assert_refused(&[(key, r#""app""#)], &[key, "absolute"]);
}
