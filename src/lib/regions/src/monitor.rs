//! The rules: who may do what, and who has the lock. It trusts no request.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::layout::MAX_WRITE;
use crate::messages::{Answer, Grant, Refusal, Reply, Request, State};
use crate::pages::Pages;
use crate::platform::Area;
use crate::{Accessor, AccessorId, Error, Identity, Name, Permissions};

pub struct Monitor {
    area: Arc<dyn Area>,
    size: usize,
    own: Identity,
    pub shares: Vec<(Name, Permissions)>,
    accessors: BTreeMap<AccessorId, Accessor>,
    last_id: u64,
    state: State,
    holder: Option<AccessorId>,
    /// Those that wait for the lock. It is empty unless there is a holder.
    queue: VecDeque<AccessorId>,
    /// The grant that has yet to be sent.
    pub grant: Option<(AccessorId, Grant)>,
    /// Why the region can no longer be used.
    pub end: Option<Refusal>,
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(refusal)
}

impl Monitor {
    pub fn new(area: Arc<dyn Area>, size: usize, own: Identity) -> Self {
        Self {
            area,
            size,
            own,
            shares: Vec::new(),
            accessors: BTreeMap::new(),
            last_id: 0,
            state: State::default(),
            holder: None,
            queue: VecDeque::new(),
            grant: None,
            end: None,
        }
    }

    /// Admits an enclave with all that its names allow, or else the owner itself with everything.
    pub fn admit(&mut self, peer: Option<Identity>) -> Reply {
        self.end.map_or(Ok(()), Err)?;
        let allowed = |peer: &Identity| {
            let shares = self
                .shares
                .iter()
                .filter(|(name, _)| self.own.accepts(peer, name));
            shares
                .map(|&(_, maximum)| maximum)
                .reduce(Permissions::union)
        };
        let maximum = peer
            .as_ref()
            .map_or(Some(Permissions::all()), allowed)
            .ok_or(Refusal::NotShared)?;
        self.last_id += 1;
        let accessor = Accessor {
            id: AccessorId(self.last_id),
            identity: peer.unwrap_or(self.own),
            maximum,
        };
        self.accessors.insert(accessor.id, accessor);
        Ok(Answer::Mapped {
            accessor,
            size: self.size,
        })
    }

    /// A holder may have sealed only some of its pages, so the region goes with it.
    pub fn remove(&mut self, id: AccessorId) {
        self.accessors.remove(&id);
        self.queue.retain(|&it| it != id);
        if self.holder == Some(id) {
            self.end.get_or_insert(Refusal::HolderDied);
        }
    }

    fn allows(&self, id: AccessorId, wanted: Permissions) -> bool {
        self.accessors
            .get(&id)
            .is_some_and(|it| it.maximum.contains(wanted))
    }

    /// Fails unless an accessor may read or write now.
    fn check_access(&self, id: AccessorId, wanted: Permissions) -> Result<(), Refusal> {
        require(self.allows(id, wanted), Refusal::Denied)?;
        require(
            self.holder.is_none_or(|holder| holder == id),
            Refusal::Locked,
        )
    }

    fn give_lock(&mut self, to: AccessorId, from: Option<AccessorId>) {
        self.holder = Some(to);
        self.queue.retain(|&it| it != to);
        let state = self.allows(to, Permissions::READ).then_some(self.state);
        self.grant = Some((to, Grant { from, state }));
    }

    pub fn serve(&mut self, id: AccessorId, request: Request) -> Reply {
        self.end.map_or(Ok(()), Err)?;
        require(self.accessors.contains_key(&id), Refusal::Denied)?;
        match request {
            Request::Map => return Err(Refusal::Denied),
            Request::Unmap => self.remove(id),
            Request::List => {
                return Ok(Answer::Accessors(
                    self.accessors.values().copied().collect(),
                ));
            }
            Request::Snapshot => {
                return self
                    .check_access(id, Permissions::READ)
                    .map(|()| Answer::State(self.state));
            }
            Request::Write { offset, bytes } => {
                self.check_access(id, Permissions::WRITE)?;
                self.write(offset, &bytes)?;
                if self.allows(id, Permissions::READ) {
                    return Ok(Answer::State(self.state));
                }
            }
            Request::Lock { waits } => {
                require(self.allows(id, Permissions::LOCK), Refusal::Denied)?;
                match self.holder {
                    None => self.give_lock(id, None),
                    // Its grant is on the way.
                    Some(holder) if holder == id => {}
                    Some(_) if !waits => return Err(Refusal::Locked),
                    Some(_) if self.queue.contains(&id) => {}
                    Some(_) => self.queue.push_back(id),
                }
            }
            Request::Cancel => self.queue.retain(|&it| it != id),
            Request::Release { root, to } => {
                require(self.holder == Some(id), Refusal::NotHolder)?;
                if let Some(root) = root {
                    require(
                        self.allows(id, Permissions::READ | Permissions::WRITE),
                        Refusal::Denied,
                    )?;
                    self.state = State {
                        version: self.state.version + 1,
                        root,
                    };
                }
                require(
                    to.is_none_or(|to| to != id && self.allows(to, Permissions::LOCK)),
                    Refusal::NoAccessor,
                )?;
                match to.or_else(|| self.queue.pop_front()) {
                    Some(next) => self.give_lock(next, to.map(|_| id)),
                    None => self.holder = None,
                }
            }
        }
        Ok(Answer::Done)
    }

    /// It keeps no page, since other enclaves must not fill the owner's memory.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Refusal> {
        require(
            bytes.len() <= MAX_WRITE && offset <= self.size && bytes.len() <= self.size - offset,
            Refusal::Denied,
        )?;
        let write = || {
            let mut pages = Pages::new(self.area.clone(), self.size)?;
            pages.root = self.state.root;
            pages
                .change(offset..offset + bytes.len(), true)?
                .copy_from_slice(bytes);
            Ok(pages.commit())
        };
        match write() {
            Ok(Some(root)) => {
                self.state = State {
                    version: self.state.version + 1,
                    root,
                }
            }
            Ok(None) => {}
            Err(Error::Tampered) => return Err(Refusal::Tampered),
            Err(_) => return Err(Refusal::NoMemory),
        }
        Ok(())
    }
}
