//! The messages that a Unix socket has yet to receive.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_fs::OpenFile;

use super::name::Name;
use super::rights::Rights;
use crate::Received;

/// What a message costs beyond its bytes, so that small ones are bounded too.
const OVERHEAD: usize = 512;

pub struct Message {
    pub bytes: Vec<u8>,
    pub from: Name,
    pub sender: [u32; 3],
    pub rights: Rights,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taking {
    Peek,
    Consume,
}

#[derive(Default)]
pub struct Inbox {
    messages: VecDeque<Message>,
    /// How much of a stream's first message has been read.
    consumed: usize,
    unread: usize,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn unread(&self) -> usize {
        self.unread
    }

    pub fn first_len(&self) -> usize {
        self.messages
            .front()
            .map_or(0, |message| message.bytes.len())
    }

    /// What counts against a sender's buffer.
    pub fn load(&self) -> usize {
        self.unread + self.messages.len() * OVERHEAD
    }

    /// The files that the messages carry.
    pub fn files(&self) -> impl Iterator<Item = &Arc<OpenFile>> {
        self.messages.iter().flat_map(|it| it.rights.files())
    }

    pub fn push(&mut self, message: Message) {
        self.unread += message.bytes.len();
        self.messages.push_back(message);
    }

    /// Reads the first message, and drops what of it does not fit.
    pub fn read_record(&mut self, into: &mut [u8], taking: Taking) -> Option<Received> {
        let message = self.messages.front_mut()?;
        let len = message.bytes.len();
        let part = len.min(into.len());
        into[..part].copy_from_slice(&message.bytes[..part]);
        let received = message.receive(len, taking);
        if taking == Taking::Consume {
            self.messages.pop_front();
            self.unread -= len;
        }
        Some(received)
    }

    /// Reads across messages, but not past one that carries files, nor into another process's if
    /// the reader `minds_sender`.
    pub fn read_stream(
        &mut self,
        into: &mut [u8],
        taking: Taking,
        minds_sender: bool,
    ) -> Option<Received> {
        let sender = self.messages.front()?.sender;
        let (mut len, mut skip, mut last) = (0, self.consumed, 0);
        for (index, message) in self.messages.iter().enumerate() {
            if len == into.len() || (minds_sender && message.sender != sender) {
                break;
            }
            let part = (message.bytes.len() - skip).min(into.len() - len);
            into[len..len + part].copy_from_slice(&message.bytes[skip..skip + part]);
            (len, skip, last) = (len + part, 0, index);
            if !message.rights.files().is_empty() {
                break;
            }
        }
        let received = self.messages[last].receive(len, taking);
        if taking == Taking::Consume {
            self.unread -= len;
            self.consumed += len;
            while !self.is_empty() && self.first_len() <= self.consumed {
                self.consumed -= self.first_len();
                self.messages.pop_front();
            }
        }
        Some(received)
    }
}

impl Message {
    /// Once consumed it has no files, and so may be dropped under a lock.
    fn receive(&mut self, len: usize, taking: Taking) -> Received {
        Received {
            len,
            from: if self.from == Name::None {
                Vec::new()
            } else {
                self.from.address()
            },
            files: match taking {
                Taking::Peek => self.rights.peek(),
                Taking::Consume => self.rights.take(),
            },
            sender: Some(self.sender),
            control: Vec::new(),
        }
    }
}
