//! Works out what became of an event that matched a subscription to digests. No IO.

use super::case::Case;
use crate::report::{Finding, Outcome};
use crate::store::{Digest, OpenDigest};

impl Case<'_> {
    pub(super) fn in_digest(&self) -> Finding {
        let Some(digest) = &self.listed.digest else {
            return self.in_no_closed_digest();
        };
        let (id, position) = (&digest.id, self.event.position);
        if digest.withheld.contains(&position) {
            let detail = format!("The hook kept it out of digest {id}.");
            return self.found(Outcome::NotVisible, detail);
        }
        let is_past_the_list = digest.withheld.len() == Digest::MAX_WITHHELD
            && digest.withheld.last() < Some(&position);
        if is_past_the_list {
            let detail = format!(
                "Digest {id} was delivered, and the hook kept too many events out of it to record which."
            );
            return self.found(Outcome::Unknown, detail);
        }
        self.of_digest(digest)
    }

    /// Returns the closed digest whose range covers the event, unless the event is known to be left out of it.
    pub(super) fn holding_digest(&self) -> Option<&Digest> {
        let finding = self.finding();
        let may_be_in_it = finding.digest.is_some() || finding.outcome == Outcome::Unknown;
        self.listed.digest.as_ref().filter(|_| may_be_in_it)
    }

    /// Returns the finding for a closed digest as a whole.
    pub(super) fn of_digest(&self, digest: &Digest) -> Finding {
        let id = &digest.id;
        let mut finding = self.on_record().unwrap_or_else(|| {
            // A digest can close just as its subscription ends, and is then missing from the queue that the end saved.
            if self.listed.end.is_some() && self.is_untried() {
                return self.unsettled("Queued for its first attempt.".into(), None);
            }
            self.found(Outcome::Delivered, "The attempt itself is no longer kept.")
        });
        let lead = match finding.outcome {
            Outcome::Delivered => format!("It was delivered in digest {id}."),
            Outcome::NotVisible => format!("Its digest, {id}, had nothing to send."),
            _ => format!("It is in digest {id}."),
        };
        finding.detail = format!("{lead} {}", finding.detail);
        finding.digest = Some(id.clone());
        finding
    }

    /// Returns the digest that is still collecting, if the event is in that digest's range of the log.
    pub(super) fn open_digest(&self) -> Option<OpenDigest> {
        let open = self.queue()?.digests.as_ref()?.open?;
        (open.first <= self.event.position).then_some(open)
    }

    fn in_no_closed_digest(&self) -> Finding {
        if !self.is_untried() {
            let detail = "It matches now, and it is in no digest that is still kept.";
            return self.found(Outcome::Unknown, detail);
        }
        if let Some(end) = self.listed.end {
            let detail = format!(
                "It waited in a digest. Then the subscription {}.",
                self.ended(end)
            );
            return self.cut_short(end, detail);
        }
        if self.listed.stored.paused.is_some() {
            return self.unsettled("It waits for a digest.".into(), None);
        }
        let Some((open, queue)) = self.open_digest().zip(self.queue()) else {
            return self.found(
                Outcome::Waiting,
                "It waits in a digest that is about to open.",
            );
        };
        if queue.suspended_at.is_some() {
            let detail =
                "It waits in a digest until the client refreshes, since delivery is suspended.";
            return self.found(Outcome::Waiting, detail);
        }
        let rests_until = queue.digests.as_ref().and_then(|it| it.rests_until);
        let held_until = rests_until.max(queue.paused_until);
        let until = held_until.map_or(open.due, |it| it.max(open.due));
        let mut detail = format!("It waits in a digest until {}.", until.rfc3339());
        if let Some(since) = queue.health.failed_since {
            let since = since.rfc3339();
            detail +=
                &format!(" It may be later, since the callback has been failing since {since}.");
        }
        self.waiting_until(until, detail)
    }
}
