//! An accessor's way to the monitor.

use std::sync::Arc;

use crate::bell::{Bell, Deadline, Occasion, Patience};
use crate::handshake::Hello;
use crate::layout::{self, MONITOR_BELL, OWNER_SEAT, OWNER_TARGET, SEATS, Slot};
use crate::mailbox::{self, Mailbox};
use crate::messages::{Answer, Grant, Refusal, Reply, Request};
use crate::platform::{Area, Platform};
use crate::types::Result;
use crate::{Error, Identity, Name, file};

pub trait Link: Send {
    fn call(&mut self, request: Request) -> Result<Answer>;
    /// Fails if the region is known to have ended.
    fn check(&mut self) -> Result<()>;
    /// `None` at the deadline.
    fn await_grant(&mut self, deadline: Deadline) -> Result<Option<Grant>>;
    /// Stops being an accessor, and waits for nothing.
    fn leave(&mut self);
}

/// Waits in a seat until `look` finds something, or the owner has died.
fn wait_for<T>(
    area: &dyn Area,
    seat: usize,
    patience: &Patience,
    deadline: Deadline,
    mut look: impl FnMut() -> Result<Option<T>, Refusal>,
) -> Result<Option<T>, Refusal> {
    let bell = Bell(area, layout::bell(seat));
    let mut look = || {
        look()
            .map(|it| {
                it.map(Some)
                    .or_else(|| deadline.remaining().is_zero().then_some(None))
            })
            .transpose()
    };
    let mut occasion = Occasion::Rung;
    loop {
        let found = match occasion {
            Occasion::Rung => bell.spin(patience, &mut look),
            Occasion::Silence if file::is_owned(area) => None,
            // It may have had a last word.
            Occasion::Silence => {
                return look()
                    .unwrap_or(Ok(None))
                    .and_then(|it| it.map(Some).ok_or(Refusal::OwnerDied));
            }
        };
        match found
            .ok_or(())
            .or_else(|()| bell.sleep(deadline, &mut look))
        {
            Ok(found) => return found,
            Err(next) => occasion = next,
        }
    }
}

/// The way from another enclave, through a seat.
pub struct SeatLink {
    area: Arc<dyn Area>,
    mailbox: Mailbox,
    /// For replies, and for grants.
    patience: [Patience; 2],
    /// Why the region can no longer be used from here.
    end: Option<Refusal>,
}

impl SeatLink {
    /// Takes a seat, and has both sides attest.
    pub fn connect(
        platform: &dyn Platform,
        area: Arc<dyn Area>,
        name: &[u8],
        owner: &Name,
    ) -> Result<Self> {
        if !file::is_owned(&*area) {
            return Err(Error::NotFound);
        }
        let seat = (OWNER_SEAT + 1..SEATS)
            .find(|&seat| area.take_seat(seat))
            .ok_or(Error::Full)?;
        let mut target = [0; _];
        area.read(OWNER_TARGET, &mut target);
        let (hello, message) = Hello::new(platform, &target, name)?;
        let count = mailbox::count(&*area, seat, Slot::Hello).wrapping_add(1);
        Bell(&*area, layout::bell(seat)).reset();
        mailbox::put(&*area, seat, Slot::Hello, count, &message);
        Bell(&*area, MONITOR_BELL).ring();
        wait_for(&*area, seat, &Patience::default(), Deadline::NEVER, || {
            Ok((mailbox::count(&*area, seat, Slot::Welcome) == count).then_some(()))
        })?;
        let agreement = hello.finish(platform, &mailbox::get(&*area, seat, Slot::Welcome), name)?;
        if !Identity::on(platform)?.accepts(&agreement.peer, owner) {
            return Err(Error::WrongOwner);
        }
        Ok(Self {
            mailbox: Mailbox::new(seat, &agreement.key),
            area,
            end: None,
            patience: Default::default(),
        })
    }

    /// The next message in a slot, unless the region ends first.
    fn receive<T: serde::de::DeserializeOwned>(
        &mut self,
        slot: Slot,
        deadline: Deadline,
    ) -> Result<Option<T>> {
        let (area, mailbox) = (&*self.area, &mut self.mailbox);
        let (seat, end) = (mailbox.seat, self.end);
        let look = || {
            // Read first: what was sent before the end is there by the time that the end is.
            let has_ended = end.is_some() || mailbox::count(area, seat, Slot::End) != 0;
            match mailbox.receive(area, slot).map_err(|_| Refusal::Tampered)? {
                None if has_ended => Err(end
                    .or_else(|| mailbox.receive(area, Slot::End).ok()?)
                    .unwrap_or(Refusal::Tampered)),
                message => Ok(message),
            }
        };
        let patience = &self.patience[usize::from(matches!(slot, Slot::Grant))];
        wait_for(area, seat, patience, deadline, look).map_err(|end| (*self.end.insert(end)).into())
    }
}

impl Link for SeatLink {
    fn call(&mut self, request: Request) -> Result<Answer> {
        self.check()?;
        self.mailbox.send(&*self.area, Slot::Request, &request);
        Bell(&*self.area, MONITOR_BELL).ring();
        let reply: Option<Reply> = self.receive(Slot::Reply, Deadline::NEVER)?;
        Ok(reply.ok_or(Error::TimedOut)??)
    }

    fn check(&mut self) -> Result<()> {
        if self.end.is_none() {
            self.end = self
                .mailbox
                .receive(&*self.area, Slot::End)
                .unwrap_or(Some(Refusal::Tampered));
        }
        self.end.map_or(Ok(()), |end| Err(end.into()))
    }

    fn await_grant(&mut self, deadline: Deadline) -> Result<Option<Grant>> {
        self.check()?;
        self.receive(Slot::Grant, deadline)
    }

    fn leave(&mut self) {
        if self.end.is_none() {
            self.mailbox
                .send(&*self.area, Slot::Request, &Request::Unmap);
            Bell(&*self.area, MONITOR_BELL).ring();
        }
    }
}
