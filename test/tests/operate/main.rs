//! Debugging, watching and upgrading a service, as its operator does.

mod backup;
mod crashes;
mod fixture;
mod gdb;
mod metrics;
mod mount;
mod reach;
mod trace;
