//! One enclave's identity, and a seal key that depends only on the request's KEYID.

use bellows_abi::seal::KeyRequest;

#[derive(Default)]
pub struct Report {
    pub cpu_svn: [u8; 16],
    pub attributes: [u64; 2],
    pub signer: [u8; 32],
    pub product_id: u16,
    pub isv_svn: u16,
}

#[derive(Debug)]
pub struct Refusal;

pub fn own_report() -> Report {
    Report::default()
}

pub fn key(request: &KeyRequest) -> Result<[u8; 16], Refusal> {
    request.key_id.first_chunk().copied().ok_or(Refusal)
}
