//! What files and sockets know of the thread that uses them.

use core::any::Any;

use bellows_base::FsCredentials;
use bellows_base::wait::Waiter;

use crate::Files;

/// A file of a higher layer, such as a signalfd, may downcast it to learn more.
pub trait Caller: Waiter + Any {
    fn credentials(&self) -> FsCredentials;

    fn files(&self) -> &Files;

    /// One more than the highest descriptor that may be opened.
    fn open_file_limit(&self) -> u64;
}
