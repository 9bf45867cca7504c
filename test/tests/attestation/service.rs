//! An instance with a key server of its own.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bellows_test::{Instance, Outcome, Run, Running};
use serde_json::{Value, json};

use crate::{production, write_policy};

pub const SECRET: &str = "correct horse battery staple";
/// The greeting and the challenge.
const OPENING_LEN: usize = 48;

pub struct KeyServer {
    pub address: String,
    _running: Running,
}

impl KeyServer {
    /// Serves a folder beside the instance, under its `policy.json`.
    pub fn start(instance: &Instance, folder: &str, flags: &[&str]) -> Self {
        let args = [
            "serve",
            folder,
            "--policy",
            "policy.json",
            "--listen",
            "127.0.0.1:0",
        ];
        let running = instance.spawn("secrets", &[&args, flags].concat());
        let line = running.line();
        let address = line
            .split([' ', ','])
            .find(|word| word.starts_with("127."))
            .unwrap();
        Self {
            address: address.into(),
            _running: running,
        }
    }
}

pub struct Service {
    pub instance: Instance,
    pub server: KeyServer,
}

impl Service {
    pub fn new() -> Self {
        Self::of(production())
    }

    pub fn of(instance: Instance) -> Self {
        instance.write("../secrets/password", &format!("{SECRET}\r\n"));
        let public_key = instance
            .occlum("secrets", &["init", "../secrets"])
            .success()
            .stdout;
        let settings = json!({
            "address": "127.0.0.1:1",
            "public_key": public_key,
            "files": {"/run/secrets/password": "password"},
            "variables": {"PASSWORD": "password"},
        });
        instance.set("attestation.key_server", settings).build();
        write_policy(&instance, "emulated");
        let server = KeyServer::start(&instance, "../secrets", &["--rate", "1000"]);
        Self { instance, server }
    }

    /// Builds, and has the server accept the build.
    pub fn release(&self) {
        write_policy(self.instance.build(), "emulated");
    }

    pub fn run(&self) -> Run<'_> {
        self.instance
            .run()
            .env("BELLOWS_KEY_SERVER", &self.server.address)
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.run().output("/bin/sh", &["-c", script])
    }

    pub fn audit_log(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.instance.path("../secrets/.server/audit.log")).unwrap();
        assert!(!text.contains(SECRET));
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits for a line of the log.
    pub fn await_event(&self, is_it: impl Fn(&Value) -> bool) {
        let mut looks = (0..2400).inspect(|_| thread::sleep(Duration::from_millis(100)));
        assert!(
            looks.any(|_| self.audit_log().iter().any(&is_it)),
            "{:?}",
            self.audit_log()
        );
    }

    /// A host that relays one connection, and gives `change` the request and then the answer. The
    /// result is its address, and the two messages as they were sent on.
    pub fn relay(
        &self,
        change: impl Fn(usize, &mut Vec<u8>) + Send + 'static,
    ) -> (String, JoinHandle<Vec<Vec<u8>>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (own, server) = (listener.local_addr().unwrap(), self.server.address.clone());
        let relay = thread::spawn(move || {
            let (enclave, server) = (
                listener.accept().unwrap().0,
                TcpStream::connect(server).unwrap(),
            );
            (&enclave).write_all(&take(&server, OPENING_LEN)).unwrap();
            let pass = |(index, (from, mut to)): (usize, (&TcpStream, &TcpStream))| {
                let len = u32::from_le_bytes(take(from, 4).try_into().unwrap());
                let mut message = take(from, len as usize);
                change(index, &mut message);
                let len = u32::try_from(message.len()).unwrap().to_le_bytes();
                to.write_all(&[&len, &message[..]].concat()).unwrap();
                message
            };
            [(&enclave, &server), (&server, &enclave)]
                .into_iter()
                .enumerate()
                .map(pass)
                .collect()
        });
        (own.to_string(), relay)
    }
}

fn take(mut stream: &TcpStream, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}
