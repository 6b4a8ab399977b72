//! Which URLs stay on this machine.

use url::{Host, Url};

/// Whether a URL leads to this machine. It goes by how the host is written, and resolves no name.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
