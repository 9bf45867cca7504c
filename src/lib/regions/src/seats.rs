//! The owner's end of every accessor's mailbox. It never waits for one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::bell::{Bell, PERIOD};
use crate::handshake::{self, Agreement};
use crate::layout::{self, OWNER_SEAT, SEATS, Slot};
use crate::mailbox::{self, Mailbox};
use crate::messages::{Answer, Grant, Refusal, Request};
use crate::monitor::Monitor;
use crate::platform::{Area, Platform};
use crate::{AccessorId, Identity};

/// An enclave in a seat.
struct Guest {
    mailbox: Mailbox,
    identity: Identity,
    /// Set once it has mapped the region.
    id: Option<AccessorId>,
}

impl Guest {
    fn tell(&mut self, area: &dyn Area, slot: Slot, message: &impl serde::Serialize) {
        self.mailbox.send(area, slot, message);
        Bell(area, layout::bell(self.mailbox.seat)).ring();
    }
}

pub struct Seats {
    platform: Arc<dyn Platform>,
    area: Arc<dyn Area>,
    name: Vec<u8>,
    pub monitor: Monitor,
    /// The count of each seat's last hello.
    hellos: [u64; SEATS],
    guests: BTreeMap<usize, Guest>,
    /// The grant for the owner's own accessor, until that takes it.
    pub own_grant: Option<Grant>,
    roll_call: Instant,
}

impl Seats {
    pub fn new(
        platform: Arc<dyn Platform>,
        area: Arc<dyn Area>,
        name: Vec<u8>,
        monitor: Monitor,
    ) -> Self {
        Self {
            platform,
            area,
            name,
            monitor,
            hellos: [0; _],
            guests: BTreeMap::new(),
            own_grant: None,
            roll_call: Instant::now(),
        }
    }

    /// Deals with all that has come, and says whether that was anything.
    pub fn poll(&mut self) -> bool {
        let mut has_served = false;
        for seat in OWNER_SEAT + 1..SEATS {
            let hello = mailbox::count(&*self.area, seat, Slot::Hello);
            if std::mem::replace(&mut self.hellos[seat], hello) != hello {
                self.greet(seat, hello);
                has_served = true;
            }
            has_served |= self.serve(seat);
        }
        if self.roll_call.elapsed() >= PERIOD {
            self.call_the_roll();
        }
        self.send_news();
        has_served
    }

    fn greet(&mut self, seat: usize, count: u64) {
        self.dismiss(seat);
        let area = &*self.area;
        for slot in [Slot::Request, Slot::Reply, Slot::Grant, Slot::End] {
            mailbox::put(area, seat, slot, 0, &[]);
        }
        let hello = mailbox::get(area, seat, Slot::Hello);
        // A hello that is not genuine gets an empty welcome, so that its sender does not wait.
        let welcome = handshake::welcome(&*self.platform, &hello, &self.name).map(
            |(Agreement { peer, key }, welcome)| {
                self.guests.insert(
                    seat,
                    Guest {
                        mailbox: Mailbox::new(seat, &key),
                        identity: peer,
                        id: None,
                    },
                );
                welcome
            },
        );
        mailbox::put(
            area,
            seat,
            Slot::Welcome,
            count,
            &welcome.unwrap_or_default(),
        );
        Bell(area, layout::bell(seat)).ring();
    }

    fn serve(&mut self, seat: usize) -> bool {
        let Some(guest) = self.guests.get_mut(&seat) else {
            return false;
        };
        let reply = match (guest.mailbox.receive(&*self.area, Slot::Request), guest.id) {
            (Ok(None), _) => return false,
            (Ok(Some(Request::Map)), None) => self.monitor.admit(Some(guest.identity)),
            (Ok(Some(request)), Some(id)) => self.monitor.serve(id, request),
            _ => {
                self.dismiss(seat);
                return true;
            }
        };
        if let Ok(Answer::Mapped { accessor, .. }) = &reply {
            guest.id = Some(accessor.id);
        }
        // The next holder goes first, and a grant is there before the reply that promises it.
        self.send_grant();
        if let Some(guest) = self.guests.get_mut(&seat) {
            guest.tell(&*self.area, Slot::Reply, &reply);
        }
        true
    }

    /// If its enclave is still there, someone has meddled with its seat.
    fn dismiss(&mut self, seat: usize) {
        if let Some(mut guest) = self.guests.remove(&seat) {
            guest.id.into_iter().for_each(|id| self.monitor.remove(id));
            guest.tell(&*self.area, Slot::End, &Refusal::Tampered);
        }
    }

    fn call_the_roll(&mut self) {
        self.roll_call = Instant::now();
        let expected: u32 = self.guests.keys().map(|seat| 1 << seat).sum();
        let absent = if expected == 0 {
            0
        } else {
            expected & !self.area.taken(expected)
        };
        for seat in (0..SEATS).filter(|seat| absent >> seat & 1 != 0) {
            // It may have given up the lock just before it went.
            self.serve(seat);
            self.dismiss(seat);
        }
    }

    fn send_grant(&mut self) {
        if let Some((to, grant)) = self.monitor.grant.take() {
            match self.guests.values_mut().find(|it| it.id == Some(to)) {
                Some(guest) => guest.tell(&*self.area, Slot::Grant, &grant),
                None => self.own_grant = Some(grant),
            }
        }
    }

    /// Sends what the monitor's last decision means to others.
    pub fn send_news(&mut self) {
        self.send_grant();
        if let Some(end) = self.monitor.end {
            for mut guest in self
                .guests
                .extract_if(.., |_, it| it.id.is_some())
                .map(|(_, it)| it)
            {
                guest.tell(&*self.area, Slot::End, &end);
            }
        }
    }
}
