//! The calls on threads and processes.

pub mod attributes;
pub mod capabilities;
pub mod clone;
pub mod execve;
pub mod ids;
pub mod limits;
pub mod scheduling;
pub mod spawn;
pub mod wait;
