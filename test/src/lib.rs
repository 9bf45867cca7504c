//! End-to-end tests, with Linux as the oracle.
