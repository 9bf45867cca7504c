//! Giving a store a new key, by copying it to a file that then takes its place.
//!
//! Keeping the old key for old blocks would not do: whoever has a GCM key can make other content
//! that fits a pointer's tag.

use alloc::vec::Vec;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{Options, Volume};
use crate::cipher::{Key, Pointer, Seal};
use crate::head::Label;
use crate::host::Host;
use crate::node::Node;
use crate::pager::{Pager, Run};
use crate::records::holds_link;
use crate::tree::{MAX_HEIGHT, Tree};
use crate::{BLOCK, Error, Page, RUN_BLOCKS, Result, new_pages};

impl<H: Host> Volume<H> {
    /// The copy, which is the host's file from then on. Nothing may have been changed in this run.
    pub fn rekeyed(&self, label: &Label, key: &Key, options: Options) -> Result<Self> {
        let from = &self.tree.pager;
        let host = &from.host;
        // A store may be larger than today's limit.
        let size = u64::from(from.space.blocks()) * BLOCK;
        let disk_size = options.disk_size.map(|limit| limit.max(size));
        let mut copy = Self::absent(
            host.clone(),
            label,
            key,
            Options {
                disk_size,
                ..options
            },
        );
        host.stage()?;
        copy.start_writing()?;
        let mut root = self.saved.root;
        if !root.is_none() {
            let mut copier = Copier {
                from,
                to: &mut copy.tree.pager,
                buffer: new_pages(RUN_BLOCKS)?,
            };
            root = copier.node(&root, &mut new_pages(MAX_HEIGHT)?)?;
        }
        copy.tree = Tree::new(copy.tree.pager, root);
        copy.tree.is_changed = true;
        (copy.next_id, copy.saved.generation) = (self.next_id, self.saved.generation);
        copy.commit()?;
        host.sync()?;
        host.replace()?;
        // Their space is all that is at stake, and the next run tries again.
        _ = copy.erase_orphans();
        Ok(copy)
    }
}

struct Copier<'a, H> {
    from: &'a Pager<H>,
    to: &'a mut Pager<H>,
    buffer: Vec<Page>,
}

impl<H: Host> Copier<'_, H> {
    /// Copies a node and all below it. `path` has a page for each level.
    fn node(&mut self, pointer: &Pointer, path: &mut [Page]) -> Result<Pointer> {
        let (page, below) = path.split_first_mut().ok_or(Error::Damaged)?;
        match self.from.cipher.read(&*self.from.host, pointer, page) {
            Err(Error::Damaged) => return self.damaged(),
            result => result?,
        }
        let mut node = Node(&mut *page);
        let mut index = 0;
        while index < node.count() {
            let copies = match node.level() {
                0 => self.content(&adjacent_blocks(&node, index))?,
                _ => Run::from_iter([self.node(&pointer_at(&node, index), below)?]),
            };
            for (at, copy) in (index..).zip(&copies) {
                node.value_mut(at).copy_from_slice(copy.as_bytes());
            }
            index += copies.len().max(1);
        }
        Ok(self.to.write_run(1, |_, _, into| *into = *page)?[0])
    }

    /// Copies the first blocks of a run: one at least, if it has any.
    fn content(&mut self, run: &[Pointer]) -> Result<Run> {
        let Some(first) = run.first() else {
            return Ok(Run::new());
        };
        let good = self.from.read_run(run, &mut self.buffer);
        if good == 0 {
            match self
                .from
                .cipher
                .read(&*self.from.host, first, &mut self.buffer[0])
            {
                Err(Error::Damaged) => return Ok(Run::from_iter([self.damaged()?])),
                result => result?,
            }
        }
        self.to
            .write_run(good.max(1), |_, index, into| *into = self.buffer[index])
    }

    /// A pointer that fails as the old one does, so that the rest of the store stays readable.
    fn damaged(&mut self) -> Result<Pointer> {
        let block = self.to.write_run(1, |_, _, into| into.fill(0))?[0].block;
        let seal = Seal::new_zeroed();
        Ok(Pointer { block, seal })
    }
}

fn pointer_at(node: &Node<&mut Page>, index: usize) -> Pointer {
    Pointer::read_from_bytes(node.value(index)).expect("the value is a pointer")
}

/// The pointers of a leaf from `start` on, for as long as their blocks are adjacent.
fn adjacent_blocks(leaf: &Node<&mut Page>, start: usize) -> Run {
    let links = (start..leaf.count()).take_while(|&index| holds_link(leaf.key(index)));
    let mut run = Run::new();
    for pointer in links.map(|index| pointer_at(leaf, index)) {
        let is_apart = run
            .last()
            .is_some_and(|last| last.block + 1 != pointer.block);
        if is_apart || run.push(pointer).is_err() {
            break;
        }
    }
    run
}
