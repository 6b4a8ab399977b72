//! Telling a subscriber that retention overtook its lane.

#[derive(Debug, Default)]
pub(super) struct Gap {
    /// There has been a gap, and no refresh has said so yet.
    pub(super) is_untold: bool,
    envelope: Envelope,
}

#[derive(Debug, Default, PartialEq)]
enum Envelope {
    #[default]
    None,
    Out,
    /// There has been another gap since it was asked for.
    OutAndOutdated,
}

impl Gap {
    pub(super) fn restored(is_untold: bool, is_unsent: bool) -> Self {
        Self {
            is_untold,
            envelope: if is_unsent {
                Envelope::Out
            } else {
                Envelope::None
            },
        }
    }

    /// Notes a gap. True if it is to be announced now. With no envelopes that is only a line in the log, once.
    pub(super) fn note(&mut self, knows_envelopes: bool) -> bool {
        let is_first = !std::mem::replace(&mut self.is_untold, true);
        if self.is_being_announced() {
            self.envelope = Envelope::OutAndOutdated;
            return false;
        }
        if is_first || knows_envelopes {
            self.envelope = Envelope::Out;
        }
        self.is_being_announced()
    }

    /// An announcement is over. True if another is needed.
    pub(super) fn announced(&mut self) -> bool {
        self.envelope = if self.envelope == Envelope::OutAndOutdated {
            Envelope::Out
        } else {
            Envelope::None
        };
        self.is_being_announced()
    }

    pub(super) fn is_being_announced(&self) -> bool {
        self.envelope != Envelope::None
    }
}
