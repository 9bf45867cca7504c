//! Long-lived enclaves, packages and Docker images, as their users drive them.

mod archives;
mod bom;
mod containers;
mod dist;
mod guest_calls;
mod import;
mod occlum_configs;
mod pal;
mod resctrl;
mod server;
mod serving;
