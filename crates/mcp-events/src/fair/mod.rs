//! Sharing something scarce between principals, and between the hosts that they call.
//!
//! A [`FairQueue`] says whose turn it is. A [`Reserve`] lets a newcomer past a crowd that is stuck. Neither does
//! IO, and the scheduler uses them as they are. A [`Limiter`] joins the two for tasks that wait.
//! [`CpuThrottle`] share out the processor.

mod limiter;
mod queue;
mod reserve;
mod throttle;

pub(crate) use limiter::{Limiter, Permit};
pub(crate) use queue::{FairQueue, Owner};
pub(crate) use reserve::{Reserve, ReservedPermit};
pub(crate) use throttle::CpuThrottle;
