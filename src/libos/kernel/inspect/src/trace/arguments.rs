//! Decoding one argument. Whatever cannot be read is shown as a pointer.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt::{self, Formatter};
use core::net::{IpAddr, SocketAddr};

use bellows_base::buffer::at_most;
use bellows_base::user::{UserAddr, address_in, low_half};
use bellows_task::signal::Signal;
use linux_raw_sys::general::{
    __NR_futex, __O_TMPFILE, AT_FDCWD, FUTEX_WAIT, FUTEX_WAIT_BITSET, O_CREAT,
};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNIX};

use super::Call;
use super::constants::Constants;
use crate::memory::WORD;

/// How much is shown of a buffer or of a word in a list, of a path, and of a list. A line is cut
/// after 1,024 bytes, and its result must not be.
const BUFFER_LEN: usize = 32;
const PATH_LEN: usize = 256;
const LIST_LEN: usize = 12;
const ADDRESS_LEN: usize = 110;

/// The start of `bytes` in quotes, in at most about twice `limit` characters.
fn quoted(bytes: &[u8], limit: usize) -> String {
    let mut text = String::from('"');
    for (index, &byte) in bytes.iter().enumerate() {
        if index == limit || text.len() > limit + limit.min(2 * BUFFER_LEN) {
            return text + "\"...";
        }
        match byte {
            0 => text += "\\0",
            b'\'' => text.push('\''),
            _ => text.extend(byte.escape_ascii().map(char::from)),
        }
    }
    text + "\""
}

impl Call<'_> {
    /// Whether the call has looked at an argument, which may otherwise hold anything.
    pub(super) fn is_used(&self, letter: u8, index: usize) -> bool {
        match letter {
            b'c' => low_half(self.args[index - 1]) & (O_CREAT | __O_TMPFILE) != 0,
            b't' if self.number == __NR_futex => matches!(
                low_half(self.args[1]) & 0x7f,
                FUTEX_WAIT | FUTEX_WAIT_BITSET
            ),
            _ => true,
        }
    }

    pub(super) fn write_argument(
        &self,
        f: &mut Formatter<'_>,
        letter: u8,
        index: usize,
    ) -> fmt::Result {
        let value = self.args[index];
        let int = low_half(value);
        match letter {
            b'd' if int.cast_signed() == AT_FDCWD => f.write_str("AT_FDCWD"),
            b'g' if let Ok(signal) = Signal::new(int) => write!(f, "{signal}"),
            b'i' | b'd' | b'g' => write!(f, "{}", int.cast_signed()),
            b'l' => write!(f, "{}", value.cast_signed()),
            b'm' | b'c' => write!(f, "0{int:02o}"),
            b'A'..=b'Z' => Constants::of(letter).write(f, int),
            _ if value == 0 => f.write_str("NULL"),
            _ => match self.pointee(letter, index) {
                Some(text) => f.write_str(&text),
                None => write!(f, "{value:#x}"),
            },
        }
    }

    fn pointee(&self, letter: u8, index: usize) -> Option<String> {
        let (memory, address) = (self.task.memory(), address_in(self.args[index]));
        let buffer = |len| {
            Some(quoted(
                &self.bytes(address, len, BUFFER_LEN + 1)?,
                BUFFER_LEN,
            ))
        };
        match letter {
            b's' => self.string(address, PATH_LEN),
            b'w' => buffer(self.args[index + 1]),
            b'r' => buffer(self.result.ok()?.min(self.args[index + 1])),
            b'v' => self.list(address),
            b'a' => socket_address(&self.bytes(
                address,
                low_half(self.args[index + 1]).into(),
                ADDRESS_LEN,
            )?),
            b'f' => Some(format!(
                "{:?}",
                self.result
                    .and_then(|_| memory.read_value::<[i32; 2]>(address))
                    .ok()?
            )),
            b't' => {
                let [seconds, nanos]: [i64; 2] = memory.read_value(address).ok()?;
                Some(format!("{{tv_sec={seconds}, tv_nsec={nanos}}}"))
            }
            _ => None,
        }
    }

    fn bytes(&self, address: UserAddr, len: u64, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; at_most(len, limit)];
        self.task.memory().read(address, &mut bytes).ok()?;
        Some(bytes)
    }

    fn string(&self, address: UserAddr, limit: usize) -> Option<String> {
        let whole = self.task.memory().read_c_string(address, limit).ok();
        let bytes = whole.or_else(|| self.bytes(address, u64::MAX, limit + 1))?;
        Some(quoted(&bytes, limit))
    }

    fn list(&self, address: UserAddr) -> Option<String> {
        let mut words = Vec::new();
        while let word @ 1.. = self
            .task
            .memory()
            .read_value::<usize>(address.offset(words.len() * WORD))
            .ok()?
        {
            if words.len() == LIST_LEN {
                words.push("...".into());
                break;
            }
            words.push(self.string(UserAddr(word), BUFFER_LEN)?);
        }
        Some(format!("[{}]", words.join(", ")))
    }
}

fn socket_address(bytes: &[u8]) -> Option<String> {
    let (&family, rest) = bytes.split_first_chunk()?;
    let (name, ip) = match u16::from_le_bytes(family).into() {
        AF_UNIX => {
            // An abstract name starts with a zero, and may have more.
            let end = rest
                .iter()
                .position(|&byte| byte == 0)
                .filter(|&end| end > 0);
            return Some(format!(
                "{{AF_UNIX, {}}}",
                quoted(&rest[..end.unwrap_or(rest.len())], ADDRESS_LEN)
            ));
        }
        AF_INET => ("AF_INET", IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?)),
        AF_INET6 => (
            "AF_INET6",
            IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
        ),
        _ => return None,
    };
    let port = u16::from_be_bytes(*rest.first_chunk()?);
    Some(format!("{{{name}, {}}}", SocketAddr::new(ip, port)))
}
