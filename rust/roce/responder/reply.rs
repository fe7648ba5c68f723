// SPDX-License-Identifier: GPL-2.0

//! The one answer that a responder owes for all the packets since its last.

use crate::{
    Ack,
    Nak,
    Psn,
    RnrTimer,
    Syndrome, //
};

/// The answer that is owed.
///
/// It has no PSN until it is taken. Then an ACK names the last packet executed and a NAK the next
/// one, so either acknowledges all that a packet has asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    owed: Option<Syndrome>,
    /// While a NAK is owed: how far beyond the expected PSN the dropped packets reach.
    dropped: u32,
    /// A NAK for the expected PSN has been sent, so later packets get no answer.
    silent: bool,
}

impl Reply {
    /// Owes an ACK, unless a NAK is owed.
    #[inline]
    pub(super) fn acknowledge(&mut self) {
        self.owed.get_or_insert(Syndrome::Ack);
    }

    /// Notes that a response is owed, which acknowledges all before it.
    #[inline]
    pub(super) fn responded(&mut self) {
        self.owed.take_if(|owed| *owed == Syndrome::Ack);
    }

    /// Notes that `packets` were executed.
    #[inline]
    pub(super) fn executed(&mut self, packets: u32) {
        self.silent = false;
        if self.dropped != 0 {
            // The missing packets came before the NAK left. It stands for any that still are.
            self.dropped = self.dropped.saturating_sub(packets);
            self.owed = Some(match self.dropped {
                0 => Syndrome::Ack,
                _ => Syndrome::Nak(Nak::Sequence),
            });
        }
    }

    /// Notes that packets were dropped, which end `reach` beyond the expected PSN.
    pub(super) fn out_of_sequence(&mut self, reach: u32) {
        if self.dropped == 0 {
            if self.silent {
                return;
            }
            self.owed = Some(Syndrome::Nak(Nak::Sequence));
        }
        self.dropped = self.dropped.max(reach);
    }

    /// Notes that the expected packet found no receive.
    pub(super) fn not_ready(&mut self, wait: RnrTimer) {
        self.owed = Some(Syndrome::Rnr(wait));
        self.dropped = self.dropped.max(1);
    }

    /// Notes that the expected packet failed the responder. Nothing is noted after this.
    pub(super) fn fatal(&mut self, nak: Nak) {
        self.owed = Some(Syndrome::Nak(nak));
    }

    #[inline]
    pub(super) fn is_nak(&self) -> bool {
        self.owed.is_some_and(|owed| owed != Syndrome::Ack)
    }

    /// Takes the answer.
    #[inline]
    pub(super) fn take(&mut self, expected: Psn, msn: u32) -> Option<Ack> {
        let syndrome = self.owed.take()?;
        let psn = if syndrome == Syndrome::Ack {
            expected.minus(1)
        } else {
            self.silent = true;
            self.dropped = 0;
            expected
        };
        Some(Ack { psn, syndrome, msn })
    }
}
