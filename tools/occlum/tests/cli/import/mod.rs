//! `occlum new --from-image`, on archives that the tests make.

mod archives;
mod confinement;
mod formats;
mod layers;
mod limits;
mod settings;
mod update;
