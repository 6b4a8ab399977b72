//! DNS lookups for callback hosts, whose names are chosen by untrusted subscribers.
//!
//! The system's lookup blocks a thread and cannot be cancelled, so names whose DNS servers never answer could take
//! every thread. To prevent that, concurrent lookups of one name are shared, and the number of lookups is capped. While
//! the cap is reached, a name gets its last known answer. The dialer checks every address, however it was found.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;

/// The most lookups at once. It is half of Tokio's blocking pool, which leaves the rest for the hook, the issuer and
/// the database.
const MAX_LOOKUPS: usize = 256;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

type Answer = Result<Vec<IpAddr>, String>;
type Lookup = dyn Fn(&str) -> Answer + Send + Sync;

pub(super) struct Resolver {
    lookup: Arc<Lookup>,
    names: Arc<Mutex<Names>>,
}

struct Names {
    under_way: HashMap<String, watch::Receiver<Option<Answer>>>,
    last: LruCache<String, Vec<IpAddr>>,
}

impl Resolver {
    pub(super) fn system() -> Self {
        Self::new(|name| {
            Ok((name, 0)
                .to_socket_addrs()
                .map_err(|error| error.to_string())?
                .map(|found| found.ip())
                .collect())
        })
    }

    pub(super) fn new(lookup: impl Fn(&str) -> Answer + Send + Sync + 'static) -> Self {
        let names = Names {
            under_way: HashMap::new(),
            last: LruCache::sparse(REMEMBERED),
        };
        Self {
            lookup: Arc::new(lookup),
            names: Arc::new(Mutex::new(names)),
        }
    }

    /// Resolves a name, joining a lookup that is already under way if there is one. It is safe to cancel: the lookup
    /// goes on, and a later caller can join it.
    pub(super) async fn resolve(&self, name: &str) -> Answer {
        let mut answer = {
            let mut names = self.names.lock();
            match names.under_way.get(name) {
                Some(answer) => answer.clone(),
                None if names.under_way.len() >= MAX_LOOKUPS => {
                    return names
                        .last
                        .get(name)
                        .cloned()
                        .ok_or_else(|| "too many lookups are unanswered".into());
                }
                None => names
                    .under_way
                    .entry(name.into())
                    .or_insert(self.begin(name.into()))
                    .clone(),
            }
        };
        let answer = answer
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|answer| answer.clone());
        answer.unwrap_or_else(|| Err("the lookup was abandoned".into()))
    }

    fn begin(&self, name: String) -> watch::Receiver<Option<Answer>> {
        let (tell, answer) = watch::channel(None);
        let (lookup, names) = (self.lookup.clone(), self.names.clone());
        tokio::task::spawn_blocking(move || {
            let found = lookup(&name);
            let mut names = names.lock();
            names.under_way.remove(&name);
            if let Ok(addresses) = &found {
                names.last.put(name, addresses.clone());
            }
            tell.send_replace(Some(found));
        });
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::FutureExt;
    use parking_lot::RwLock;

    use super::*;

    #[test]
    fn names_that_never_answer_do_not_stop_one_that_has() {
        static SILENCE: RwLock<()> = RwLock::new(());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let _silent = SILENCE.write();
        let resolver = Resolver::new(|name| {
            let _answered = name.starts_with("silent").then(|| SILENCE.read());
            Ok(vec![Ipv4Addr::LOCALHOST.into()])
        });
        runtime.block_on(async {
            (0..1000).for_each(|_| assert!(resolver.resolve("silent").now_or_never().is_none()));
            assert!(
                resolver.resolve("healthy").await.is_ok(),
                "one silent name takes one thread"
            );
            (0..1000).for_each(|number| {
                drop(resolver.resolve(&format!("silent{number}")).now_or_never())
            });
            assert_eq!(resolver.names.lock().under_way.len(), MAX_LOOKUPS);
            assert!(resolver.resolve("healthy").await.is_ok());
        });
    }
}
