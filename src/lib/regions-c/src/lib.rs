//! `libregions.so`: the [`regions`] crate for C. `include/regions.h` documents each function.
//!
//! A pointer to one object arrives as an `Option` of a reference or a box, which has the same layout.
#![expect(unsafe_code, reason = "exports symbols, and takes buffers from C")]

mod status;
mod types;

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use bellows_guest::LastError;
use parking_lot::Mutex;
use regions::{AccessorId, Error, Identity, MAX_SIZE, Owner, Region};

use self::status::{Status, call};
use self::types::{Accessor, Info, Name, permissions, timeout};

/// Where a result goes.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;
/// `struct region`.
type Shared = Mutex<Region>;

fn given<T>(pointer: Option<T>) -> Result<T, Error> {
    pointer.ok_or(Error::Invalid("a required pointer is null"))
}

/// The start of a buffer, in the form that a slice needs: an empty one may be null in C.
fn buffer(start: *const u8, offset: usize, len: usize) -> Result<*mut u8, Error> {
    match len {
        0 => Ok(ptr::dangling_mut()),
        1..=MAX_SIZE => given((!start.is_null()).then_some(start.cast_mut())),
        _ => Err(Error::OutOfRange { offset, len }),
    }
}

/// # Safety
/// `text` must be null, or a string that outlives the result.
unsafe fn path<'a>(text: *const c_char) -> Result<&'a OsStr, Error> {
    // SAFETY: passed on to the caller.
    given((!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes())))
}

#[unsafe(no_mangle)]
extern "C" fn region_last_error() -> *const c_char {
    LastError::get()
}

#[unsafe(no_mangle)]
extern "C" fn region_own_identity(identity: Out<Identity>) -> Status {
    call(|| {
        given(identity)?.write(Identity::own()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn region_create(
    text: *const c_char,
    size: usize,
    owner: Out<Box<Owner>>,
) -> Status {
    call(|| {
        // SAFETY: the caller lends the path for the call.
        let path = unsafe { path(text) }?;
        given(owner)?.write(Box::new(Owner::create(path, size)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_share(owner: Option<&Owner>, name: Option<&Name>, maximum: u32) -> Status {
    call(|| given(owner)?.share(given(name)?.parse()?, permissions(maximum)?))
}

#[unsafe(no_mangle)]
extern "C" fn region_destroy(owner: Option<Box<Owner>>) {
    call(|| {
        drop(owner);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn region_map(
    text: *const c_char,
    owner: Option<&Name>,
    time: i64,
    region: Out<Box<Shared>>,
) -> Status {
    call(|| {
        // SAFETY: the caller lends the path for the call.
        let path = unsafe { path(text) }?;
        given(region)?.write(Box::new(
            Region::map(path, &given(owner)?.parse()?, timeout(time))?.into(),
        ));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_map_own(owner: Option<&Owner>, region: Out<Box<Shared>>) -> Status {
    call(|| {
        given(region)?.write(Box::new(given(owner)?.map()?.into()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_unmap(region: Option<Box<Shared>>) -> Status {
    call(|| given(region)?.into_inner().unmap())
}

#[unsafe(no_mangle)]
extern "C" fn region_change(region: Option<&Shared>, view: u32, time: i64) -> Status {
    call(|| {
        given(region)?
            .lock()
            .change(permissions(view)?, timeout(time))
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_transfer(region: Option<&Shared>, to: AccessorId) -> Status {
    call(|| given(region)?.lock().transfer(to))
}

#[unsafe(no_mangle)]
extern "C" fn region_wait(region: Option<&Shared>, time: i64, from: Out<AccessorId>) -> Status {
    call(|| {
        given(from)?.write(given(region)?.lock().wait(timeout(time))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_find(
    region: Option<&Shared>,
    name: Option<&Name>,
    time: i64,
    id: Out<AccessorId>,
) -> Status {
    call(|| {
        given(id)?.write(
            given(region)?
                .lock()
                .find(&given(name)?.parse()?, timeout(time))?,
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_accessors(
    region: Option<&Shared>,
    all: Option<&mut [MaybeUninit<Accessor>; 32]>,
    count: Out<usize>,
) -> Status {
    call(|| {
        let (all, count, found) = (
            given(all)?,
            given(count)?,
            given(region)?.lock().accessors()?,
        );
        count.write(found.len().min(all.len()));
        for (slot, accessor) in all.iter_mut().zip(found) {
            slot.write(accessor.into());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn region_read(
    region: Option<&Shared>,
    offset: usize,
    into: *mut u8,
    len: usize,
) -> Status {
    call(|| {
        // SAFETY: the caller lends `len` bytes for the call, and they are only written.
        let into = unsafe { slice::from_raw_parts_mut(buffer(into, offset, len)?, len) };
        given(region)?.lock().read(offset, into)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn region_write(
    region: Option<&Shared>,
    offset: usize,
    bytes: *const u8,
    len: usize,
) -> Status {
    call(|| {
        // SAFETY: the caller lends `len` readable bytes for the call, which are not the region's own.
        let bytes = unsafe { slice::from_raw_parts(buffer(bytes, offset, len)?, len) };
        given(region)?.lock().write(offset, bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_bytes(
    region: Option<&Shared>,
    offset: usize,
    len: usize,
    bytes: Out<*const u8>,
) -> Status {
    call(|| {
        given(bytes)?.write(given(region)?.lock().bytes(offset, len)?.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_bytes_mut(
    region: Option<&Shared>,
    offset: usize,
    len: usize,
    bytes: Out<*mut u8>,
) -> Status {
    call(|| {
        given(bytes)?.write(given(region)?.lock().bytes_mut(offset, len)?.as_mut_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn region_get_info(region: Option<&Shared>, info: Out<Info>) -> Status {
    call(|| {
        given(info)?.write(Info::from(&*given(region)?.lock()));
        Ok(())
    })
}
