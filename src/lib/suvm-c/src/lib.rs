//! `libsuvm.so`: the [`suvm`] crate for C. `include/suvm.h` documents each function.
//!
//! A pointer to one object arrives as an `Option` of a reference or a box, which has the same
//! layout. Every exported name starts with `suvm_`, so none can clash with another library's.

#![expect(unsafe_code, reason = "exports symbols, and takes buffers from C")]

mod status;
mod types;

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::slice;

use suvm::{Addr, Error, MAX_CAPACITY, Suvm};

use status::{Status, call};
use types::{Guard, Options, Stats};

/// Where a result goes.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn given<T>(pointer: Option<T>) -> Result<T, Error> {
    pointer.ok_or(Error::Invalid("a required pointer is null"))
}

/// The start of a buffer, in the form that a slice needs: an empty one may be null in C.
fn buffer(start: *const u8, length: usize) -> Result<*mut u8, Error> {
    match length {
        0 => Ok(std::ptr::dangling_mut()),
        1..=MAX_CAPACITY => given((!start.is_null()).then_some(start.cast_mut())),
        _ => Err(Error::Invalid("the length is more than any store holds")),
    }
}

#[unsafe(no_mangle)]
extern "C" fn suvm_last_error() -> *const c_char {
    bellows_guest::LastError::get()
}

#[unsafe(no_mangle)]
extern "C" fn suvm_new(options: Option<&Options>, memory: Out<Box<Suvm>>) -> Status {
    call(|| {
        given(memory)?.write(Box::new(given(options)?.build()?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn suvm_delete(memory: Option<Box<Suvm>>) {
    release(memory);
}

#[unsafe(no_mangle)]
extern "C" fn suvm_allocate(memory: Option<&Suvm>, length: usize, at: Out<u64>) -> Status {
    call(|| {
        given(at)?.write(given(memory)?.allocate(length)?.0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn suvm_free(memory: Option<&Suvm>, at: u64) -> Status {
    call(|| given(memory)?.free(Addr(at)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn suvm_read(
    memory: Option<&Suvm>,
    at: u64,
    into: *mut u8,
    length: usize,
) -> Status {
    call(|| {
        // SAFETY: the caller lends `length` bytes for the call, and they are only written.
        let into = unsafe { slice::from_raw_parts_mut(buffer(into, length)?, length) };
        given(memory)?.read(Addr(at), into)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn suvm_read_direct(
    memory: Option<&Suvm>,
    at: u64,
    into: *mut u8,
    length: usize,
) -> Status {
    call(|| {
        // SAFETY: the caller lends `length` bytes for the call, and they are only written.
        let into = unsafe { slice::from_raw_parts_mut(buffer(into, length)?, length) };
        given(memory)?.read_direct(Addr(at), into)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn suvm_write(
    memory: Option<&Suvm>,
    at: u64,
    bytes: *const u8,
    length: usize,
) -> Status {
    call(|| {
        // SAFETY: the caller lends `length` readable bytes for the call.
        let bytes = unsafe { slice::from_raw_parts(buffer(bytes, length)?, length) };
        given(memory)?.write(Addr(at), bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn suvm_copy(memory: Option<&Suvm>, to: u64, from: u64, length: usize) -> Status {
    call(|| given(memory)?.copy(Addr(to), Addr(from), length))
}

#[unsafe(no_mangle)]
extern "C" fn suvm_fill(memory: Option<&Suvm>, at: u64, byte: u8, length: usize) -> Status {
    call(|| given(memory)?.fill(Addr(at), byte, length))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn suvm_compare(
    memory: Option<&Suvm>,
    at: u64,
    bytes: *const u8,
    length: usize,
    order: Out<c_int>,
) -> Status {
    call(|| {
        // SAFETY: the caller lends `length` readable bytes for the call.
        let bytes = unsafe { slice::from_raw_parts(buffer(bytes, length)?, length) };
        given(order)?.write(given(memory)?.compare(Addr(at), bytes)? as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn suvm_pin<'a>(
    memory: Option<&'a Suvm>,
    at: u64,
    guard: Out<Box<Guard<'a>>>,
    bytes: Out<*mut u8>,
    length: Out<usize>,
) -> Status {
    lend(guard, bytes, length, || {
        given(memory)?.pin(Addr(at)).map(Guard::Read)
    })
}

#[unsafe(no_mangle)]
extern "C" fn suvm_pin_mut<'a>(
    memory: Option<&'a Suvm>,
    at: u64,
    guard: Out<Box<Guard<'a>>>,
    bytes: Out<*mut u8>,
    length: Out<usize>,
) -> Status {
    lend(guard, bytes, length, || {
        given(memory)?.pin_mut(Addr(at)).map(Guard::Write)
    })
}

#[unsafe(no_mangle)]
extern "C" fn suvm_unpin(guard: Option<Box<Guard>>) {
    release(guard);
}

#[unsafe(no_mangle)]
extern "C" fn suvm_resize_cache(memory: Option<&Suvm>, bytes: usize) -> Status {
    call(|| given(memory)?.resize_cache(bytes))
}

#[unsafe(no_mangle)]
extern "C" fn suvm_follow_limit(memory: Option<&Suvm>) -> Status {
    call(|| given(memory)?.follow_limit())
}

#[unsafe(no_mangle)]
extern "C" fn suvm_get_stats(memory: Option<&Suvm>, stats: Out<Stats>) -> Status {
    call(|| {
        given(stats)?.write(given(memory)?.stats().into());
        Ok(())
    })
}

fn lend<'a>(
    guard: Out<Box<Guard<'a>>>,
    bytes: Out<*mut u8>,
    length: Out<usize>,
    pin: impl FnOnce() -> Result<Guard<'a>, Error>,
) -> Status {
    call(|| {
        let (guard, bytes, length) = (given(guard)?, given(bytes)?, given(length)?);
        let (start, count) = guard.write(Box::new(pin()?)).bytes();
        bytes.write(start);
        length.write(count);
        Ok(())
    })
}

fn release<T>(object: T) {
    call(|| {
        drop(object);
        Ok(())
    });
}
