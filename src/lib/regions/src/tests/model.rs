//! Seeded runs against a model: alone, beside a faulty accessor, and under a hostile host.

use std::time::Duration;

use fastrand::Rng;

use super::faults::Rogue;
use super::machine::{Machine, Memory, NOW};
use crate::bell::Deadline;
use crate::layout::{PAGES_START, Slot};
use crate::link::Link;
use crate::messages::{Answer, Request};
use crate::types::Result;
use crate::{AccessorId, Error, PAGE_SIZE, Permissions as P, Region, pages};

const STEPS: usize = 300;

/// What a call gives: its bytes, or the name of its error.
type Outcome = Result<Vec<u8>, String>;

fn outcome(result: Result<Vec<u8>>) -> Outcome {
    result.map_err(|error| format!("{error:?}"))
}

#[derive(Clone, Copy, PartialEq)]
enum Company {
    Honest,
    /// An accessor with a reader's maximum asks for anything, and writes to the file.
    Faulty,
    /// The host changes the file, and puts back what it held earlier.
    Hostile,
}

struct World {
    rng: Rng,
    regions: Vec<Region>,
    /// The model: the bytes as their next reader sees them, each view, and who has the lock.
    bytes: Vec<u8>,
    views: Vec<P>,
    holder: Option<usize>,
}

impl World {
    fn some(&mut self) -> P {
        P::from_bits_truncate(self.rng.u32(..) | self.rng.u32(..))
    }

    /// What the model says of an access.
    fn admits(&self, who: usize, wanted: P) -> Result<(), String> {
        match self.holder {
            _ if !self.views[who].contains(wanted) => Err("Denied".into()),
            Some(holder) if holder != who => Err("Locked".into()),
            _ => Ok(()),
        }
    }

    /// Has an accessor do something, and gives what it got and what the model says.
    fn step(&mut self) -> (Outcome, Outcome) {
        let (count, size) = (self.regions.len(), self.bytes.len());
        let who = self
            .holder
            .filter(|_| self.rng.bool())
            .unwrap_or(self.rng.usize(..count));
        let offset =
            self.rng.usize(..size) & self.rng.choice([usize::MAX, !(PAGE_SIZE - 1)]).unwrap();
        let len = self
            .rng
            .choice([1, 100, PAGE_SIZE, 5 * PAGE_SIZE])
            .unwrap()
            .min(size - offset);
        let (maximum, has_lock) = (
            self.regions[who].accessor().maximum,
            self.views[who].contains(P::LOCK),
        );
        let (found, expected): (Result<()>, Result<(), String>) = match self.rng.u8(..10) {
            0..3 => {
                let mut read = vec![0; len];
                let found = self.regions[who].read(offset, &mut read).map(|()| read);
                return (
                    outcome(found),
                    self.admits(who, P::READ)
                        .map(|()| self.bytes[offset..][..len].to_vec()),
                );
            }
            3..6 => {
                let written: Vec<_> = (0..len).map(|_| self.rng.u8(..)).collect();
                let expected = self
                    .admits(who, P::WRITE)
                    .map(|()| self.bytes[offset..][..len].copy_from_slice(&written));
                (self.regions[who].write(offset, &written), expected)
            }
            6..8 => {
                let view = self.some();
                let expected = match self.holder {
                    _ if !maximum.contains(view) => Err("Denied".into()),
                    Some(holder) if holder != who && view.contains(P::LOCK) => Err("Locked".into()),
                    holder => {
                        self.holder = if view.contains(P::LOCK) {
                            Some(who)
                        } else {
                            holder.filter(|_| !has_lock)
                        };
                        self.views[who] = view;
                        Ok(())
                    }
                };
                let timeout = Duration::from_micros(self.rng.u64(..2));
                (self.regions[who].change(view, timeout), expected)
            }
            8 => {
                let to = self.rng.usize(..count);
                let heir = self.regions[to].accessor();
                let expected = match has_lock {
                    false => Err("NotHolder".into()),
                    true if to == who || !heir.maximum.contains(P::LOCK) => {
                        Err("NoAccessor".into())
                    }
                    true => {
                        (self.holder, self.views[who]) = (Some(to), self.views[who] - P::LOCK);
                        Ok(())
                    }
                };
                (self.regions[who].transfer(heir.id), expected)
            }
            _ if has_lock => return (Ok(Vec::new()), Ok(Vec::new())),
            _ if self.holder == Some(who) => {
                self.views[who] |= P::LOCK;
                (self.regions[who].wait(NOW).map(drop), Ok(()))
            }
            _ => (
                self.regions[who].wait(NOW).map(drop),
                Err("TimedOut".into()),
            ),
        };
        (
            outcome(found.map(|()| Vec::new())),
            expected.map(|()| Vec::new()),
        )
    }
}

/// It never has the lock, and can read only when the model lets a reader.
fn misbehave(rogue: &mut Rogue, world: &mut World) {
    let (rng, size) = (&mut world.rng, world.bytes.len());
    let offset = rng.usize(..size);
    let mut root = Some(rogue.pages.root);
    if rng.u8(..20) == 0
        && let Ok(bytes) = rogue.pages.change(offset..offset + 1, false)
    {
        bytes[0] ^= 1;
        root = rogue.pages.commit();
    }
    let request = match rng.u8(..5) {
        0 => Request::Lock { waits: rng.bool() },
        1 => Request::Write {
            offset,
            bytes: vec![0],
        },
        2 => Request::Release {
            root,
            to: Some(AccessorId(rng.u64(..6))),
        },
        3 => Request::Map,
        _ => Request::Snapshot,
    };
    match (rogue.link.call(request.clone()), request) {
        (Ok(Answer::State(state)), Request::Snapshot) if world.holder.is_none() => {
            rogue.pages.root = state.root
        }
        (Err(Error::Denied | Error::Locked | Error::NotHolder), _) => {}
        _ => panic!("the monitor has served a faulty accessor"),
    }
    assert!(
        rogue
            .link
            .await_grant(Deadline::after(NOW))
            .unwrap()
            .is_none()
    );
}

/// Records a page or a slot, puts an old one back or in another's place, or changes a word.
fn meddle(memory: &Memory, rng: &mut Rng, size: usize, recorded: &mut Vec<(usize, Vec<u8>)>) {
    let page = rng.usize(PAGES_START / PAGE_SIZE..pages::file_len(size) / PAGE_SIZE) * PAGE_SIZE;
    let slot = rng
        .choice([
            Slot::Request,
            Slot::Reply,
            Slot::Grant,
            Slot::End,
            Slot::Hello,
        ])
        .unwrap()
        .range(rng.usize(1..4));
    let range = if rng.u8(..4) == 0 {
        slot
    } else {
        page..page + PAGE_SIZE
    };
    match (rng.u8(..40), rng.choice(&*recorded)) {
        (0, Some((start, bytes))) => memory.put(*start, bytes),
        (1, Some((_, bytes))) if bytes.len() == range.len() => memory.put(range.start, bytes),
        (2, _) => memory.put(range.start + 8 * rng.usize(..4), &[rng.u8(..)]),
        _ => recorded.push((range.start, memory.get(range.start, range.len()))),
    }
}

/// Gives how many steps agreed with the model before the first error that it does not have.
fn run(seed: u64, company: Company) -> usize {
    let (mut rng, machine) = (Rng::with_seed(seed), Machine::new());
    let size = rng
        .choice([1, PAGE_SIZE, 3 * PAGE_SIZE + 1, 66 * PAGE_SIZE])
        .unwrap();
    let owner = machine.create(size).unwrap();
    let mut world = World {
        rng,
        regions: vec![owner.map().unwrap()],
        bytes: vec![0; size],
        views: Vec::new(),
        holder: None,
    };
    for number in 1..4 {
        let maximum = world.some();
        world.regions.push(machine.join(&owner, number, maximum));
    }
    world.views = world.regions.iter().map(Region::view).collect();
    let (mut rogue, memory, mut recorded) = (
        Rogue::join(&machine, &owner, 9, P::READ),
        machine.memory(),
        Vec::new(),
    );
    for step in 0..STEPS {
        match company {
            Company::Honest => {}
            Company::Faulty => misbehave(&mut rogue, &mut world),
            Company::Hostile => meddle(&memory, &mut world.rng, size, &mut recorded),
        }
        let (found, expected) = world.step();
        if found != expected {
            // A host can also hide a grant, or have an accessor dismissed.
            let excuses: &[&str] = match company {
                Company::Honest => &[],
                Company::Faulty => &["Tampered"],
                Company::Hostile => &["Tampered", "HolderDied", "NoAccessor", "TimedOut", "Locked"],
            };
            let error = found.err().unwrap_or_default();
            assert!(
                excuses.contains(&&*error),
                "seed {seed}, step {step}: {error:?} for {:?}",
                expected.err()
            );
            return step;
        }
    }
    STEPS
}

#[test]
fn honest_accessors_follow_the_model() {
    assert!((0..60).all(|seed| run(seed, Company::Honest) == STEPS));
}

#[test]
fn others_can_cause_an_error_and_no_wrong_result() {
    for company in [Company::Faulty, Company::Hostile] {
        let steps: Vec<_> = (0..150).map(|seed| run(seed, company)).collect();
        let stopped = steps.iter().filter(|&&it| it < STEPS).count();
        assert!(
            stopped > 30 && steps.iter().sum::<usize>() > 5000,
            "{steps:?}"
        );
    }
}
