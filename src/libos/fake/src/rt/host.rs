//! Host calls, which go to the calling thread's [`Host`].

use bellows_abi::call::HostCall;
use bellows_abi::socket_call::Answer;
use linux_raw_sys::errno::ENOSYS;

use crate::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostError(pub u16);

impl HostError {
    pub(crate) fn of(errno: u32) -> Self {
        Self(errno.try_into().unwrap())
    }
}

pub enum Output<'a> {
    Nothing,
    Whole(&'a mut [u8]),
    Counted(&'a mut [u8]),
    Socket(&'a mut Answer, &'a mut [u8]),
}

pub use self::call_into as call_short;

pub fn call(request: HostCall, input: &[u8]) -> Result<u64, HostError> {
    call_into(request, input, Output::Nothing)
}

pub fn call_into(request: HostCall, input: &[u8], output: Output<'_>) -> Result<u64, HostError> {
    let output = match output {
        Output::Nothing => &mut [],
        Output::Whole(bytes) | Output::Counted(bytes) | Output::Socket(_, bytes) => bytes,
    };
    Host::current()
        .serve(request, input, output)
        .map_err(HostError::of)
}

pub fn call_for_bytes(
    request: HostCall,
    input: &[u8],
    output: &mut [u8],
) -> Result<usize, HostError> {
    call_into(request, input, Output::Counted(output)).map(|len| len.try_into().unwrap())
}

pub fn is_exitless() -> bool {
    false
}

pub struct NoImage;

impl NoImage {
    pub fn read(self, _: usize, _: &mut [u8]) -> Option<()> {
        None
    }
}

pub fn image() -> NoImage {
    NoImage
}

/// This host gives none.
pub struct HostArea {
    address: usize,
    size: usize,
}

impl Drop for HostArea {
    fn drop(&mut self) {
        _ = call(
            HostCall::UnmapArea {
                address: self.address,
            },
            &[],
        );
    }
}

impl HostArea {
    pub fn map(_: usize, _: Option<u64>) -> Result<Self, HostError> {
        Err(HostError::of(ENOSYS))
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }
}
