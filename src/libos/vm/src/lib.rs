//! The EDMM manager.
