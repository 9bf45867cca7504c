//! The two functions of `libsgx_enclave_common` that this library takes over, and the C library.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use bellows_abi::page::PageRange;
use bellows_abi::sdk::{REQUEST, Request};

use crate::enclaves;

const LIBRARY: &CStr = c"libsgx_enclave_common.so.1";
const SUCCESS: u32 = 0;
/// `ENCLAVE_NOT_SUPPORTED`. The enclave hears only that it is not 0.
const REFUSED: u32 = 1;

type Modify = unsafe extern "C" fn(usize, usize, u32, u32, *mut u32) -> u32;
type Delete = unsafe extern "C" fn(usize, *mut u32) -> bool;

/// The address of the function that ours hides.
fn hidden(name: &CStr, found: &OnceLock<usize>) -> usize {
    // SAFETY: the names end in NUL, and no library is loaded that was not already.
    *found.get_or_init(|| unsafe {
        let mut function: *mut c_void = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        // RTLD_NEXT misses a library that came with a plug-in, as under Python or Java.
        if function.is_null() {
            let library = libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            assert!(
                !library.is_null(),
                "libbellows-sdk.so needs {LIBRARY:?} to be loaded; take it out of LD_PRELOAD"
            );
            function = libc::dlsym(library, name.as_ptr());
        }
        assert!(
            !function.is_null(),
            "{LIBRARY:?} lacks {name:?}; install a newer one"
        );
        function.expose_provenance()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn enclave_modify(
    address: usize,
    len: usize,
    from: u32,
    to: u32,
    error: *mut u32,
) -> u32 {
    static NEXT: OnceLock<usize> = OnceLock::new();
    if from != REQUEST {
        // SAFETY: that is the function's type, and the caller keeps its contract.
        return unsafe {
            mem::transmute::<usize, Modify>(hidden(c"enclave_modify", &NEXT))(
                address, len, from, to, error,
            )
        };
    }
    let request = Request::decode(to).zip(PageRange::covering(address, len));
    let is_granted = request.is_some_and(|(request, range)| enclaves::answer(request, range));
    let status = if is_granted { SUCCESS } else { REFUSED };
    // SAFETY: the caller passes null or a word to write.
    if let Some(error) = unsafe { error.as_mut() } {
        *error = status;
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn enclave_delete(base: usize, error: *mut u32) -> bool {
    static NEXT: OnceLock<usize> = OnceLock::new();
    // SAFETY: that is the function's type, and the caller keeps its contract.
    enclaves::detach(base, || unsafe {
        mem::transmute::<usize, Delete>(hidden(c"enclave_delete", &NEXT))(base, error)
    })
}

/// Runs `spawn` so that its thread takes none of the program's signals, but only its own faults.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a signal set, and the calls change only these sets and this thread's mask.
    unsafe {
        let (mut blocked, mut old) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut blocked);
        libc::sigdelset(&raw mut blocked, libc::SIGSEGV);
        libc::sigdelset(&raw mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const blocked, &raw mut old);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const old, ptr::null_mut());
        spawned
    }
}
