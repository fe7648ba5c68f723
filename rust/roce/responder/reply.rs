// SPDX-License-Identifier: GPL-2.0

//! The one answer that a responder owes for all the packets since its last.

use crate::{
    Ack,
    Nak,
    Psn,
    RnrTimer,
    Syndrome, //
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owed {
    /// An ACK of the last packet executed, which belongs to a SEND or a WRITE.
    Ack,
    /// An ACK of this duplicate packet, and of nothing after it.
    AckOfDuplicate(Psn),
    /// A NAK or an RNR NAK of the expected packet.
    Nak(Syndrome),
}

const SEQUENCE_NAK: Owed = Owed::Nak(Syndrome::Nak(Nak::Sequence));

/// The answer that is owed. One stands for all the packets that have asked since the last.
///
/// An ACK never names a PSN of a READ, an atomic or a FLUSH. rxe's requester would take it for the
/// response, and complete the request without its data.
#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    owed: Option<Owed>,
    /// While a NAK is owed: how far beyond the expected PSN the dropped packets reach.
    dropped: u32,
    /// A NAK for the expected PSN has been sent, so later packets get no answer.
    silent: bool,
}

impl Reply {
    /// Owes an ACK, unless a NAK is owed.
    #[inline]
    pub(super) fn acknowledge(&mut self) {
        if !self.is_nak() {
            self.owed = Some(Owed::Ack);
        }
    }

    /// Owes an ACK of the duplicate packet `psn`, unless what is owed acknowledges that too.
    pub(super) fn acknowledge_duplicate(&mut self, psn: Psn) {
        self.acknowledged_before(psn);
        self.owed.get_or_insert(Owed::AckOfDuplicate(psn));
    }

    /// Returns the PSN of the duplicate packet, if what is owed is an ACK of one.
    pub(super) fn duplicate(&self) -> Option<Psn> {
        match self.owed {
            Some(Owed::AckOfDuplicate(psn)) => Some(psn),
            _ => None,
        }
    }

    /// Drops the ACK of a duplicate before `psn`, because an answer at `psn` takes its place.
    ///
    /// Sent after a response, that ACK would be stale, and rxe mistakes one for the end of a READ.
    #[inline]
    pub(super) fn acknowledged_before(&mut self, psn: Psn) {
        (self.owed)
            .take_if(|owed| matches!(owed, Owed::AckOfDuplicate(it) if psn.since(*it) < Psn::HALF));
    }

    /// Notes that a response is owed, which acknowledges all before it.
    #[inline]
    pub(super) fn responded(&mut self) {
        if !self.is_nak() {
            self.owed = None;
        }
    }

    /// Notes that `packets` were executed.
    #[inline]
    pub(super) fn executed(&mut self, packets: u32) {
        self.silent = false;
        if self.dropped != 0 {
            // The missing packets came before the NAK left. It stands for any that still are.
            self.dropped = self.dropped.saturating_sub(packets);
            self.owed = Some(match self.dropped {
                0 => Owed::Ack,
                _ => SEQUENCE_NAK,
            });
        }
    }

    /// Notes that packets were dropped, which end `reach` beyond the expected PSN.
    pub(super) fn out_of_sequence(&mut self, reach: u32) {
        if self.dropped == 0 {
            if self.silent {
                return;
            }
            self.owed = Some(SEQUENCE_NAK);
        }
        self.dropped = self.dropped.max(reach);
    }

    /// Notes that the expected packet found no receive.
    pub(super) fn not_ready(&mut self, wait: RnrTimer) {
        self.owed = Some(Owed::Nak(Syndrome::Rnr(wait)));
        self.dropped = self.dropped.max(1);
    }

    /// Notes that the expected packet failed the responder. Nothing is noted after this.
    pub(super) fn fatal(&mut self, nak: Nak) {
        self.owed = Some(Owed::Nak(Syndrome::Nak(nak)));
    }

    #[inline]
    pub(super) fn is_nak(&self) -> bool {
        matches!(self.owed, Some(Owed::Nak(_)))
    }

    /// Takes the answer.
    #[inline]
    pub(super) fn take(&mut self, expected: Psn, msn: u32) -> Option<Ack> {
        let (psn, syndrome) = match self.owed.take()? {
            Owed::Ack => (expected.minus(1), Syndrome::Ack),
            Owed::AckOfDuplicate(psn) => (psn, Syndrome::Ack),
            Owed::Nak(syndrome) => {
                self.silent = true;
                self.dropped = 0;
                (expected, syndrome)
            }
        };
        Some(Ack { psn, syndrome, msn })
    }
}
