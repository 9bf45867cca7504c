//! Sockets. Unix sockets live in the enclave, and Internet sockets on the host.

mod calls;
mod endpoint;
mod inet;
mod socket;
mod unix;

pub use self::calls::dispatch;
pub use self::socket::{Address, Identity, Outgoing, Received, Socket};
pub use self::unix::close_unreachable;
