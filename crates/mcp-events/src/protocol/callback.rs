//! The URL that a subscriber asks to be called at.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};
use lru::LruCache;
use parking_lot::Mutex;
use url::Host;

const MAX_LENGTH: usize = 2048;
/// How many recently parsed origins are cached, so that callbacks on one host share an allocation. Most callbacks are
/// on a few hosts. A cache miss only costs another copy of the origin.
const SHARED_ORIGINS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// An absolute HTTP or HTTPS URL with no credentials or fragment.
///
/// The type has no `Display`, because the URL's path can be a secret. Logs show only the origin.
#[derive(Clone, Debug)]
pub(crate) struct CallbackUrl {
    pub(crate) origin: Arc<Origin>,
    /// The path and query exactly as given. `url::Url` would resolve `..` and encode them anew.
    pub(crate) target: PathAndQuery,
}

impl CallbackUrl {
    /// Returns the origin of a stored URL, which is the part that is safe to show. It is empty if the URL does not
    /// parse.
    pub(crate) fn origin_of(url: &str) -> String {
        let url = url.parse::<Self>();
        url.map(|url| url.origin.to_string()).unwrap_or_default()
    }

    pub(crate) fn expose(&self) -> String {
        format!("{}{}", self.origin, self.target)
    }
}

impl FromStr for CallbackUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("is longer than {MAX_LENGTH} bytes"));
        }
        if text.contains('#') {
            return Err("must not have a fragment".into());
        }
        let malformed = || "is not an absolute https:// URL in ASCII".to_owned();
        let uri: Uri = text
            .parse()
            .ok()
            .filter(|_| text.is_ascii())
            .ok_or_else(malformed)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(malformed());
        };
        if authority.as_str().contains('@') {
            return Err("must not have credentials".into());
        }
        let query = uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        Ok(Self {
            origin: Origin::shared(format!("{scheme}://{authority}")).ok_or_else(malformed)?,
            target: format!("{}{query}", uri.path())
                .parse()
                .map_err(|_| malformed())?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(crate) https: bool,
    pub(crate) host: Host,
    pub(crate) port: u16,
    /// The value of the `Host` header.
    pub(crate) authority: HeaderValue,
}

impl Origin {
    /// Parses an origin. If the same text was parsed recently, returns the cached `Arc`, which other callbacks share.
    fn shared(text: String) -> Option<Arc<Self>> {
        static RECENT: LazyLock<Mutex<LruCache<String, Arc<Origin>>>> =
            LazyLock::new(|| Mutex::new(LruCache::new(SHARED_ORIGINS)));
        if let Some(origin) = RECENT.lock().get(&text) {
            return Some(origin.clone());
        }
        let origin = Arc::new(Self::read(&text)?);
        RECENT.lock().put(text, origin.clone());
        Some(origin)
    }

    fn read(text: &str) -> Option<Self> {
        // `Url` turns hosts such as `0x7f.1` into the IP addresses that a resolver would make of them.
        let url = url::Url::parse(text).ok()?;
        Some(Self {
            https: url.scheme() == "https",
            host: url.host()?.to_owned(),
            port: url.port_or_known_default()?,
            authority: url.authority().parse().ok()?,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}",
            if self.https { "https" } else { "http" },
            self.authority.to_str().unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exposed(text: &str) -> String {
        text.parse::<CallbackUrl>().unwrap().expose()
    }

    #[test]
    fn the_path_and_query_are_kept_exactly() {
        for text in [
            "https://a.example/x/../%7ey/?b=%2F&a='1'",
            "https://a.example:8443//x?",
        ] {
            assert_eq!(exposed(text), text);
        }
        assert_eq!(
            exposed("https://A.example:443?x=1"),
            "https://a.example/?x=1"
        );
    }

    #[test]
    fn a_disguised_address_is_read_as_the_address() {
        for text in [
            "https://0x7f.1/",
            "https://2130706433/",
            "https://0177.0.0.1/",
        ] {
            assert_eq!(exposed(text), "https://127.0.0.1/");
        }
    }

    #[test]
    fn malformed_urls_are_refused() {
        let long = format!("https://a.example/{}", "x".repeat(MAX_LENGTH));
        let texts = [
            "",
            "/x",
            "ftp://a.example/",
            "https://u:p@a.example/",
            "https://a.example/#",
            "https://a:99999/",
        ];
        for text in
            texts
                .into_iter()
                .chain([&long, "https://a.example/a b", "https://a.example/\r\nx: y"])
        {
            assert!(text.parse::<CallbackUrl>().is_err(), "{text}");
        }
    }
}
