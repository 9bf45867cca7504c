//! Opening a store at its checkpoint.
//!
//! Every block that the checkpoint has and the last commit lacks is authenticated first. The free
//! space follows from the difference between the two trees. Nothing is written.

use alloc::vec::Vec;

use zerocopy::{FromBytes, IntoBytes};

use crate::checkpoint::Checkpoint;
use crate::cipher::{Cipher, Pointer};
use crate::head::Found;
use crate::node::Node;
use crate::pager::Run;
use crate::records::holds_link;
use crate::space::Space;
use crate::tree::MAX_HEIGHT;
use crate::{Error, Host, Page, RUN_BLOCKS, Result, new_pages};

/// The checkpoint that follows a head, if there is one, and the free space as of it. One that is
/// not whole is [`Error::Damaged`].
pub fn recover(
    host: &impl Host,
    found: &Found,
    disk_size: Option<u64>,
) -> Result<Option<(Checkpoint, Space)>> {
    let Found { head, cipher, .. } = found;
    let mut space = Space::new(head.map.clone(), disk_size);
    let checkpoint = match head.checkpoint_block() {
        None => None,
        Some(block) => match Checkpoint::read(host, cipher, block) {
            // A file that was only just made ends before that block.
            Err(Error::Damaged) if space.blocks() == 0 => None,
            result => result?,
        },
    };
    let is_later = |it: &Checkpoint| it.bases.contains(&found.seal) && it.root != head.root;
    let Some(checkpoint) = checkpoint.filter(is_later) else {
        return Ok(None);
    };
    space.load(host, cipher)?;
    space.start_recovery(checkpoint.blocks)?;
    let mut walk = Walk {
        host,
        cipher,
        space: &mut space,
        run: Run::new(),
        buffer: new_pages(RUN_BLOCKS)?,
    };
    let mut path = new_pages(MAX_HEIGHT)?;
    walk.claim_node(checkpoint.root, &mut path)?;
    walk.verify_run()?;
    walk.release_node(head.root, &mut path)?;
    space.keep();
    Ok(Some((checkpoint, space)))
}

struct Walk<'a, H> {
    host: &'a H,
    cipher: &'a Cipher,
    space: &'a mut Space,
    /// Adjacent blocks of files that are yet to be verified.
    run: Run,
    buffer: Vec<Page>,
}

impl<H: Host> Walk<'_, H> {
    /// Verifies and takes the new blocks from a node of the checkpoint down. `path` has a page for
    /// each level.
    fn claim_node(&mut self, pointer: Pointer, path: &mut [Page]) -> Result<()> {
        if pointer.is_none() || !self.space.claim(pointer.block) {
            return Ok(());
        }
        let (page, below) = path.split_first_mut().ok_or(Error::Damaged)?;
        self.host.read(pointer.block, page)?;
        self.cipher.open(&pointer.seal, &[], page)?;
        let node = Node(&*page);
        children(&node).try_for_each(|child| match node.level() {
            0 => self.claim_content(child),
            _ => self.claim_node(child, below),
        })
    }

    fn claim_content(&mut self, pointer: Pointer) -> Result<()> {
        if self.space.claim(pointer.block) {
            let is_apart = |last: &Pointer| last.block + 1 != pointer.block;
            if self.run.is_full() || self.run.last().is_some_and(is_apart) {
                self.verify_run()?;
            }
            self.run.extend([pointer]);
        }
        Ok(())
    }

    fn verify_run(&mut self) -> Result<()> {
        let run = core::mem::take(&mut self.run);
        let Some(first) = run.first() else {
            return Ok(());
        };
        let pages = &mut self.buffer[..run.len()];
        self.host.read(first.block, pages.as_mut_bytes())?;
        (run.iter().zip(pages)).try_for_each(|(it, page)| self.cipher.open(&it.seal, &[], page))
    }

    /// Gives back the blocks, from a node of the commit down, that the checkpoint does not share.
    fn release_node(&mut self, pointer: Pointer, path: &mut [Page]) -> Result<()> {
        if pointer.is_none() || !self.space.release_unclaimed(pointer.block) {
            return Ok(());
        }
        let (page, below) = path.split_first_mut().ok_or(Error::Damaged)?;
        self.cipher.read(self.host, &pointer, page)?;
        let node = Node(&*page);
        for child in children(&node) {
            match node.level() {
                0 => _ = self.space.release_unclaimed(child.block),
                _ => self.release_node(child, below)?,
            }
        }
        Ok(())
    }
}

fn children<'a>(node: &'a Node<&Page>) -> impl Iterator<Item = Pointer> + 'a {
    (0..node.count())
        .filter(|&index| node.level() > 0 || holds_link(node.key(index)))
        .map(|index| Pointer::read_from_bytes(node.value(index)).expect("the value is a pointer"))
}
