//! The read-only image.

use serde::{Deserialize, Serialize};

/// What the measurement holds of an image: enough to authenticate every byte of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageRoot {}
