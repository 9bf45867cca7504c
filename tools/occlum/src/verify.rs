//! `occlum verify`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bellows_verify::endpoint::{self, Preamble};
use bellows_verify::{Certificate, Collateral, Evidence, Policy};
use clap::{ArgGroup, Args, ValueEnum};

use crate::files;
use crate::terminal::{complain, say};

const MAX_QUOTE_LEN: u64 = 1 << 20;

/// Where Intel's collateral comes from. The emulator's quotes need none.
#[derive(Args)]
#[group(multiple = false)]
pub struct CollateralArgs {
    /// Take Intel's collateral from a JSON file, in dcap-qvl's form
    #[arg(long, value_name = "FILE")]
    collateral: Option<PathBuf>,
    /// Take it from a PCCS
    #[arg(long, value_name = "URL")]
    pccs: Option<String>,
}

impl CollateralArgs {
    pub fn open(&self) -> Result<Collateral> {
        match (&self.collateral, &self.pccs) {
            (Some(file), _) => Collateral::file(file),
            (_, Some(url)) => Ok(Collateral::pccs(url)),
            _ => Ok(Collateral::default()),
        }
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct VerifyArgs {
    /// The policy, as `occlum print policy` writes it
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Check a DCAP quote
    #[arg(long, value_name = "FILE", group = "subject")]
    quote: Option<PathBuf>,
    /// Check an RA-TLS certificate, in PEM form
    #[arg(long, value_name = "FILE", group = "subject")]
    certificate: Option<PathBuf>,
    /// Check the certificate of a live TLS server
    #[arg(long, value_name = "HOST:PORT", group = "subject")]
    connect: Option<String>,
    /// Ask that server for TLS in its own protocol first
    #[arg(long, value_name = "PROTOCOL", conflicts_with_all = ["quote", "certificate"])]
    starttls: Option<Protocol>,
    /// Write the certificate to FILE if it passes, for a client to trust
    #[arg(long, value_name = "FILE", conflicts_with = "quote")]
    save_certificate: Option<PathBuf>,
    /// What the quote must vouch for: up to 64 bytes, which zeros follow
    #[arg(long, value_name = "HEX", conflicts_with_all = ["certificate", "connect"])]
    report_data: Option<String>,
    #[command(flatten)]
    collateral: CollateralArgs,
    /// Judge as of this time, in seconds since 1970 [default: now]
    #[arg(long, value_name = "SECONDS")]
    time: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    Postgres,
}

pub fn verify(args: &VerifyArgs) -> Result<ExitCode> {
    let (policy, collateral) = (Policy::read(&args.policy)?, args.collateral.open()?);
    let expected = args.report_data.as_deref().map(report_data).transpose()?;
    let certificate = certificate(args)?;
    let quote = match (&certificate, &args.quote) {
        (Some(certificate), _) => certificate.quote.clone(),
        (None, path) => read_quote(path.as_deref().context("give --quote")?)?,
    };
    let evidence = bellows_verify::examine(
        &quote,
        &collateral,
        args.time.unwrap_or_else(bellows_verify::now),
    )?;
    let mut faults = policy.faults(&evidence);
    if certificate
        .as_ref()
        .is_some_and(|it| !it.is_vouched_by(&evidence))
    {
        faults.push("the quote does not vouch for the certificate's key".into());
    }
    if expected.is_some_and(|data| data != evidence.report_data) {
        faults.push(format!(
            "the report data is {}, and not what was given",
            hex::encode(evidence.report_data)
        ));
    }
    if !faults.is_empty() {
        faults
            .iter()
            .for_each(|fault| complain(format_args!("not verified: {fault}")));
        return Ok(ExitCode::FAILURE);
    }
    if let Some((certificate, path)) = certificate.zip(args.save_certificate.as_ref()) {
        files::replace(
            &std::path::absolute(path)?,
            certificate.to_pem()?.as_bytes(),
        )?;
    }
    show(&evidence).map(|()| ExitCode::SUCCESS)
}

fn certificate(args: &VerifyArgs) -> Result<Option<Certificate>> {
    let preamble = args
        .starttls
        .map_or(Preamble::None, |Protocol::Postgres| Preamble::Postgres);
    let (found, name) = match (&args.certificate, &args.connect) {
        (Some(path), _) => (
            Certificate::from_pem(&files::read_text(path)?),
            path.display().to_string(),
        ),
        (_, Some(address)) => (endpoint::certificate(address, preamble), address.clone()),
        _ => return Ok(None),
    };
    found
        .map(Some)
        .with_context(|| format!("cannot verify {name}"))
}

fn read_quote(path: &Path) -> Result<Vec<u8>> {
    let mut quote = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_QUOTE_LEN + 1).read_to_end(&mut quote));
    let len = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        len as u64 <= MAX_QUOTE_LEN,
        "{} is over 1MB, so it is no quote",
        path.display()
    );
    Ok(quote)
}

fn report_data(text: &str) -> Result<[u8; 64]> {
    let mut data = [0; 64];
    let bytes = hex::decode(text.trim())
        .ok()
        .filter(|bytes| bytes.len() <= data.len());
    let bytes = bytes.context("--report-data must be up to 64 bytes in hex")?;
    data[..bytes.len()].copy_from_slice(&bytes);
    Ok(data)
}

fn show(evidence: &Evidence) -> Result<()> {
    say("Verified: the enclave meets the policy")?;
    let allowed = Vec::from_iter(evidence.weaknesses.iter().map(ToString::to_string));
    let rows = [
        ("MRENCLAVE", hex::encode(evidence.mrenclave)),
        ("MRSIGNER", hex::encode(evidence.mrsigner)),
        (
            "Product",
            format!("{}, version {}", evidence.product_id, evidence.version),
        ),
        ("Report data", hex::encode(evidence.report_data)),
        ("Allowed", allowed.join(", ")),
        ("Advisories", evidence.advisories.join(", ")),
    ];
    let mut rows = rows.iter().filter(|(_, value)| !value.is_empty());
    rows.try_for_each(|(name, value)| say(format_args!("{name:12} {value}")))
}
