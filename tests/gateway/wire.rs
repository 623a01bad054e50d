//! The gateway as a process, and both ends of a connection through it.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use gpuscale_lab::host::network::Network;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::readers::client::client;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(100);

pub const GET: &str = "GET /v1/chat HTTP/1.1\r\nHost: chat\r\n\r\n";
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
pub const STREAM: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";

pub fn get(path: &str) -> String {
    GET.replace("/v1/chat", path)
}

pub fn post(length: usize) -> String {
    format!("POST /v1/chat HTTP/1.1\r\nHost: chat\r\nContent-Length: {length}\r\n\r\n")
}

/// `headers` each end with their line.
pub fn post_with(headers: &str, body: &str) -> String {
    post(body.len()).replace("Host", &format!("{headers}Host")) + body
}

pub fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    /// Nothing listens on them until a test does.
    pub backends: Vec<SocketAddr>,
    admin: SocketAddr,
    _kept: (Network, TempDir),
}

impl Gateway {
    pub async fn start(backends: usize, flags: &str) -> Self {
        Self::of_models(&vec![""; backends], flags).await
    }

    /// With a backend for each, such as `chat=`. One with no name takes any.
    pub async fn of_models(models: &[&str], flags: &str) -> Self {
        let network = Network::claim().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let free = || SocketAddr::from((network.host(), network.free_port().unwrap()));
        let (address, admin) = (free(), free());
        let backends = Vec::from_iter(models.iter().map(|_| free()));
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
        command.args([
            "gateway",
            &format!("--listen={address}"),
            &format!("--admin-listen={admin}"),
        ]);
        command
            .args(models.iter().zip(&backends).map(|(model, it)| format!("--backend={model}{it}")))
            .args(flags.split_whitespace());
        let process =
            Process::spawn(command.env_clear(), &folder.path().join("gateway.log")).unwrap();
        let gateway = Self { process, address, backends, admin, _kept: (network, folder) };
        gateway.wait_for("held_bytes", 0).await;
        gateway
    }

    /// With one pod, which listens.
    pub async fn before_a_pod(flags: &str) -> (Self, Pod) {
        let gateway = Self::start(1, flags).await;
        let pod = gateway.pod(0).await;
        (gateway, pod)
    }

    /// With one slot, which is taken until the second wire answers.
    pub async fn full(flags: &str) -> (Self, Pod, [Wire; 2]) {
        let (gateway, pod) = Self::before_a_pod(&format!("--concurrency 1 {flags}")).await;
        let client = gateway.send(GET).await;
        let (served, _) = pod.next().await;
        (gateway, pod, [client, served])
    }

    /// The name of one pod's figure.
    pub fn of_backend(&self, name: &str, position: usize) -> String {
        format!("backend_{name}{{backend=\"{}\"}}", self.backends[position])
    }

    pub async fn pod(&self, position: usize) -> Pod {
        Pod(TcpListener::bind(self.backends[position]).await.unwrap())
    }

    /// On a new connection.
    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> Wire {
        let mut wire = Wire::new(TcpStream::connect(self.address).await.unwrap());
        wire.send(bytes).await;
        wire
    }

    /// `name` is without the prefix.
    pub async fn figure(&self, name: &str) -> anyhow::Result<usize> {
        let page =
            client()?.get(format!("http://{}/metrics", self.admin)).send().await?.text().await?;
        let start = format!("gpuscale_gateway_{name} ");
        Ok(page
            .lines()
            .find_map(|line| line.strip_prefix(&start))
            .context(page.clone())?
            .parse()?)
    }

    pub async fn wait_for(&self, name: &str, wanted: usize) {
        let has_it = async || {
            let figure = self.figure(name).await?;
            ensure!(figure == wanted, "it is {figure}");
            Ok(())
        };
        until(&format!("{name} to be {wanted}"), has_it).await.unwrap();
    }
}

pub struct Pod(pub TcpListener);

impl Pod {
    /// The next connection with a request on it, and that one's head.
    pub async fn next(&self) -> (Wire, String) {
        loop {
            let (socket, _) = timeout(PATIENCE, self.0.accept()).await.unwrap().unwrap();
            let mut wire = Wire::new(socket);
            // The gateway tries a pod that was down with a connection that says nothing.
            if wire.read_more().await {
                let head = wire.head().await;
                return (wire, head);
            }
        }
    }

    /// The same, but for the gateway's own reads of the page.
    pub async fn next_post(&self) -> (Wire, String) {
        loop {
            let (wire, head) = self.next().await;
            if head.starts_with("post ") {
                return (wire, head);
            }
        }
    }

    /// Answers the next request, and gives its path.
    pub async fn answer(&self) -> String {
        let (mut wire, head) = self.next().await;
        wire.send(OK).await;
        head.split(' ').nth(1).unwrap().to_owned()
    }
}

pub struct Wire {
    pub socket: TcpStream,
    unread: Vec<u8>,
}

impl Wire {
    fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self { socket, unread: Vec::new() }
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        timeout(PATIENCE, self.socket.write_all(bytes.as_ref())).await.unwrap().unwrap();
    }

    async fn read_more(&mut self) -> bool {
        self.unread.reserve(1 << 16);
        let read = timeout(PATIENCE, self.socket.read_buf(&mut self.unread)).await;
        read.expect("nothing came").is_ok_and(|length| length > 0)
    }

    /// All up to the end of this text.
    pub async fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|it| it == text.as_bytes()) {
                return String::from_utf8(self.unread.drain(..at + text.len()).collect()).unwrap();
            }
            assert!(
                self.read_more().await,
                "it ended before {text:?}: {:?}",
                String::from_utf8_lossy(&self.unread)
            );
        }
    }

    /// In lower case.
    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await.to_lowercase()
    }

    pub async fn take(&mut self, length: usize) -> String {
        String::from_utf8(self.take_bytes(length).await).unwrap()
    }

    /// Of the message with this head, without the framing of its chunks.
    pub async fn body(&mut self, head: &str) -> Vec<u8> {
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
            return self.take_bytes(length.parse().unwrap()).await;
        }
        let mut body = Vec::new();
        loop {
            let size = usize::from_str_radix(self.until("\r\n").await.trim(), 16).unwrap();
            body.extend(self.take_bytes(size).await);
            self.skip(2).await;
            if size == 0 {
                return body;
            }
        }
    }

    async fn take_bytes(&mut self, length: usize) -> Vec<u8> {
        while self.unread.len() < length {
            assert!(self.read_more().await, "it ended early");
        }
        self.unread.drain(..length).collect()
    }

    /// Reads so many bytes, and keeps none.
    pub async fn skip(&mut self, mut length: usize) {
        loop {
            length -= self.unread.drain(..length.min(self.unread.len())).len();
            if length == 0 {
                return;
            }
            assert!(self.read_more().await, "it ended {length} bytes early");
        }
    }

    /// All until the other side has closed.
    pub async fn rest(&mut self) -> String {
        while self.read_more().await {}
        String::from_utf8_lossy(&std::mem::take(&mut self.unread)).into_owned()
    }

    pub async fn expect_ok(&mut self) {
        assert!(self.head().await.starts_with("http/1.1 200"));
        self.until("ok").await;
    }

    /// Gives the answer's head.
    pub async fn expect_refusal(&mut self, status: u16, cause: &str) -> String {
        let head = self.head().await;
        assert!(head.starts_with(&format!("http/1.1 {status}")), "{head}");
        let body = self.until("}\n").await;
        assert!(body.contains(cause), "{body}");
        head
    }
}
