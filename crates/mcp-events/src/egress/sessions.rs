//! A store of TLS sessions, so that a new connection can resume a session and skip the certificate check.
//!
//! A TLS 1.3 ticket can be used for only one connection. rustls's own store keeps eight tickets for each host. That is
//! too few here: many users' callbacks share one host, and a burst opens far more than eight connections at once.

use std::collections::VecDeque;

use parking_lot::Mutex;
use rustls::NamedGroup;
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::pki_types::ServerName;

/// The most tickets to keep over all hosts. It is the same total as rustls's default.
const MAX_TICKETS: usize = 256;
/// The most tickets to keep for one host. It is more than the connections that the slots let a burst open at once, and
/// few enough that one host cannot push out the tickets of all other hosts.
const MAX_TICKETS_OF_A_HOST: usize = MAX_TICKETS / 2;

#[derive(Debug)]
pub(super) struct Sessions {
    /// The TLS 1.3 tickets with their hosts, oldest first.
    tickets: Mutex<VecDeque<(ServerName<'static>, Tls13ClientSessionValue)>>,
    /// What can be used again and again: TLS 1.2 sessions, and each host's choice of key exchange.
    reusable: ClientSessionMemoryCache,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self {
            tickets: Mutex::default(),
            reusable: ClientSessionMemoryCache::new(MAX_TICKETS),
        }
    }
}

impl ClientSessionStore for Sessions {
    fn insert_tls13_ticket(&self, host: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        let mut tickets = self.tickets.lock();
        let held = tickets.iter().filter(|(of, _)| *of == host).count();
        if held >= MAX_TICKETS_OF_A_HOST
            && let Some(oldest) = tickets.iter().position(|(of, _)| *of == host)
        {
            tickets.remove(oldest);
        } else if tickets.len() >= MAX_TICKETS {
            tickets.pop_front();
        }
        tickets.push_back((host, ticket));
    }

    fn take_tls13_ticket(&self, host: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let mut tickets = self.tickets.lock();
        let newest = tickets.iter().rposition(|(of, _)| of == host)?;
        tickets.remove(newest).map(|(_, ticket)| ticket)
    }

    fn set_kx_hint(&self, host: ServerName<'static>, group: NamedGroup) {
        self.reusable.set_kx_hint(host, group);
    }

    fn kx_hint(&self, host: &ServerName<'_>) -> Option<NamedGroup> {
        self.reusable.kx_hint(host)
    }

    fn set_tls12_session(&self, host: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.reusable.set_tls12_session(host, session);
    }

    fn tls12_session(&self, host: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.reusable.tls12_session(host)
    }

    fn remove_tls12_session(&self, host: &ServerName<'static>) {
        self.reusable.remove_tls12_session(host);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::pki_types::PrivatePkcs8KeyDer;
    use rustls::{
        ClientConfig, ClientConnection, ConnectionCommon, HandshakeKind, RootCertStore,
        ServerConfig, ServerConnection,
    };

    use super::*;

    const HOSTS: [&str; 3] = ["a.example", "b.example", "c.example"];

    /// Both ends of real TLS, joined in memory.
    struct Ends {
        client: Arc<ClientConfig>,
        server: ServerConfig,
        sessions: Arc<Sessions>,
    }

    impl Ends {
        fn new() -> Self {
            let identity = rcgen::generate_simple_self_signed(HOSTS.map(String::from)).unwrap();
            let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let mut server = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.der().clone()], key.into())
                .unwrap();
            server.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().unwrap();

            let mut roots = RootCertStore::empty();
            roots.add(identity.cert.der().clone()).unwrap();
            let mut client = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth();
            let sessions = Arc::new(Sessions::new());
            client.resumption = rustls::client::Resumption::store(sessions.clone());
            Self {
                client: client.into(),
                server,
                sessions,
            }
        }

        /// Connects to `host`, which then sends this many tickets. Returns whether the session was resumed.
        fn connect(&mut self, host: &'static str, tickets: usize) -> bool {
            self.server.send_tls13_tickets = tickets;
            let mut server = ServerConnection::new(self.server.clone().into()).unwrap();
            let name = host.try_into().unwrap();
            let mut client = ClientConnection::new(self.client.clone(), name).unwrap();
            while client.wants_write() || server.wants_write() {
                pass(&mut client, &mut server);
                pass(&mut server, &mut client);
            }
            client.handshake_kind().unwrap() == HandshakeKind::Resumed
        }
    }

    fn pass<A, B>(from: &mut ConnectionCommon<A>, to: &mut ConnectionCommon<B>) {
        let mut bytes = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut bytes).unwrap();
        }
        let mut unread = bytes.as_slice();
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            to.process_new_packets().unwrap();
        }
    }

    #[test]
    fn a_crowd_resumes_before_any_of_it_gets_a_new_ticket() {
        let mut ends = Ends::new();
        assert!(!ends.connect("a.example", 16));
        (0..6).for_each(|_| assert!(ends.connect("a.example", 15)));
        assert!(!ends.connect("b.example", 0), "a ticket is for its host");
        (0..100).for_each(|_| assert!(ends.connect("a.example", 0)));
        assert!(!ends.connect("a.example", 0), "a ticket serves once");
    }

    #[test]
    fn a_host_that_sends_many_tickets_leaves_room_for_anothers() {
        let mut ends = Ends::new();
        ends.connect("a.example", 1);
        for _ in 0..20 {
            ends.connect("b.example", 16);
        }
        assert!(ends.connect("a.example", 1));
        for _ in 0..20 {
            ends.connect("c.example", 16);
        }
        assert_eq!(ends.sessions.tickets.lock().len(), MAX_TICKETS);
    }
}
