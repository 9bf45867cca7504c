//! Telling sequential faults from scattered ones.

use bellows_abi::page::{PAGE_SIZE, PageRange};

/// Runs of faults followed at once: a few for each of a few threads.
const STREAMS: usize = 16;
/// How much the window grows with each fault that continues a run.
const GROWTH: usize = 4;

/// A run of faults.
#[derive(Clone, Copy, Default)]
pub struct Stream {
    /// From its first fault to the end of what has been committed or promised for it.
    pub covered: PageRange,
    /// The page of its latest fault.
    pub last: usize,
    /// The pages that the latest fault should commit.
    pub window: usize,
    pub is_descending: bool,
}

impl Stream {
    /// The run that a fault on `page` makes of this one, if it continues it.
    fn continued(self, page: usize) -> Option<Self> {
        let is_descending = page + PAGE_SIZE == self.covered.start();
        let is_ascending = !self.is_descending && self.last < page && page <= self.covered.end();
        (is_ascending || is_descending).then_some(Self {
            last: page,
            window: self.window * GROWTH,
            is_descending,
            ..self
        })
    }

    /// How many pages the faults have passed over.
    pub fn length(self) -> usize {
        let origin = if self.is_descending {
            self.covered.end()
        } else {
            self.covered.start()
        };
        self.last.abs_diff(origin) / PAGE_SIZE
    }
}

/// The latest runs, newest first.
#[derive(Default)]
pub struct Streams([Stream; STREAMS]);

impl Streams {
    /// Takes out the run that a fault on `page` continues, and returns it with the page of its
    /// previous fault.
    pub fn take(&mut self, page: usize) -> Option<(Stream, usize)> {
        let mut streams = self.0.iter().enumerate();
        let (index, next) = streams.find_map(|(index, old)| Some((index, old.continued(page)?)))?;
        let previous = core::mem::take(&mut self.0[index]).last;
        self.0[index..].rotate_left(1);
        Some((next, previous))
    }

    /// Puts in a run, in place of the oldest.
    pub fn put(&mut self, stream: Stream) {
        self.0.rotate_right(1);
        self.0[0] = stream;
    }
}
