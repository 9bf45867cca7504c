//! Runs patched programs on Linux and compares them with the originals.

mod loader;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use bellows_pack::rewrite::{Rewrite, find_patches};
use tempfile::TempDir;

const GLIBC: &str = "/lib/x86_64-linux-gnu/libc.so.6";
const GLIBC_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const MUSL: &str = "/lib/ld-musl-x86_64.so.1";

/// A child forked while another test writes a program keeps it open, and Linux then refuses to
/// run it.
static WRITING_OR_FORKING: Mutex<()> = Mutex::new(());

fn output(command: &mut Command) -> String {
    let output = {
        let _guard = WRITING_OR_FORKING.lock();
        command.output().unwrap()
    };
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{text}",
        output.status
    );
    text
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn compile(&self, command_line: &str) -> PathBuf {
        let (compiler, arguments) = command_line.split_once(' ').unwrap();
        let program = self.0.path().join("original");
        output(
            Command::new(compiler)
                .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rewrite"))
                .args(arguments.split(' '))
                .args(["-O1", "-pthread", "-o"])
                .arg(&program),
        );
        program
    }

    fn patch(&self, original: impl AsRef<Path>, name: &str) -> (PathBuf, Rewrite) {
        let patched = self.0.path().join(name);
        let _guard = WRITING_OR_FORKING.lock();
        let rewrite = loader::patch(original.as_ref(), &patched);
        (patched, rewrite)
    }
}

fn assert_same(original: &Path, patched: &mut Command) {
    assert_eq!(
        output(patched.arg("count")),
        output(&mut Command::new(original))
    );
}

fn assert_same_when_patched(command_line: &str) {
    let folder = Folder::new();
    let original = folder.compile(command_line);
    let (patched, _) = folder.patch(&original, "patched");
    assert_same(&original, &mut Command::new(patched));
}

fn assert_coverage(rewrite: &Rewrite, percent: u64) {
    let (patched, left) = (rewrite.sites_patched, rewrite.sites_left);
    assert!(
        patched * 100 >= (patched + left) * percent,
        "{patched} patched, {left} left"
    );
}

#[test]
fn hard_cases_in_every_kind_of_program() {
    for compiler in ["gcc -pie", "gcc -no-pie", "gcc -static", "musl-gcc -static"] {
        assert_same_when_patched(&format!("{compiler} cases.c cases.s"));
    }
}

#[test]
fn static_programs_with_and_without_symbols() {
    for compiler in [
        "gcc -static",
        "gcc -static-pie -s",
        "musl-gcc -static",
        "musl-gcc -static -s",
    ] {
        assert_same_when_patched(&format!("{compiler} program.c"));
    }
}

#[test]
fn shared_glibc_and_its_loader() {
    let folder = Folder::new();
    let original = folder.0.path().join("unpatched");
    fs::rename(folder.compile("gcc program.c"), &original).unwrap();
    assert_coverage(&folder.patch(GLIBC, "libc.so.6").1, 95);
    let (loader, rewrite) = folder.patch(GLIBC_LOADER, "ld.so");
    assert_coverage(&rewrite, 85);
    let program = folder.compile(&format!("gcc program.c -Wl,-I,{}", loader.display()));
    assert_same(
        &original,
        Command::new(program).env("LD_LIBRARY_PATH", folder.0.path()),
    );
}

#[test]
fn shared_musl() {
    let folder = Folder::new();
    let program = folder.compile("musl-gcc program.c");
    let (loader, rewrite) = folder.patch(MUSL, "ld-musl.so");
    assert_coverage(&rewrite, 90);
    assert_same(&program, Command::new(loader).arg(&program));
}

#[test]
fn a_placement_out_of_reach_does_not_link() {
    let table = find_patches(&fs::read(GLIBC_LOADER).unwrap()).table;
    let patches = table.segment(0..u64::MAX).unwrap();
    let bias = 1 << 40;
    for (distance, links) in [(1 << 30, true), (1 << 32, false)] {
        assert_eq!(patches.link(bias, bias + distance).is_some(), links);
        assert_eq!(patches.link(bias, bias - distance).is_some(), links);
    }
    assert_eq!(table.segment(0..patches.extent.start), None);
    assert_eq!(table.segment(patches.extent.end..u64::MAX), None);
}

#[test]
fn a_file_without_section_headers_or_cut_short_gets_no_patches() {
    let mut file = fs::read(GLIBC_LOADER).unwrap();
    for len in [0, 4, 64, 4096, file.len() - 1] {
        assert_eq!(find_patches(&file[..len]), Rewrite::default());
    }
    file[40..48].fill(0);
    file[60..64].fill(0);
    assert_eq!(find_patches(&file), Rewrite::default());
}

#[test]
fn damaged_files_get_only_disjoint_sites_inside_them() {
    let original = fs::read(Folder::new().compile("musl-gcc -static cases.c cases.s")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        let mut file = original.clone();
        let len = file.len();
        // The headers and the symbols are at the two ends.
        let part = random.choice([0..512, 0..len, len - 6000..len]).unwrap();
        for _ in 0..random.usize(1..12) {
            let at = random.usize(part.start..part.end - 8);
            let byte = [0, 0xff, random.u8(..)][random.usize(..3)];
            file[at..][..random.usize(1..=8)].fill(byte);
        }
        for patches in find_patches(&file).table.segments {
            assert!(
                patches
                    .sites
                    .is_sorted_by(|a, b| a.offset + u64::from(a.len) <= b.offset)
            );
            assert!(patches.file_range().end <= len as u64);
        }
    }
}
