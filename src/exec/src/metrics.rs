//! `--metrics`: the host's counts, in Prometheus's text format. A scrape does not wake the enclave.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bellows_pal::{Counts, PageUse, Server};
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_LEN: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
/// The time that a client has for its request, and for taking the reply.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a failed `accept` waits for a descriptor.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Metrics(TcpListener);

impl Metrics {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address);
        listener.map(Self).with_context(|| {
            format!("cannot serve --metrics on {address}, so choose another address")
        })
    }

    pub(crate) fn serve(self, enclave: Server) -> io::Result<()> {
        let enclave = Arc::new(enclave);
        let accept = move || {
            for stream in self.0.incoming() {
                match stream {
                    Ok(stream) if Arc::strong_count(&enclave) <= MAX_CONNECTIONS => {
                        let enclave = enclave.clone();
                        // Without a thread the connection closes, and the next scrape tries again.
                        _ = thread::Builder::new().spawn(move || _ = answer(stream, &enclave));
                    }
                    Ok(_) => {}
                    Err(_) => thread::sleep(PAUSE),
                }
            }
        };
        thread::Builder::new()
            .name("metrics".into())
            .spawn(accept)
            .map(drop)
    }
}

/// The method and the path of a request, unless it is malformed, too long or too slow.
fn read_request(mut stream: &TcpStream) -> Option<(String, String)> {
    let (began, mut buffer, mut len) = (Instant::now(), vec![0; MAX_REQUEST_LEN], 0);
    loop {
        stream
            .set_read_timeout(Some(PATIENCE.checked_sub(began.elapsed())?))
            .ok()?;
        len += stream
            .read(&mut buffer[len..])
            .ok()
            .filter(|&count| count > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&buffer[..len]).ok()?.is_complete() {
            return Some((
                request.method?.into(),
                request.path?.split('?').next()?.into(),
            ));
        }
    }
}

fn answer(mut stream: TcpStream, enclave: &Server) -> Result<()> {
    let request = read_request(&stream);
    let request = request.as_ref().map(|(method, path)| (&**method, &**path));
    let (status, body) = match request {
        Some(("GET" | "HEAD", "/metrics")) => (
            "200 OK",
            render(&enclave.counts(), enclave.memory_use().pages)?,
        ),
        Some(("GET" | "HEAD", _)) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        Some(_) => (
            "501 Not Implemented",
            "Only GET and HEAD are served.\n".into(),
        ),
        None => (
            "400 Bad Request",
            "Send an HTTP request of at most 16 KiB.\n".into(),
        ),
    };
    let len = body.len();
    let body = if matches!(request, Some(("HEAD", _))) {
        ""
    } else {
        &body
    };
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {TEXT_FORMAT}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n{body}"
    );
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream.write_all(reply.as_bytes())?)
}

/// Adds a metric, which is a counter if its name says so. With no `label` it has one value.
fn add<'a>(
    registry: &Registry,
    [name, help]: [&str; 2],
    label: Option<&str>,
    values: impl IntoIterator<Item = (&'a str, u64)>,
) -> Result<()> {
    let options = Opts::new(name, help).namespace("bellows");
    let values = values
        .into_iter()
        .map(|(key, value)| (label.map(|_| key), value));
    let metric: Box<dyn Collector> = if name.ends_with("_total") {
        let counters = IntCounterVec::new(options, label.as_slice())?;
        values.for_each(|(key, value)| counters.with_label_values(key.as_slice()).inc_by(value));
        Box::new(counters)
    } else {
        let gauges = IntGaugeVec::new(options, label.as_slice())?;
        values.for_each(|(key, value)| {
            gauges
                .with_label_values(key.as_slice())
                .set(value.cast_signed())
        });
        Box::new(gauges)
    };
    Ok(registry.register(metric)?)
}

fn render(counts: &Counts, pages: Option<PageUse>) -> Result<String> {
    let registry = Registry::new();
    for (name, help, value) in [
        (
            "epc_held_bytes",
            "The EPC that the enclave holds.",
            Some(counts.held_bytes),
        ),
        ("epc_limit_bytes", "Its commit_limit.", counts.limit_bytes),
        (
            "epc_pages_added_total",
            "Pages added, those of loading included.",
            Some(counts.pages_added),
        ),
        (
            "epc_pages_trimmed_total",
            "Pages trimmed and removed.",
            Some(counts.pages_trimmed),
        ),
        (
            "exitless_calls_total",
            "Host calls that took no exit.",
            Some(counts.exitless_calls),
        ),
        (
            "libos_heap_bytes",
            "The live allocations of the LibOS.",
            pages.map(|it| it.heap_bytes),
        ),
    ] {
        add(
            &registry,
            [name, help],
            None,
            value.map(|value| ("", value)),
        )?;
    }
    let exits = [
        ("host_call", counts.call_exits()),
        ("exception", counts.exceptions),
    ];
    add(
        &registry,
        ["exits_total", "Exits that reached the runtime."],
        Some("cause"),
        exits,
    )?;
    let calls = counts
        .host_calls
        .iter()
        .map(|(name, &count)| (&**name, count));
    add(
        &registry,
        ["host_calls_total", "Host calls."],
        Some("call"),
        calls,
    )?;
    let stores = counts
        .store_bytes
        .iter()
        .map(|(source, &len)| (&**source, len));
    add(
        &registry,
        ["store_size_bytes", "The length of a store's file."],
        Some("source"),
        stores,
    )?;
    let states = pages.map(|it| {
        [
            ("in_use", it.in_use_bytes),
            ("cached", it.cached_bytes),
            ("pending", it.pending_bytes),
        ]
    });
    add(
        &registry,
        ["epc_state_bytes", "The EPC that is held, by its state."],
        Some("state"),
        states.into_iter().flatten(),
    )?;
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
