//! Opens a built instance, for the `occlum` command and the C library.

mod built;
pub mod commands;
pub mod files;
mod folder;
pub mod image_key;
pub mod launch;
pub mod message;
pub mod mode;
pub mod output;
mod presence;
pub mod signing_key;

pub use crate::built::{Built, Emulation};
pub use crate::folder::Folder;
pub use crate::presence::{Occupant, Presence};
