//! Intel's revocation lists and statements on a machine, from a file or a PCCS.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bellows_instance::files;
use dcap_qvl::QuoteCollateralV3;
use dcap_qvl::intel::{quote_ca, quote_fmspc};
use dcap_qvl::quote::Quote;
use percent_encoding::percent_decode;
use serde::Deserialize;
use serde_json::value::RawValue;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_LEN: u64 = 1 << 20;
/// How long a PCCS's answers are used, and for how many kinds of machine.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 64;

/// Where collateral comes from.
#[derive(Default)]
pub struct Collateral(Source);

#[derive(Default)]
enum Source {
    #[default]
    Nowhere,
    File(std::path::PathBuf),
    Pccs(Pccs),
}

impl Collateral {
    /// A JSON file in `dcap-qvl`'s form, which is read anew for each quote.
    pub fn file(path: &Path) -> Result<Self> {
        read(path).map(|_| Self(Source::File(path.into())))
    }

    /// A PCCS, whose certificate must lead to one of the system's.
    #[must_use]
    pub fn pccs(url: &str) -> Self {
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = roots
            .iter()
            .map(|root| Certificate::from_der(root).to_owned());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crate::tls_provider())
            .root_certs(RootCerts::from(roots));
        let settings = Agent::config_builder()
            .timeout_global(Some(PATIENCE))
            .tls_config(tls.build());
        let base = url
            .trim_end_matches('/')
            .trim_end_matches("/sgx/certification/v4");
        Self(Source::Pccs(Pccs {
            base: base.into(),
            agent: settings.build().into(),
            kept: Mutex::default(),
        }))
    }

    pub(crate) fn for_quote(&self, quote: &Quote) -> Result<QuoteCollateralV3> {
        match &self.0 {
            Source::Nowhere => bail!(
                "a quote from hardware needs Intel's collateral; give --pccs URL or --collateral FILE"
            ),
            Source::File(path) => read(path),
            Source::Pccs(pccs) => pccs.get(
                hex::encode_upper(quote_fmspc(quote)?),
                quote_ca(quote)?.as_id_str().into(),
            ),
        }
    }
}

fn read(path: &Path) -> Result<QuoteCollateralV3> {
    serde_json::from_str(&files::read_text(path)?).with_context(|| {
        format!(
            "{} is not collateral in dcap-qvl's JSON form",
            path.display()
        )
    })
}

pub(crate) fn emulated() -> QuoteCollateralV3 {
    let it = bellows_quoting::collateral();
    QuoteCollateralV3 {
        pck_crl_issuer_chain: it.pck_issuer_chain,
        root_ca_crl: it.root_revocations,
        pck_crl: it.pck_revocations,
        tcb_info_issuer_chain: it.signer_chain.clone(),
        tcb_info: it.tcb_info.0,
        tcb_info_signature: it.tcb_info.1,
        qe_identity_issuer_chain: it.signer_chain,
        qe_identity: it.qe_identity.0,
        qe_identity_signature: it.qe_identity.1,
        pck_certificate_chain: None,
    }
}

struct Pccs {
    base: String,
    agent: Agent,
    /// By FMSPC and issuer.
    kept: Mutex<HashMap<(String, String), (Instant, QuoteCollateralV3)>>,
}

/// The signature covers the document's very bytes.
#[derive(Deserialize)]
struct Signed {
    #[serde(alias = "tcbInfo", alias = "enclaveIdentity")]
    document: Box<RawValue>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl Pccs {
    fn get(&self, fmspc: String, issuer: String) -> Result<QuoteCollateralV3> {
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (fmspc, issuer);
        kept().retain(|_, (since, _)| since.elapsed() < KEPT_FOR);
        if let Some((_, collateral)) = kept().get(&key) {
            return Ok(collateral.clone());
        }
        let collateral = self
            .fetch(&key.0, &key.1)
            .with_context(|| format!("cannot get collateral from the PCCS at {}", self.base))?;
        let mut kept = kept();
        if kept.len() < MAX_KEPT {
            kept.insert(key, (Instant::now(), collateral.clone()));
        }
        Ok(collateral)
    }

    fn fetch(&self, fmspc: &str, issuer: &str) -> Result<QuoteCollateralV3> {
        let (pck_crl, pck_crl_issuer_chain) =
            self.request(&format!("pckcrl?ca={issuer}&encoding=der"))?;
        let (tcb, tcb_info_issuer_chain) = self.request(&format!("tcb?fmspc={fmspc}"))?;
        let (identity, qe_identity_issuer_chain) = self.request("qe/identity")?;
        let tcb: Signed = serde_json::from_slice(&tcb).context("its TCB info is malformed")?;
        let identity: Signed =
            serde_json::from_slice(&identity).context("its QE identity is malformed")?;
        Ok(QuoteCollateralV3 {
            pck_crl_issuer_chain,
            root_ca_crl: hex::decode(self.request("rootcacrl")?.0.trim_ascii())
                .context("its root CRL is not in hex")?,
            pck_crl,
            tcb_info_issuer_chain,
            tcb_info: tcb.document.get().into(),
            tcb_info_signature: tcb.signature,
            qe_identity_issuer_chain,
            qe_identity: identity.document.get().into(),
            qe_identity_signature: identity.signature,
            pck_certificate_chain: None,
        })
    }

    /// The body, and the chain of its issuer if a header has one.
    fn request(&self, path: &str) -> Result<(Vec<u8>, String)> {
        let url = format!("{}/sgx/certification/v4/{path}", self.base);
        let mut response = self
            .agent
            .get(url)
            .call()
            .with_context(|| path.to_owned())?;
        let chain = response
            .headers()
            .iter()
            .find(|(name, _)| name.as_str().ends_with("-issuer-chain"));
        let chain = chain.map(|(_, value)| {
            percent_decode(value.as_bytes())
                .decode_utf8_lossy()
                .into_owned()
        });
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_LEN)
            .read_to_vec()?;
        Ok((body, chain.unwrap_or_default()))
    }
}
