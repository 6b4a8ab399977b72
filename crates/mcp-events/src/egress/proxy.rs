//! An HTTP proxy, for a network that nothing leaves directly.
//!
//! It is asked for a tunnel to an address that has been checked, and never told the name. So it has no say in
//! where a request goes, and TLS still ends at the callback.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

/// Of the head of its answer, in bytes.
const MAX_ANSWER: u64 = 16 << 10;

/// An HTTP proxy for callbacks, read from `http://host:port` or `http://user:password@host:port`.
/// It is displayed without its credentials.
#[derive(Clone)]
pub struct Proxy {
    /// Its host and port.
    address: String,
    /// A whole line of a request's head, or nothing.
    authorization: String,
}

impl Proxy {
    /// Tries each address in turn. The error is a sentence that names the proxy.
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

    /// The inner error is the status that it answered.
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
        // We speak first in the tunnel, so the buffer takes nothing from beyond this head.
        let mut lines = BufReader::new((&mut stream).take(MAX_ANSWER)).lines();
        let first = lines.next_line().await?.unwrap_or_default();
        let status = first.split(' ').nth(1).and_then(|it| it.parse().ok());
        match status {
            Some(status) if http::StatusCode::is_success(&status) => {}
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

impl FromStr for Proxy {
    type Err = &'static str;

    /// The error is the rest of a sentence about the setting.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must be http://host:port or http://user:password@host:port";
        let url = Url::parse(text).map_err(|_| FORM)?;
        let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default()) else {
            return Err(FORM);
        };
        if url.scheme() != "http" || url.path() != "/" || url.query().is_some() {
            return Err(FORM);
        }
        let mut authorization = String::new();
        if !url.username().is_empty() {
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
