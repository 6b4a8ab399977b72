//! Shares a scarce resource fairly between principals, and between their tenants or the hosts that they call.
//!
//! A [`FairQueue`] decides who is served next. A [`Reserve`] lets a newcomer get past a burst of calls that hang.
//! Neither does IO, and the scheduler uses both directly. A [`Limiter`] combines the two for async tasks that wait for
//! a permit. A [`CpuThrottle`] shares out CPU time.

mod limiter;
mod queue;
mod reserve;
mod throttle;

pub(crate) use limiter::{Limiter, Permit};
pub(crate) use queue::{FairQueue, Owner};
pub(crate) use reserve::{Reserve, ReservedPermit};
pub(crate) use throttle::CpuThrottle;
