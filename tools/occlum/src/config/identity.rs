//! What `metadata` puts in the signature, and what it binds stores to.

use anyhow::{Context, Result};
use bellows_abi::config::Application;
use bellows_pal::{Identity, KssIds};

use super::schema::{KssId, Metadata};

pub fn resolve(metadata: &Metadata) -> Result<Identity> {
    Ok(Identity {
        product_id: metadata.product_id.0.try_into()?,
        version: metadata.version_number.0.try_into()?,
        debuggable: metadata.debuggable == Some(true),
        kss: (metadata.enable_kss.then(|| kss_ids(metadata))).transpose()?,
    })
}

/// The id may have hyphens, as a UUID does.
pub fn application(metadata: &Metadata) -> Result<Application> {
    let parse = |text: &String| {
        let bytes = hex::decode(text.trim().replace('-', "")).ok();
        bytes.and_then(|bytes| bytes.try_into().ok()).with_context(|| {
            format!("metadata.application_id is {text:?}; it must be 32 hex digits, as `openssl rand -hex 16` prints")
        })
    };
    Ok(Application {
        id: metadata.application_id.as_ref().map(parse).transpose()?,
        adopts_stores: metadata.adopt_stores,
    })
}

fn kss_ids(metadata: &Metadata) -> Result<KssIds> {
    Ok(KssIds {
        family: join("family_id", &metadata.family_id)?,
        extended_product: join("ext_prod_id", &metadata.ext_prod_id)?,
    })
}

fn join(key: &str, id: &KssId) -> Result<u128> {
    let half = |name, text: &str| {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let value = u64::from_str_radix(digits, 16).ok().map(u128::from);
        value.with_context(|| {
            format!(
                "metadata.{key}.{name} is {text:?}; it must be at most 16 hex digits, such as \
                 \"0x1f\""
            )
        })
    };
    Ok(half("high", &id.high)? << 64 | half("low", &id.low)?)
}
