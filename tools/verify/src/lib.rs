//! Checks that a quote is genuine, and that its enclave meets a policy.
//!
//! `dcap-qvl` checks the signatures, under Intel's root or the emulator's.

mod certificate;
mod collateral;
pub mod endpoint;
mod policy;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use dcap_qvl::TcbStatus;
use dcap_qvl::intel::extract_cert_chain;
use dcap_qvl::quote::Quote;
use dcap_qvl::verify::QuoteVerifier;
use rustls::crypto::CryptoProvider;

pub use self::certificate::Certificate;
pub use self::collateral::Collateral;
pub use self::policy::{Allowance, Policy};

const ATTRIBUTE_DEBUG: u8 = 2;

/// What a genuine quote says.
pub struct Evidence {
    /// MRENCLAVE.
    pub mrenclave: [u8; 32],
    /// MRSIGNER.
    pub mrsigner: [u8; 32],
    /// ISVPRODID.
    pub product_id: u16,
    /// ISVSVN.
    pub version: u16,
    /// REPORTDATA.
    pub report_data: [u8; 64],
    /// What a policy must allow by name.
    pub weaknesses: Vec<Allowance>,
    /// Intel's advisories that apply to the machine.
    pub advisories: Vec<String>,
}

/// The present, in seconds since 1970.
#[must_use]
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

/// Checks a quote's signatures and its collateral as of `time`.
pub fn examine(quote: &[u8], collateral: &Collateral, time: u64) -> Result<Evidence> {
    let parsed = Quote::parse(quote).context("it is not a DCAP quote")?;
    let report = *parsed
        .report
        .as_sgx()
        .context("the quote is not an SGX enclave's")?;
    let chain = extract_cert_chain(&parsed).context("the quote has no PCK certificate")?;
    let test_root = bellows_quoting::root_certificate();
    let is_emulated = chain.last() == Some(&test_root);
    let (verifier, collateral) = if is_emulated {
        (QuoteVerifier::new(test_root), collateral::emulated())
    } else {
        (QuoteVerifier::new_prod(), collateral.for_quote(&parsed)?)
    };
    let verified = verifier.allow_debug(true).verify(quote, &collateral, time);
    let verified = verified.context("the quote does not verify")?;
    let tcb = verified.platform_status.merge(&verified.qe_status);
    let flags = [
        (
            report.attributes[0] & ATTRIBUTE_DEBUG != 0,
            Allowance::Debuggable,
        ),
        (is_emulated, Allowance::Emulated),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(holds, weakness)| holds.then_some(weakness));
    Ok(Evidence {
        mrenclave: report.mr_enclave,
        mrsigner: report.mr_signer,
        product_id: report.isv_prod_id,
        version: report.isv_svn,
        report_data: report.report_data,
        weaknesses: flags
            .chain(weaknesses(tcb.status)?.iter().copied())
            .collect(),
        advisories: tcb.advisory_ids,
    })
}

fn weaknesses(status: TcbStatus) -> Result<&'static [Allowance]> {
    use Allowance::{ConfigurationNeeded, OutOfDate, SoftwareHardeningNeeded};
    Ok(match status {
        TcbStatus::UpToDate => &[],
        TcbStatus::SWHardeningNeeded => &[SoftwareHardeningNeeded],
        TcbStatus::ConfigurationNeeded => &[ConfigurationNeeded],
        TcbStatus::ConfigurationAndSWHardeningNeeded => {
            &[ConfigurationNeeded, SoftwareHardeningNeeded]
        }
        TcbStatus::OutOfDate => &[OutOfDate],
        TcbStatus::OutOfDateConfigurationNeeded => &[OutOfDate, ConfigurationNeeded],
        other => bail!("the machine's TCB status is {other}, which no policy can allow"),
    })
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but nothing secret is sent"
)]
fn tls_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
