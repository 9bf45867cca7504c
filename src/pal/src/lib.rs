//! The untrusted runtime.
