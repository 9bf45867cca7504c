//! What is generated.

use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_abi::policy::{AddPages, Policy, Tuning, Zeroing};
use bellows_vm::{Kind, Owner};
use proptest::prelude::{Just, Strategy, any};
use proptest::sample::select;
use proptest::{collection, option, prop_oneof};

use bellows_fake::{Access, Closing, RESERVE_PAGES, Worker};

#[derive(Clone, Debug)]
pub struct Case {
    pub tuning: Tuning,
    pub worker: Worker,
    pub closing: Closing,
    pub preadded: usize,
    pub steps: Vec<Step>,
}

/// Some pages, named so that they mostly fall in a mapping.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub owner: Owner,
    /// Which of the space's reservations so far it starts in, newest first; `None` for anywhere.
    pub anchor: Option<usize>,
    pub offset: usize,
    pub count: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Anywhere,
    Within,
    Exactly,
    Replace,
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    Zeros,
    Whole,
    Short,
    Failing,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Reserve(Spot, Place, Kind, Perms, Content),
    Release(Spot),
    Protect(Spot, Perms),
    Discard(Spot),
    Commit(Spot),
    /// An access to every so many pages, downwards if that is negative.
    Touch(Spot, Access, isize),
    Jobs(usize),
    Serve(usize),
    Wait {
        micros: u64,
    },
    Idle,
}

fn spot() -> impl Strategy<Value = Spot> {
    let owner = prop_oneof![6 => Just(Owner::Program), 1 => Just(Owner::System)];
    let offset = prop_oneof![Just(0), 0..2048usize];
    let count = prop_oneof![1..6usize, 1..70usize, 1..700usize];
    (owner, option::weighted(0.85, 0..5usize), offset, count).prop_map(
        |(owner, anchor, offset, count)| Spot {
            owner,
            anchor,
            offset,
            count,
        },
    )
}

fn perms() -> impl Strategy<Value = Perms> {
    let others = vec![
        Perms::empty(),
        Perms::READ,
        Perms::READ | Perms::EXEC,
        Perms::all(),
    ];
    prop_oneof![Just(Perms::RW), select(others)]
}

fn step() -> impl Strategy<Value = Step> {
    let place = select(vec![
        Place::Anywhere,
        Place::Anywhere,
        Place::Within,
        Place::Exactly,
        Place::Replace,
    ]);
    let kind = prop_oneof![
        Just(Kind::Dense),
        select(vec![Kind::Dense, Kind::Sparse, Kind::Stack, Kind::Held])
    ];
    let files = select(vec![Content::Whole, Content::Short, Content::Failing]);
    let content = prop_oneof![3 => Just(Content::Zeros), 1 => files];
    let access = prop_oneof![
        3 => Just(Access::Read),
        4 => (0..9u64).prop_map(Access::Write),
        1 => Just(Access::Execute),
    ];
    prop_oneof![
        12 => (spot(), place, kind, perms(), content).prop_map(|(spot, place, kind, perms, content)| Step::Reserve(spot, place, kind, perms, content)),
        6 => spot().prop_map(Step::Release),
        6 => (spot(), perms()).prop_map(|(spot, perms)| Step::Protect(spot, perms)),
        3 => spot().prop_map(Step::Discard),
        2 => spot().prop_map(Step::Commit),
        16 => (spot(), access, select(vec![1, 1, 1, -1, 7, -40])).prop_map(|(spot, access, stride)| Step::Touch(spot, access, stride)),
        4 => (1..20usize).prop_map(Step::Jobs),
        2 => (1..100usize).prop_map(Step::Serve),
        3 => select(vec![100, 6000, 700_000]).prop_map(|micros| Step::Wait { micros }),
        1 => Just(Step::Idle),
    ]
}

fn sizes(pages: &[usize]) -> impl Strategy<Value = usize> + use<> {
    select(pages.to_vec()).prop_map(|count| count * PAGE_SIZE)
}

pub fn knobs() -> impl Strategy<Value = Tuning> {
    let method = select(vec![AddPages::Fault, AddPages::Batch, AddPages::Worker]);
    let zeroing = select(vec![Zeroing::Free, Zeroing::Reuse, Zeroing::Background]);
    let adding = (
        any::<bool>(),
        method,
        sizes(&[1, 3, 8]),
        sizes(&[1, 16, 512]),
        0..4u32,
        sizes(&[0, 80, 8192]),
    );
    let freeing = (
        option::of(sizes(&[0, 50])),
        zeroing,
        any::<bool>(),
        sizes(&[0, 8, 200]),
        select(vec![0, 5, 500]),
        select(vec![0, 2, 1000]),
    );
    (adding, freeing).prop_map(|(adding, freeing)| Tuning {
        commit_at_map: adding.0,
        add_pages: adding.1,
        fault_around_min: adding.2,
        fault_around_max: adding.3.max(adding.2),
        whole_mapping_fault: adding.4,
        commit_ahead: adding.5,
        cache_limit: freeing.0,
        zeroing: freeing.1,
        background_trim: freeing.2,
        cache_keep: freeing.3,
        cache_decay_ms: freeing.4,
        trim_budget_permille: freeing.5,
        ..Policy::Adaptive.tuning(0)
    })
}

pub fn case(
    tuning: impl Strategy<Value = Tuning>,
    preadded: impl Strategy<Value = usize>,
) -> impl Strategy<Value = Case> {
    let worker = select(vec![
        Worker::Prompt,
        Worker::Slow,
        Worker::Dead,
        Worker::Lying,
    ]);
    let steps = collection::vec(step(), 1..70);
    (
        tuning,
        select(vec![
            (true, false),
            (true, false),
            (true, true),
            (false, false),
        ]),
        option::of(50..900usize),
        (
            worker,
            select(vec![Closing::Keyed, Closing::Unkeyed, Closing::Cramped]),
        ),
        preadded,
        steps,
    )
        .prop_map(
            |(tuning, (close_unmapped, strict_unmap), room, (worker, closing), preadded, steps)| {
                Case {
                    tuning: Tuning {
                        close_unmapped,
                        strict_unmap,
                        commit_limit: room
                            .map(|room| (preadded + room + RESERVE_PAGES) * PAGE_SIZE),
                        // The space is smaller than a preset's cache, which would leave nothing to trim.
                        cache_keep: tuning.cache_keep.min(200 * PAGE_SIZE),
                        ..tuning
                    },
                    worker,
                    closing,
                    preadded,
                    steps,
                }
            },
        )
}
