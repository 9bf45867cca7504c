use std::thread;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Policy;
use libc::{EAGAIN, EBUSY, EFAULT, EINTR, EPERM};

use super::Enclave;
use crate::error::Error;
use crate::testing::{Event, Fake, USER, config, sign};

const RANGE: PageRange = PageRange::sized(USER, 8 * PAGE_SIZE);

fn rest(name: &'static str, range: PageRange, done: usize) -> Event {
    Event::Ioctl(
        name,
        PageRange::new(range.start() + done * PAGE_SIZE, range.end()),
    )
}

#[test]
fn a_change_goes_on_from_each_count_through_passing_failures() {
    let (enclave, fake) = Fake::enclave();
    fake.script([(2, EAGAIN), (0, EBUSY), (0, EINTR), (3, 0), (0, 0)]);
    enclave.trim(enclave.dynamic(RANGE).unwrap()).unwrap();
    assert_eq!(
        fake.take(),
        [0, 2, 2, 2, 5, 5].map(|done| rest("trim", RANGE, done))
    );
}

#[test]
fn a_lasting_failure_is_returned() {
    let (enclave, fake) = Fake::enclave();
    let pages = enclave.dynamic(RANGE).unwrap();
    fake.script([(1, EFAULT)]);
    assert_eq!(
        enclave
            .restrict(pages, Perms::READ)
            .unwrap_err()
            .raw_os_error(),
        Some(EFAULT)
    );
    assert_eq!(fake.take(), [rest("restrict", RANGE, 0)]);
    fake.script([(0, EBUSY); 1000]);
    assert_eq!(enclave.trim(pages).unwrap_err().raw_os_error(), Some(EBUSY));
}

#[test]
fn a_removal_waits_for_as_long_as_the_reclaimer_holds_a_page() {
    let (enclave, fake) = Fake::enclave();
    fake.script([(0, EBUSY); 1000]);
    enclave.remove(enclave.dynamic(RANGE).unwrap()).unwrap();
    assert!(fake.take().len() > 1000);
}

#[test]
fn loading_adds_each_page_once_despite_signals() {
    let signed = sign(config(Policy::Static)).unwrap();
    let fake = Fake::new();
    fake.script(
        [(0, EINTR), (0, 0)]
            .into_iter()
            .chain([(1, 0), (0, EINTR)].repeat(20)),
    );
    Enclave::load(Box::new(fake), &signed).unwrap();
    let parts = signed.blueprint.parts();
    let pages: Vec<_> = parts.iter().flat_map(|part| part.range.pages()).collect();
    assert_eq!(*fake.finished.lock(), pages);
}

#[test]
fn a_refused_signature_says_to_build() {
    let fake = Fake::new();
    *fake.init_errno.lock() = EPERM;
    let loaded = Enclave::load(Box::new(fake), &sign(config(Policy::Adaptive)).unwrap());
    assert!(matches!(loaded, Err(Error::Signature)));
}

#[test]
fn a_removal_hides_its_pages_and_restores_them_even_if_it_fails() {
    let (enclave, fake) = Fake::enclave();
    for (range, mapped, errno) in [
        (RANGE, Perms::all(), 0),
        (enclave.layout.heap.added, Perms::RW, EPERM),
    ] {
        fake.script([(range.page_count(), errno)]);
        assert_eq!(
            enclave.remove(enclave.dynamic(range).unwrap()).is_ok(),
            errno == 0
        );
        let hidden = Event::Protect(range, Perms::empty());
        assert_eq!(
            fake.take(),
            [
                hidden,
                rest("remove", range, 0),
                Event::Protect(range, mapped)
            ]
        );
    }
}

#[test]
fn a_removal_holds_back_reads_of_its_own_pages_only() {
    let (enclave, fake) = Fake::enclave();
    let page = |address| enclave.dynamic(PageRange::page_of(address)).unwrap();
    let gate = fake.gate.lock();
    thread::scope(|scope| {
        scope.spawn(|| enclave.remove(enclave.dynamic(RANGE).unwrap()).unwrap());
        fake.await_events(2);
        scope.spawn(|| enclave.populate(page(RANGE.start())));
        scope.spawn(|| enclave.populate(page(RANGE.end())));
        fake.await_events(3);
        drop(gate);
    });
    let restored = Event::Protect(RANGE, Perms::all());
    assert_eq!(
        fake.take()[2..],
        [
            Event::Read(RANGE.end()),
            restored,
            Event::Read(RANGE.start())
        ]
    );
}

#[test]
fn only_dynamic_memory_can_be_named() {
    let (enclave, _) = Fake::enclave();
    let layout = &enclave.layout;
    let across = PageRange::new(layout.records.span.start(), layout.size);
    for range in [
        layout.libos,
        layout.threads[0].tcs,
        PageRange::page_of(0),
        PageRange::page_of(layout.size),
        across,
    ] {
        assert!(
            matches!(enclave.dynamic(range), Err(Error::BadRequest(_))),
            "{range:?}"
        );
    }
}
