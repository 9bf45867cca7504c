//! The cost table and its file format.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const VERSION: u32 = 1;
const KILOCYCLES: RangeInclusive<f64> = 0.0..=1e6;
const GHZ: RangeInclusive<f64> = 0.1..=10.0;

/// Whether an event appears among [`Stats::leaves`](crate::Stats::leaves).
#[derive(PartialEq, Eq)]
pub enum Kind {
    Processor,
    Kernel,
}

macro_rules! cost_table {
    ($($event:ident $key:ident $kind:ident $default:literal $doc:literal,)*) => {
        /// What each event costs, in thousands of cycles.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Costs {
            /// The version of the file format.
            pub version: u32,
            /// The clock rate that turns cycles into time.
            pub ghz: f64,
            $(#[doc = $doc] pub $key: f64,)*
        }

        impl Default for Costs {
            fn default() -> Self {
                Self { version: VERSION, ghz: 2.7, $($key: $default,)* }
            }
        }

        /// Something that the machine counts and charges for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event { $($event,)* }

        /// Each event's name and kind, indexed by [`Event`].
        pub const EVENTS: &[(&str, Kind)] = &[$((stringify!($key), Kind::$kind),)*];

        impl Costs {
            fn kilocycles(&self) -> [f64; EVENTS.len()] {
                [$(self.$key,)*]
            }
        }
    };
}

cost_table! {
    Ecreate ecreate Processor 30.0 "ECREATE (published).",
    Eadd eadd Processor 5.3 "EADD (published).",
    Eextend eextend Processor 2.6 "EEXTEND, of 256 bytes (published).",
    Einit einit Processor 58.0 "EINIT (published).",
    Eenter eenter Processor 9.2 "EENTER (published).",
    Eexit eexit Processor 8.3 "EEXIT (published).",
    Eaug eaug Processor 8.3 "EAUG (published).",
    Emodt emodt Processor 3.5 "EMODT (published).",
    Emodpr emodpr Processor 3.5 "EMODPR (published).",
    Eremove eremove Processor 1.4 "EREMOVE (published).",
    Aex aex Processor 8.3 "An asynchronous exit (assumed).",
    Eresume eresume Processor 9.2 "ERESUME (assumed).",
    Eaccept eaccept Processor 8.0 "EACCEPT (assumed).",
    Emodpe emodpe Processor 8.0 "EMODPE (assumed).",
    Eacceptcopy eacceptcopy Processor 10.0 "EACCEPTCOPY (assumed).",
    Edeccssa edeccssa Processor 8.0 "EDECCSSA (assumed).",
    Ereport ereport Processor 30.0 "EREPORT (assumed).",
    Egetkey egetkey Processor 30.0 "EGETKEY (assumed).",
    Etrack etrack Processor 5.0 "ETRACK with its IPI (assumed).",
    Ewb ewb Processor 9.5 "Evicting a page (assumed: a miss in a full EPC comes to 40).",
    Eldu eldu Processor 8.0 "Reloading a page (assumed likewise).",
    RemovalProbe removal_probe Kernel 3.5 "The driver's dummy EMODPR before a removal (assumed).",
    KernelFault kernel_fault Kernel 5.0 "The kernel's path for one exception (assumed).",
    Mprotect mprotect Kernel 5.0 "One change of a mapping, with its flush (assumed).",
    Pte pte Kernel 0.04 "Each page that such a change covers (assumed).",
    HostSignal host_signal Kernel 7.0 "The signal for a host read that faults (assumed).",
}

/// Why a cost table is refused.
#[derive(Debug, thiserror::Error)]
pub enum CostsError {
    /// The text is not a JSON object, or has an unknown key.
    #[error("bad cost file: {0}")]
    Json(#[from] serde_json::Error),
    /// The version is missing or unknown.
    #[error("a cost file needs `\"version\": {VERSION}`, the only version this build reads")]
    Version,
    /// A value is not a number in its range.
    #[error("`{key}` is {value}; give a number from {} to {}", allowed.start(), allowed.end())]
    Value {
        /// The key that holds it.
        key: String,
        /// The value as written.
        value: String,
        /// What the key allows.
        allowed: RangeInclusive<f64>,
    },
}

impl Costs {
    /// Reads a cost file. Any key but `version` may be left out, and keeps its default.
    pub fn from_json(text: &str) -> Result<Self, CostsError> {
        let file: Map<String, Value> = serde_json::from_str(text)?;
        if file.get("version") != Some(&VERSION.into()) {
            return Err(CostsError::Version);
        }
        check_values(&file)?;
        Ok(serde_json::from_value(file.into())?)
    }

    /// Each event's cost as time, indexed by [`Event`].
    pub(crate) fn durations(&self) -> Result<[Duration; EVENTS.len()], CostsError> {
        check_values(&serde_json::from_value(serde_json::to_value(self)?)?)?;
        Ok(self
            .kilocycles()
            .map(|cost| Duration::from_secs_f64(cost / self.ghz / 1e6)))
    }
}

fn check_values(table: &Map<String, Value>) -> Result<(), CostsError> {
    for (key, value) in table {
        let allowed = match key.as_str() {
            "ghz" => GHZ,
            key if EVENTS.iter().any(|(name, _)| *name == key) => KILOCYCLES,
            _ => continue,
        };
        if !value
            .as_f64()
            .is_some_and(|number| allowed.contains(&number))
        {
            return Err(CostsError::Value {
                key: key.clone(),
                value: value.to_string(),
                allowed,
            });
        }
    }
    Ok(())
}
