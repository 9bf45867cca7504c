//! Waiting for children, of which a process has none.

use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, P_ALL, P_PGID, P_PID, WCONTINUED, WEXITED, WNOHANG, WNOWAIT,
    WSTOPPED,
};

use crate::errno::{Error, Result, ensure, error};

const WAIT4_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;
const NO_CHILD: Error = error!(ECHILD, "the process has no children");

pub fn wait4(options: u32) -> Result<u64> {
    ensure!(options & !WAIT4_OPTIONS == 0, EINVAL, "unknown option");
    Err(NO_CHILD)
}

pub fn waitid(kind: u32, id: i32, options: u32) -> Result<u64> {
    ensure!(
        options & !(WAIT4_OPTIONS | WEXITED | WNOWAIT) == 0,
        EINVAL,
        "unknown option"
    );
    ensure!(
        options & (WEXITED | WSTOPPED | WCONTINUED) != 0,
        EINVAL,
        "no event to wait for"
    );
    let names_children = matches!((kind, id), (P_ALL, _) | (P_PID, 1..) | (P_PGID, 0..));
    ensure!(names_children, EINVAL, "bad id");
    Err(NO_CHILD)
}
