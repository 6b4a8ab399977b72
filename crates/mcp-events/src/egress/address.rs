//! The SSRF guard: decides which IP addresses a subscriber's callback URL may make this server dial. No IO.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// The blocked networks: multicast, and those that IANA's special-purpose registries do not mark as globally reachable.
/// `192.0.0.0/24` and `2001::/23` are blocked whole, since the few anycast services inside them host no callback.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4 \
     2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split_whitespace()
        .map(|network| network.parse().expect("the list is well formed"))
        .collect()
});

pub(super) fn may_dial(address: IpAddr, allowed: &[IpNet]) -> bool {
    is_global(address)
        || allowed
            .iter()
            .any(|network| network.contains(&address.to_canonical()))
}

/// Whether an address is in 198.18.0.0/15. That range is reserved for benchmarks, and proxies in "fake-IP" mode give an
/// address from it for every name.
pub(super) fn is_fake_ip(address: IpAddr) -> bool {
    matches!(address.to_canonical(), IpAddr::V4(address) if matches!(address.octets(), [198, 18 | 19, ..]))
}

fn is_global(address: IpAddr) -> bool {
    if SPECIAL.iter().any(|network| network.contains(&address)) {
        return false;
    }
    let IpAddr::V6(address) = address else {
        return true;
    };
    match address.segments() {
        // An IPv6-only host reaches every IPv4 callback through NAT64, so judge the IPv4 address inside.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_global(carried(address)),
        // ISATAP carries an IPv4 address under any prefix.
        [.., 0 | 0x200, 0x5efe, _, _] if !is_global(carried(address)) => false,
        // Only 2000::/3 is global unicast. That also rules out the remaining forms that embed an IPv4 address.
        [first, ..] => first & 0xe000 == 0x2000,
    }
}

fn carried(address: Ipv6Addr) -> IpAddr {
    Ipv4Addr::from_bits(address.to_bits() as u32).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(expected: bool, allowed: &[IpNet], addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(
                may_dial(address.parse().unwrap(), allowed),
                expected,
                "{address}"
            );
        }
    }

    #[test]
    fn special_purpose_addresses_are_blocked() {
        assert_all(
            false,
            &[],
            "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 169.254.169.254 172.31.255.255 192.0.0.192",
        );
        assert_all(
            false,
            &[],
            "192.168.0.1 198.19.0.1 203.0.113.9 224.0.0.1 255.255.255.255",
        );
        assert_all(
            false,
            &[],
            ":: ::1 fe80::1 fec0::1 fd00:ec2::254 ff02::1 100::1 2001:db8::1 3fff::1 5f00::1",
        );
    }

    #[test]
    fn a_private_address_inside_ipv6_is_blocked() {
        assert_all(
            false,
            &[],
            "::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::7f00:1 ::ffff:0:7f00:1 ::5efe:7f00:1",
        );
        assert_all(
            false,
            &[],
            "64:ff9b:1::808:808 2001:0:4136:e378:8000:63bf:3fff:fdd2 2606:4700::200:5efe:a00:1",
        );
    }

    #[test]
    fn public_addresses_are_allowed_even_through_nat64() {
        assert_all(
            true,
            &[],
            "8.8.8.8 100.128.0.1 172.32.0.1 223.255.255.255 2606:4700::1111 64:ff9b::808:808",
        );
    }

    #[test]
    fn an_allowed_network_opens_only_itself() {
        let allowed = ["10.1.0.0/16".parse().unwrap()];
        assert_all(true, &allowed, "10.1.2.3 ::ffff:10.1.2.3");
        assert_all(false, &allowed, "10.2.0.1 127.0.0.1");
    }
}
