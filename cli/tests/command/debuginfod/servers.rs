//! Servers on loopback: our own, which can misbehave, and those of other programs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use support::fixture::Scratch;

use super::client;
use crate::target::wait_until;

/// A server on loopback, until the tests end.
pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` is given the head of each request.
    pub fn new(answer: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self { url, requests: Arc::default() };
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                requests.lock().unwrap().push(head.clone());
                _ = answer(&head, &mut stream);
            }
        });
        mock
    }

    pub fn sending(body: Vec<u8>) -> Self {
        Self::new(move |_, stream| send(stream, "200 OK", &body))
    }

    pub fn saying(status: impl Into<String>) -> Self {
        let status = status.into();
        Self::new(move |_, stream| send(stream, &status, b""))
    }

    /// Sends `start`, and then `piece` again and again.
    pub fn endless(start: Vec<u8>, piece: Vec<u8>, pause: Duration) -> Self {
        Self::new(move |_, stream| {
            stream.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n", &start[..]].concat())?;
            loop {
                stream.write_all(&piece)?;
                std::thread::sleep(pause);
            }
        })
    }

    pub fn silent() -> Self {
        Self::new(|_, stream| stream.read(&mut [0]).map(drop))
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

pub fn send(stream: &mut TcpStream, status: &str, body: &[u8]) -> io::Result<()> {
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len())?;
    stream.write_all(body)
}

/// Another program's server. It is killed when this is dropped.
pub struct Daemon {
    child: Child,
    pub url: String,
}

impl Daemon {
    /// elfutils' server, once it has read all of `store`.
    pub fn debuginfod(directory: &Scratch) -> Self {
        let log = directory.0.join("server.log");
        // It cannot choose a port itself, and another test may take this one first.
        for _ in 0..10 {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let mut command = Command::new("debuginfod");
            client(&mut command, &directory.0, "").env_remove("DEBUGINFOD_URLS");
            command.args(["-F", "-d", ":memory:", "-p", &address.port().to_string(), "store"]);
            command.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap());
            let child = command.spawn().expect("tests/run installs debuginfod");
            let mut daemon = Self { child, url: format!("http://{address}") };
            let has_started = || std::fs::read_to_string(&log).unwrap().contains("started http");
            wait_until("it starts", || has_started() || daemon.child.try_wait().unwrap().is_some());
            if !has_started() {
                continue;
            }
            wait_until("it has read its files", || {
                let (mut stream, mut metrics) =
                    (TcpStream::connect(address).unwrap(), String::new());
                stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
                stream.read_to_string(&mut metrics).unwrap();
                let files = directory.0.join("store").read_dir().unwrap().count();
                metrics.contains(&format!("scanned_files_total{{source=\"file\"}} {files}\n"))
                    && metrics.contains("thread_busy{role=\"scan\"} 0\n")
            });
            return daemon;
        }
        panic!("{}", std::fs::read_to_string(log).unwrap());
    }

    /// OpenSSL's server of the files in `directory`, with the certificate `ours.pem`.
    pub fn https(directory: &Scratch) -> Self {
        let mut command = Command::new("openssl");
        command.args("s_server -WWW -accept 127.0.0.1:0 -key ours.key -cert ours.pem".split(' '));
        command.current_dir(&directory.0).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = Self { child: command.spawn().unwrap(), url: String::new() };
        let mut lines = BufReader::new(server.child.stdout.as_mut().unwrap()).lines();
        let line = lines.find(|line| line.as_ref().unwrap().starts_with("ACCEPT ")).unwrap();
        server.url = line.unwrap().replace("ACCEPT ", "https://");
        server
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
