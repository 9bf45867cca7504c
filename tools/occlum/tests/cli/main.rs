//! Tests of the `occlum` command that need no running enclave.

mod add;
mod bom;
mod bom_refusals;
mod build;
mod completions;
mod image_key;
mod import;
mod libraries;
mod messages;
mod package;
mod sandbox;
mod stores;
mod usage;
