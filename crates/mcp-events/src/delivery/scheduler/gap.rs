//! Tracks whether a subscriber has been told of a gap, where events were removed or lost before they were delivered.

#[derive(Debug, Default)]
pub(super) struct Gap {
    /// Whether there has been a gap that no answer to a refresh has reported yet.
    pub(super) is_untold: bool,
    envelope: Envelope,
}

#[derive(Debug, Default, PartialEq)]
enum Envelope {
    #[default]
    None,
    Out,
    /// An announcement is under way, and another gap has occurred since it was requested.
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

    /// Records a gap, and returns true if an announcement should start now. If the callback's dialect has no envelopes,
    /// the announcement is only a warning in the server's log, and a further gap starts none until after a refresh.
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

    /// Records that an announcement has finished. Returns true if another is needed, for a gap that occurred meanwhile.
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
