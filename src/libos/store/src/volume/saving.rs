//! Commits and checkpoints. A commit waits for the disk without the lock, so changes and
//! checkpoints go on between its two steps here.

use super::{Phase, Volume};
use crate::checkpoint::Checkpoint;
use crate::cipher::{Pointer, Seal};
use crate::head::Head;
use crate::{Error, Host, Page, Result};

/// What the host has of a store.
pub struct Saved {
    /// The next commit has the generation after this.
    pub generation: u64,
    /// The generation of the last commit that was published.
    pub durable: u64,
    /// The seal of the last commit's head.
    pub commit: Seal,
    /// The seal of the head that is being published.
    pub under_way: Option<Seal>,
    /// The root of that commit, until a checkpoint overtakes it.
    pub next_root: Option<Pointer>,
    /// The root that the next run would find, if this process were killed.
    pub root: Pointer,
    /// Where checkpoints go. A store of format 1 has no such block.
    pub checkpoint_block: Option<u32>,
}

impl<H: Host> Volume<H> {
    /// Writes everything but the head, and returns that, unless nothing has changed.
    pub fn prepare_commit(&mut self) -> Result<Option<Page>> {
        match self.phase {
            Phase::Stopped => return Err(Error::Stopped),
            _ if !self.tree.is_changed => return Ok(None),
            Phase::Writing => {}
            // The changes are an earlier run's, and stay in the checkpoint of a read-only file.
            _ if self.tree.pager.host.reserve(0).is_err() => return Ok(None),
            _ => self.start_writing()?,
        }
        self.write_all_but_head().map(Some)
    }

    fn write_all_but_head(&mut self) -> Result<Page> {
        let root = self.tree.flush()?;
        let (pager, saved) = (&mut self.tree.pager, &mut self.saved);
        let map = pager.space.save(&*pager.host, &mut pager.cipher)?;
        saved.generation += 1;
        self.tree.is_changed = false;
        let head = Head {
            generation: saved.generation,
            next_id: self.next_id,
            root,
            map,
            checkpoint: saved.checkpoint_block.unwrap_or(0),
            zero: 0,
        };
        let (page, seal) = head.seal(&self.label, &mut pager.cipher);
        (saved.under_way, saved.next_root) = (Some(seal), Some(root));
        Ok(page)
    }

    /// Takes note of what came of publishing that head.
    pub fn finish_commit(&mut self, published: Result<()>) -> Result<()> {
        let (pager, saved) = (&mut self.tree.pager, &mut self.saved);
        if published.is_err() {
            // After a failed sync the host may read back blocks that its disk will never have.
            let block = saved.checkpoint_block;
            _ = block.map(|block| Checkpoint::erase(&*pager.host, block));
            self.stop();
            return published;
        }
        saved.commit = saved.under_way.take().expect("a commit was prepared");
        saved.durable = saved.generation;
        if let Some(root) = saved.next_root.take() {
            saved.root = root;
            pager.space.drop_checkpoint();
        }
        pager.space.settle();
        Ok(())
    }

    /// Makes a whole commit, with no pause for other threads.
    pub fn commit(&mut self) -> Result<()> {
        self.prepare_commit()?
            .map_or(Ok(()), |head| self.publish(&head))
    }

    fn publish(&mut self, head: &Page) -> Result<()> {
        let published = self.tree.pager.host.publish(head);
        self.finish_commit(published)
    }

    /// Gives a store of format 1 a block for checkpoints, and commits it in today's format.
    pub(super) fn migrate(&mut self) -> Result<()> {
        let pager = &mut self.tree.pager;
        let block = pager.space.allocate(&*pager.host, 1)?.start;
        self.saved.checkpoint_block = Some(block);
        let head = Checkpoint::erase(&*pager.host, block)
            .and_then(|()| self.write_all_but_head())
            .inspect_err(|_| {
                self.saved.checkpoint_block = None;
                self.tree.pager.space.release(block);
            })?;
        self.publish(&head)
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        let block = match (self.phase, self.saved.checkpoint_block) {
            (Phase::Stopped, _) => return Err(Error::Stopped),
            (Phase::Writing, Some(block)) => block,
            _ => return Ok(()),
        };
        let root = self.tree.flush()?;
        let (pager, saved) = (&mut self.tree.pager, &mut self.saved);
        if root == saved.root {
            return Ok(());
        }
        let checkpoint = Checkpoint {
            next_id: self.next_id,
            root,
            bases: [saved.commit, saved.under_way.unwrap_or(saved.commit)],
            blocks: pager.space.blocks(),
            zero: 0,
        };
        checkpoint.write(&*pager.host, &mut pager.cipher, block)?;
        (saved.root, saved.next_root) = (root, None);
        pager.space.keep();
        Ok(())
    }
}
