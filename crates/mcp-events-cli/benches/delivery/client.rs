//! A thin HTTP/1.1 client, so that the load takes as little of the machine as it can.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub(crate) const TOKEN: &str = "benchmark-token-0123456789";

pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// What the next request signs in with.
    pub(crate) token: String,
}

impl Connection {
    pub(crate) async fn open(address: &str) -> Self {
        let (sender, driver) = http1::handshake(TokioIo::new(connect(address).await))
            .await
            .unwrap();
        tokio::spawn(driver);
        Self {
            sender,
            token: TOKEN.into(),
        }
    }

    pub(crate) async fn send(
        &mut self,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Response<Incoming> {
        let request = Request::post(path)
            .header("host", "localhost")
            .header("authorization", format!("Bearer {}", self.token));
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        self.sender.ready().await.unwrap();
        self.sender
            .send_request(request.body(Full::new(body)).unwrap())
            .await
            .unwrap()
    }

    pub(crate) async fn post(
        &mut self,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Bytes {
        let (head, body) = self.send(path, headers, body).await.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        assert!(head.status.is_success(), "{body:?}");
        body
    }

    pub(crate) async fn get(&mut self, path: &str) -> Value {
        let request = Request::get(path)
            .header("host", "localhost")
            .header("authorization", format!("Bearer {}", self.token));
        self.sender.ready().await.unwrap();
        let reply = self
            .sender
            .send_request(request.body(Full::default()).unwrap());
        let (head, body) = reply.await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        assert!(head.status.is_success(), "{body:?}");
        serde_json::from_slice(&body).unwrap()
    }

    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut answer: Value =
            serde_json::from_slice(&self.post("/mcp", &[], message(method, params)).await).unwrap();
        assert!(answer.get("result").is_some(), "{answer}");
        answer["result"].take()
    }
}

/// Writes a request that was made once, as load testers do. The bare sender has no publisher to share the cores with.
pub(crate) struct Publisher(BufReader<TcpStream>);

impl Publisher {
    pub(crate) async fn open(address: &str) -> Self {
        Self(BufReader::new(connect(address).await))
    }

    /// Publishes `body` this many times, each once the last has been answered 202.
    pub(crate) async fn repeat(&mut self, body: &[u8], times: usize) {
        let head = format!(
            "POST /v1/events HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n"
        );
        let request = [
            format!("{head}content-length: {}\r\n\r\n", body.len()).as_bytes(),
            body,
        ]
        .concat();
        let (mut head, mut answer) = (String::new(), Vec::new());
        for _ in 0..times {
            self.0.write_all(&request).await.unwrap();
            head.clear();
            while self.0.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            assert!(head.starts_with("HTTP/1.1 202"), "{head}");
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap();
            answer.resize(length.parse().unwrap(), 0);
            self.0.read_exact(&mut answer).await.unwrap();
        }
    }
}

async fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub(crate) fn message(method: &str, params: Value) -> Bytes {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
        .to_string()
        .into()
}

/// Shares the numbers below `count` among connections, each of which does one at a time.
pub(crate) async fn spread(
    address: &str,
    connections: usize,
    count: usize,
    each: impl AsyncFn(&mut Connection, usize),
) {
    let work = async |first| {
        let mut connection = Connection::open(address).await;
        for number in (first..count).step_by(connections) {
            each(&mut connection, number).await;
        }
    };
    futures_util::future::join_all((0..connections.min(count)).map(work)).await;
}
