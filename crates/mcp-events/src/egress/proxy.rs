//! Reaching callbacks through an HTTP proxy, for a network that allows no direct outbound connections.
//!
//! The proxy is asked for a `CONNECT` tunnel to an IP address that has already been checked, not to a host name. So the
//! proxy's own DNS cannot change where a request goes, and TLS still ends at the callback.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

use crate::error::SettingsError;

/// The most bytes that are read of the head of the proxy's answer.
const MAX_ANSWER: u64 = 16 << 10;

/// An HTTP proxy for callbacks, read from `http://host:port` or `http://user:password@host:port`.
/// It is displayed without its credentials.
#[derive(Clone)]
pub struct Proxy {
    /// The proxy's `host:port`.
    address: String,
    /// The whole `Proxy-Authorization` header line with its CRLF, or an empty string if there are no credentials.
    authorization: String,
}

impl Proxy {
    /// Opens a tunnel to the first of `addresses` that the proxy accepts. The error is a sentence that names the proxy.
    pub(super) async fn tunnel(&self, addresses: &[SocketAddr]) -> Result<TcpStream, String> {
        let mut refusal = String::new();
        for address in addresses {
            let stream = TcpStream::connect(&self.address).await;
            let stream =
                stream.map_err(|error| format!("cannot reach the proxy {self}: {error}"))?;
            refusal = match self.ask(stream, address).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(answer)) => {
                    format!("the proxy {self} refused a tunnel to {address}: {answer}")
                }
                Err(error) => format!("the proxy {self} broke off: {error}"),
            };
        }
        Err(refusal)
    }

    /// Sends `CONNECT` on `stream`, and returns the stream once it is a tunnel. The inner error describes the proxy's
    /// refusal, usually by its status. The outer error is an IO failure.
    async fn ask(
        &self,
        mut stream: TcpStream,
        address: &SocketAddr,
    ) -> std::io::Result<Result<TcpStream, String>> {
        stream.set_nodelay(true)?;
        let authorization = &self.authorization;
        let request =
            format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{authorization}\r\n");
        stream.write_all(request.as_bytes()).await?;
        // The callback sends nothing until we do, so the buffer cannot swallow any bytes beyond the proxy's head.
        let mut lines = BufReader::new((&mut stream).take(MAX_ANSWER)).lines();
        let first = lines.next_line().await?.unwrap_or_default();
        match status_in(&first) {
            Some(status) if status.is_success() => {}
            Some(status) => return Ok(Err(status.to_string())),
            None => return Ok(Err("its answer is not HTTP".into())),
        }
        while let Some(line) = lines.next_line().await? {
            if line.is_empty() {
                return Ok(Ok(stream));
            }
        }
        Err(std::io::ErrorKind::UnexpectedEof.into())
    }
}

/// Returns the status in a line like `HTTP/1.1 200 OK`, or `None` for any other line.
fn status_in(line: &str) -> Option<StatusCode> {
    let mut words = line.split(' ');
    if !matches!(words.next()?, "HTTP/1.0" | "HTTP/1.1") {
        return None;
    }
    words.next()?.parse().ok()
}

impl FromStr for Proxy {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must be http://host:port or http://user:password@host:port";
        let malformed = || SettingsError::new("proxy", FORM);
        let url = Url::parse(text).map_err(|_| malformed())?;
        let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default()) else {
            return Err(malformed());
        };
        if url.scheme() != "http" || url.path() != "/" || url.query().is_some() {
            return Err(malformed());
        }
        let mut authorization = String::new();
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let pair = BASE64.encode(Vec::from_iter(percent_decode_str(&pair)));
            authorization = format!("Proxy-Authorization: Basic {pair}\r\n");
        }
        Ok(Self {
            address: format!("{host}:{port}"),
            authorization,
        })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxy({self})")
    }
}

/// Fuzzes `text` both as a proxy's status line and as a proxy's URL. No URL may inject a line into the request.
#[cfg(fuzzing)]
pub(crate) fn fuzz(text: &str) {
    status_in(text);
    if let Ok(proxy) = text.parse::<Proxy>() {
        assert!(!proxy.address.contains(['\r', '\n', ' ']));
        assert!(proxy.authorization.lines().count() <= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_sent_even_with_no_user() {
        let authorization = |text: &str| text.parse::<Proxy>().unwrap().authorization;
        let line = format!("Proxy-Authorization: Basic {}\r\n", BASE64.encode(":token"));
        assert_eq!(authorization("http://:token@proxy.example"), line);
        assert_eq!(authorization("http://proxy.example"), "");
    }

    #[test]
    fn a_malformed_proxy_is_an_error_that_names_the_setting() {
        let error = "socks5://proxy.example:1080".parse::<Proxy>().unwrap_err();
        assert_eq!(error.setting, "proxy");
    }

    #[test]
    fn only_an_http_status_line_has_a_status() {
        for line in ["HTTP/1.1 200 Connection established", "HTTP/1.0 200"] {
            assert_eq!(status_in(line), Some(StatusCode::OK), "{line}");
        }
        for line in ["junk 200", " 200", "HTTP/1.1", ""] {
            assert_eq!(status_in(line), None, "{line}");
        }
    }
}
