//! Seeded calls by a family of processes, each against a model of its own memory.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Policy;
use bellows_base::user::UserAddr;
use bellows_fake::Rig;
use bellows_mm::fake::{self, File};
use bellows_mm::{Advice, Backing, Map, OnFork, Original, Target, Turn, UserAccess};
use bellows_vm::{Kind, Placement};
use fastrand::Rng;

use crate::process;

/// More than a fork copies.
const PAGES: usize = 700;
const MAX_PROCESSES: usize = 5;
const STEPS: usize = 1500;
/// Where in its page each byte is.
const OFFSET: usize = 77;

#[derive(Clone, Copy)]
struct Page {
    byte: u8,
    /// What it held when it was mapped.
    first: u8,
    is_of_file: bool,
    is_wiped: bool,
    perms: Perms,
}

struct Process {
    turn: Turn,
    other_thread: Option<Turn>,
    pages: Vec<Option<Page>>,
    /// Where another process has mapped something since this one had a page. There is one address
    /// space, so a stray access may reach that.
    foreign: BTreeSet<usize>,
}

struct Family {
    rig: &'static Rig,
    rng: Rng,
    file: Arc<File>,
    start: usize,
    /// The last has the turn.
    processes: Vec<Process>,
}

fn file_byte(index: usize) -> u8 {
    (index % 200 + 1).try_into().unwrap()
}

impl Family {
    fn current(&mut self) -> &mut Process {
        self.processes.last_mut().unwrap()
    }

    fn range(&self, pages: &Range<usize>) -> PageRange {
        PageRange::sized(
            self.start + pages.start * PAGE_SIZE,
            pages.len() * PAGE_SIZE,
        )
    }

    /// Most are among a few, so that those stay in use and the others fall idle.
    fn some_pages(&mut self) -> Range<usize> {
        let first = self
            .rng
            .usize(..[PAGES, 20, 20][self.rng.clone().usize(..3)]);
        let most = [1, 4, 4, 80, PAGES][self.rng.usize(..5)];
        first..PAGES.min(first + self.rng.usize(1..=most))
    }

    fn map(&mut self, pages: Range<usize>, is_of_file: bool) {
        let range = self.range(&pages);
        let backing = match is_of_file {
            true => Backing::File {
                content: self.file.clone(),
                offset: (pages.start * PAGE_SIZE) as u64,
                zero_from: None,
            },
            false => Backing::Zero,
        };
        let map = Map {
            placement: Placement::Replace(range.start()),
            ..Map::of(pages.len(), backing)
        };
        self.note_mapping(pages.clone());
        let process = self.current();
        process.turn.space().map(map).unwrap();
        for index in pages {
            let first = if is_of_file { file_byte(index) } else { 0 };
            process.pages[index] = Some(Page {
                byte: first,
                first,
                is_of_file,
                is_wiped: false,
                perms: Perms::RW,
            });
        }
    }

    fn note_mapping(&mut self, pages: Range<usize>) {
        for process in &mut self.processes {
            process.foreign.extend(
                pages
                    .clone()
                    .filter(|&index| process.pages[index].is_none()),
            );
        }
        self.current()
            .foreign
            .retain(|index| !pages.contains(index));
    }

    /// Accesses a page as a program would: the processor decides, and the kernel hears of faults.
    fn access(&mut self, index: usize, store: Option<u8>) {
        let (rig, address) = (self.rig, self.start + index * PAGE_SIZE + OFFSET);
        let process = self.current();
        if process.foreign.contains(&index) {
            return;
        }
        let needed = store.map_or(Perms::READ, |_| Perms::WRITE);
        let mut byte = [store.unwrap_or(0)];
        let is_done = loop {
            let result = match store {
                Some(_) => rig.write(address, &byte),
                None => UserAccess::read(rig, address, &mut byte),
            };
            if result.is_ok() || process.turn.space().fault(address, needed).is_err() {
                break result.is_ok();
            }
        };
        let page = process.pages[index]
            .as_mut()
            .filter(|it| it.perms.contains(needed));
        assert_eq!(is_done, page.is_some(), "page {index}, {needed:?}");
        if let Some(page) = page {
            page.byte = store.unwrap_or(page.byte);
            assert_eq!(byte[0], page.byte, "page {index}");
        }
    }

    fn switch(&mut self) {
        self.current().turn.release();
        let next = self.rng.usize(..self.processes.len());
        let next = self.processes.remove(next);
        next.turn.take();
        self.processes.push(next);
    }

    fn fork(&mut self) {
        let parent = self.current();
        let wipe = |page: Page| Page {
            byte: if page.is_wiped { 0 } else { page.byte },
            ..page
        };
        let child = Process {
            turn: Turn::new(parent.turn.fork().unwrap()),
            other_thread: None,
            foreign: parent.foreign.clone(),
            pages: parent.pages.iter().map(|page| page.map(wipe)).collect(),
        };
        self.processes.insert(0, child);
    }

    fn change(&mut self) {
        let pages = self.some_pages();
        let (range, choice) = (self.range(&pages), self.rng.u8(..9));
        let perms = [Perms::empty(), Perms::READ, Perms::RW, Perms::RW][self.rng.usize(..4)];
        let process = self.current();
        let (space, model) = (
            process.turn.space().clone(),
            &mut process.pages[pages.clone()],
        );
        match choice {
            0 | 1 => self.map(pages, false),
            2 => self.map(pages, true),
            3 if pages.len() < 100 => {
                space.unmap(range).unwrap();
                model.fill(None);
            }
            _ if model.iter().any(Option::is_none) => {}
            4 | 5 => {
                space.protect(range, perms).unwrap();
                model
                    .iter_mut()
                    .flatten()
                    .for_each(|page| page.perms = perms);
            }
            6 => {
                space.advise(range, Advice::DontNeed).unwrap();
                model
                    .iter_mut()
                    .flatten()
                    .for_each(|page| page.byte = page.first);
            }
            7 if model.iter().flatten().all(|page| !page.is_of_file) => {
                space
                    .advise(range, Advice::SetOnFork(OnFork::Wipe))
                    .unwrap();
                model
                    .iter_mut()
                    .flatten()
                    .for_each(|page| page.is_wiped = true);
            }
            _ => {
                let to = (pages.start + 3) % PAGES;
                let target = Target::Elsewhere(
                    Placement::Replace(self.start + to * PAGE_SIZE),
                    Original::Unmapped,
                );
                space
                    .remap(range.first_pages(1), PAGE_SIZE, target)
                    .unwrap();
                self.note_mapping(to..to + 1);
                let model = &mut self.current().pages;
                model[to] = model[pages.start].take();
            }
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..35 => self.switch(),
            35..80 => {
                let store = self.rng.bool().then(|| self.rng.u8(..));
                self.some_pages()
                    .take(30)
                    .for_each(|index| self.access(index, store));
            }
            // A hostile host can have the kernel hear of any access, and again.
            80..85 => {
                let address = self.start + self.some_pages().start * PAGE_SIZE;
                let space = self.current().turn.space();
                (0..3).for_each(|_| _ = space.fault(address, Perms::WRITE));
            }
            85..92 => self.change(),
            92..95 if self.processes.len() < MAX_PROCESSES => self.fork(),
            95 if self.processes.len() > 1 => {
                self.processes.pop();
                self.current().turn.take();
            }
            96 => {
                let process = self.current();
                let thread = process
                    .other_thread
                    .is_none()
                    .then(|| Turn::new(process.turn.space().clone()));
                process.other_thread = thread;
            }
            _ => self.rig.step_due_jobs(),
        }
        self.current().turn.renew();
    }
}

fn run(seed: u64, policy: Policy) {
    println!("seed {seed}");
    let mut tuning = policy.tuning(256 << 20);
    tuning.close_unmapped = true;
    let (memory, rig) = fake::memory(tuning);
    let (turn, space) = process(memory);
    let held = Map {
        kind: Kind::Held,
        perms: Perms::empty(),
        ..Map::of(PAGES, Backing::Zero)
    };
    let bytes = (0..PAGES).flat_map(|index| [file_byte(index); PAGE_SIZE]);
    let mut family = Family {
        rig,
        rng: Rng::with_seed(seed),
        file: File::new(memory, bytes.collect()),
        start: space.map(held).unwrap().start(),
        processes: vec![Process {
            turn,
            other_thread: None,
            foreign: BTreeSet::new(),
            pages: vec![None; PAGES],
        }],
    };
    drop(space);
    family.map(0..PAGES, false);
    (0..PAGES - 50).for_each(|index| family.access(index, Some(1)));
    (0..STEPS).for_each(|_| family.step());
    while let Some(process) = family.processes.pop() {
        process.turn.take();
        for (index, page) in process.pages.iter().enumerate() {
            let address = UserAddr(family.start + index * PAGE_SIZE + OFFSET);
            let readable = page.filter(|it| !it.perms.is_empty());
            assert_eq!(
                process.turn.space().read_value(address).ok(),
                readable.map(|it| it.byte)
            );
        }
    }
    if policy == Policy::Demand {
        rig.idle();
        assert_eq!(rig.resident(), 0);
    }
}

#[test]
fn each_process_of_a_family_sees_only_its_own_writes() {
    let seeds = std::env::var("BELLOWS_SEEDS").map_or(30, |count| count.parse().unwrap());
    let policies = [Policy::Adaptive, Policy::Demand, Policy::Eager];
    (0..seeds)
        .zip(policies.iter().cycle())
        .for_each(|(seed, &policy)| run(seed, policy));
}
