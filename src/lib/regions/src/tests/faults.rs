//! A faulty accessor that has the host's help.

use super::machine::{Machine, NOW, SOON, fails, name};
use crate::bell::Deadline;
use crate::layout::{PAGES_START, Slot};
use crate::link::{Link, SeatLink};
use crate::messages::{Answer, Request, State};
use crate::pages::Pages;
use crate::{AccessorId, Error, Owner, PAGE_SIZE, Permissions as P, file};

/// An accessor that speaks the protocol as it likes, and forgets no key.
pub struct Rogue {
    pub link: SeatLink,
    pub id: AccessorId,
    pub pages: Pages,
}

impl Rogue {
    pub fn join(machine: &Machine, owner: &Owner, number: u8, maximum: P) -> Self {
        owner.share(name(number), maximum).unwrap();
        let enclave = machine.enclave(number);
        let area = file::open(&enclave, &machine.path()).unwrap();
        let mut link = SeatLink::connect(&enclave, area.clone(), b"region", &name(0)).unwrap();
        let Ok(Answer::Mapped { accessor, size }) = link.call(Request::Map) else {
            panic!()
        };
        Self {
            link,
            id: accessor.id,
            pages: Pages::new(area, size).unwrap(),
        }
    }

    fn lock(&mut self) -> Option<State> {
        self.link.call(Request::Lock { waits: false }).unwrap();
        self.link
            .await_grant(Deadline::after(SOON))
            .unwrap()
            .unwrap()
            .state
    }

    /// Seals a first page of its own choosing into the file.
    fn forge(&mut self, byte: u8) -> Request {
        self.pages.change(0..PAGE_SIZE, true).unwrap().fill(byte);
        Request::Release {
            root: self.pages.commit(),
            to: None,
        }
    }
}

/// Seals another page with the key of `entry`.
fn reseal(entry: crate::seal::Entry, page: &mut crate::seal::Page) -> crate::seal::Entry {
    let mut entries = [entry];
    crate::seal::seal(std::slice::from_mut(page), &mut entries);
    entries[0]
}

#[test]
fn a_readers_write_is_never_accepted() {
    let machine = Machine::new();
    let owner = machine.create(PAGE_SIZE).unwrap();
    let (mut writer, mut honest) = (owner.map().unwrap(), machine.join(&owner, 1, P::READ));
    let mut reader = Rogue::join(&machine, &owner, 2, P::READ | P::LOCK);
    writer.write(0, b"true").unwrap();
    fails!(
        reader.link.call(Request::Write {
            offset: 0,
            bytes: b"lie".into()
        }),
        Error::Denied
    );
    let root = reader.lock().unwrap().root;

    // It knows the page's key, so it could make any ciphertext have the right tag.
    let mut page = [b'x'; PAGE_SIZE];
    let forged = reseal(root, &mut page);
    let with_true_hash = crate::seal::Entry([forged.0[0], forged.0[1], root.0[2], root.0[3]]);
    let hash = blake3::hash(&page);
    assert!(!crate::seal::open(&with_true_hash, &mut page, hash));

    let release = reader.forge(b'x');
    fails!(reader.link.call(release), Error::Denied);
    reader
        .link
        .call(Request::Release {
            root: None,
            to: None,
        })
        .unwrap();
    fails!(honest.read(0, &mut [0; 4]), Error::Tampered);
}

#[test]
fn a_former_holder_can_neither_write_nor_hand_on_nor_read() {
    let machine = Machine::new();
    let owner = machine.create(PAGE_SIZE).unwrap();
    let [mut next, mut third] = [1, 2].map(|number| machine.join(&owner, number, P::all()));
    let mut former = Rogue::join(&machine, &owner, 3, P::all());
    former.lock();
    let Request::Release { root, .. } = former.forge(1) else {
        panic!()
    };
    former
        .link
        .call(Request::Release {
            root,
            to: Some(next.accessor().id),
        })
        .unwrap();
    fails!(
        former.link.call(Request::Release {
            root,
            to: Some(third.accessor().id)
        }),
        Error::NotHolder
    );
    fails!(
        former.link.call(Request::Write {
            offset: 0,
            bytes: vec![2]
        }),
        Error::Locked
    );
    fails!(third.wait(NOW), Error::TimedOut);

    assert_eq!(next.wait(SOON).unwrap(), former.id);
    next.bytes_mut(0, 1).unwrap()[0] += 10;
    next.transfer(third.accessor().id).unwrap();
    fails!(former.link.call(Request::Snapshot), Error::Locked);
    let mut page = machine
        .memory()
        .get(PAGES_START, PAGE_SIZE)
        .try_into()
        .unwrap();
    reseal(root.unwrap(), &mut page);
    assert!(
        page[1..] != [1; PAGE_SIZE - 1],
        "the old key decrypts the new page"
    );

    former.forge(3);
    third.wait(SOON).unwrap();
    fails!(third.bytes(0, 1), Error::Tampered);
}

#[test]
fn an_accessor_that_may_not_read_gets_no_key() {
    let machine = Machine::new();
    let owner = machine.create(PAGE_SIZE).unwrap();
    let mut blind = Rogue::join(&machine, &owner, 1, P::WRITE | P::LOCK);
    fails!(blind.link.call(Request::Snapshot), Error::Denied);
    assert!(blind.lock().is_none());
    assert!(matches!(
        blind.link.call(Request::Write {
            offset: 1,
            bytes: vec![1]
        }),
        Ok(Answer::Done)
    ));
    fails!(
        blind.link.call(Request::Write {
            offset: usize::MAX,
            bytes: vec![1]
        }),
        Error::Denied
    );
}

#[test]
fn a_replayed_page_grant_or_transfer_is_an_error() {
    for replayed in [None, Some(Slot::Grant), Some(Slot::Request)] {
        let machine = Machine::new();
        let owner = machine.create(PAGE_SIZE).unwrap();
        let [mut one, mut other] = [1, 2].map(|number| machine.join(&owner, number, P::all()));
        let range = match replayed {
            None => PAGES_START..PAGES_START + PAGE_SIZE,
            Some(Slot::Grant) => Slot::Grant.range(2),
            Some(slot) => slot.range(1),
        };
        let (memory, mut recorded) = (machine.memory(), Vec::new());
        one.change(P::all(), NOW).unwrap();
        for round in [1, 2] {
            one.write(0, &[round]).unwrap();
            one.transfer(other.accessor().id).unwrap();
            let from = other.wait(SOON).unwrap();
            recorded.push(memory.get(range.start, range.len()));
            other.transfer(from).unwrap();
            one.wait(SOON).unwrap();
        }
        memory.put(range.start, &recorded[0]);
        match replayed {
            None => fails!(
                one.change(P::READ, NOW)
                    .and_then(|()| other.read(0, &mut [0])),
                Error::Tampered
            ),
            Some(Slot::Grant) => fails!(other.wait(SOON), Error::Tampered),
            Some(_) => fails!(other.wait(SOON), Error::HolderDied),
        }
    }
}
