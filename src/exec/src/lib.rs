//! The ways to a running enclave.
//!
//! [`start`] forks a server, which holds the enclave and listens on a socket in the instance. A run
//! of one program listens too, while it is [`Reachable`]. A [`Client`] is one connection to either.

mod client;
mod daemon;
mod listener;
mod metrics;
mod options;
mod peer;
mod protocol;
mod reachable;
mod server;
mod session;
mod signals;
mod socket;
mod start;
mod stop;

pub use crate::client::{Client, Finish, Inspection};
pub use crate::options::{Options, StatsFile};
pub use crate::protocol::Figures;
pub use crate::reachable::Reachable;
pub use crate::start::{Lifetime, start};
pub use crate::stop::{DEFAULT_GRACE, stop};
