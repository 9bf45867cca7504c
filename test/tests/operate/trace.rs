//! `--trace`.

use crate::fixture::{DEBUGGEE, built, has_in_order, refused};

#[test]
fn it_reads_like_strace_and_can_be_filtered() {
    let instance = built(true);
    let trace = |flags: &[&str]| {
        instance
            .occlum("run", &[flags, &[DEBUGGEE, "calls"]].concat())
            .success()
            .stderr
    };
    let all = trace(&["--trace"]);
    has_in_order(
        &all,
        &[
            "[pid 2<debuggee>] mmap(NULL, ",
            ", PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x",
            r#"[pid 2<debuggee>] openat(AT_FDCWD, "/no/such\n\"file\"", O_RDONLY|O_CLOEXEC) = -1 ENOENT ("#,
            "close(-1) = -1 EBADF (",
            "openat(AT_FDCWD, \"/tmp/made\", O_WRONLY|O_CREAT|O_TRUNC, 0640) = 3\n",
            "pipe2([3, 4], O_NONBLOCK) = 0\n",
            r#"write(4, "\x1b[2J", 4) = 4"#,
            r#"read(3, "\x1b[2J", 8) = 4"#,
            r#"[pid 3<debuggee>] execve("/bin/debuggee", ["/bin/debuggee", "sum"], 0x"#,
            "[pid 3<debuggee>] exit_group(7) = ?\n",
        ],
    );

    assert_eq!(
        trace(&["--trace=getppid, EXIT_GROUP", "--trace-process", "3"]),
        "[pid 3<debuggee>] getppid() = 2\n[pid 3<debuggee>] exit_group(7) = ?\n"
    );
    assert_eq!(trace(&["--trace-process", "other"]), "");
    let rest = trace(&["--trace=!mmap,openat", "--trace-process", "debuggee"]);
    assert!(
        rest.contains("] pipe2(") && !rest.contains("mmap(") && !rest.contains("openat("),
        "{rest}"
    );
    refused(
        instance.occlum("run", &["--trace=opne", DEBUGGEE]),
        "no system call \"opne\"",
    );
}

#[test]
fn a_production_enclave_has_none() {
    refused(
        built(false).occlum("run", &["--trace", DEBUGGEE, "sum"]),
        "needs a debuggable enclave",
    );
}
