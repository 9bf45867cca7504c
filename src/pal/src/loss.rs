//! What a program was told is written, and the end of its enclave could not deliver.

use std::fmt;

/// Some such data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    has_files: bool,
    tcp_bytes: usize,
}

impl Loss {
    pub(crate) fn of(has_files: bool, tcp_bytes: usize) -> Option<Self> {
        (has_files || tcp_bytes > 0).then_some(Self {
            has_files,
            tcp_bytes,
        })
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = self.has_files.then(|| {
            "the last changes to files could not be saved; check the host's disk".to_owned()
        });
        let tcp = (self.tcp_bytes > 0).then(|| {
            format!(
                "{} bytes written to TCP sockets were not sent, since the peer did not read them \
                 before the enclave ended",
                self.tcp_bytes
            )
        });
        f.write_str(&Vec::from_iter(files.into_iter().chain(tcp)).join("; and "))
    }
}
