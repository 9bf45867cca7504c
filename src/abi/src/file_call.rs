//! Host calls on files.

use serde::{Deserialize, Serialize};

/// A host call on a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileCall {}
