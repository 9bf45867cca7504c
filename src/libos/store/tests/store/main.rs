//! The store on a disk in memory that can crash, fill up and be tampered with.

mod checkpoints;
mod counts;
mod crashes;
mod disk;
mod model;
mod rekeying;
mod shortage;
mod tampering;
