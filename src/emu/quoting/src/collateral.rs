//! What a verifier needs beside an emulated quote.

use serde_json::{Value, json};

use crate::authority::{
    self, CPU_VERSION, FMSPC, Key, PCE_VERSION, PROCESSOR_CA, ROOT, TCB_SIGNER, YEARS,
};

/// The collateral of every emulated processor.
pub struct Collateral {
    /// The root's revocation list.
    pub root_revocations: Vec<u8>,
    /// That of the PCKs' issuer.
    pub pck_revocations: Vec<u8>,
    /// That issuer's chain.
    pub pck_issuer_chain: String,
    /// The TCB info, and its signature.
    pub tcb_info: (String, Vec<u8>),
    /// The quoting enclave's identity, and its signature.
    pub qe_identity: (String, Vec<u8>),
    /// The chain of the key that signs those two.
    pub signer_chain: String,
}

/// Makes it.
#[must_use]
pub fn collateral() -> Collateral {
    let [first, last] = YEARS.map(|year| format!("{year}-01-01T00:00:00Z"));
    let signed = |mut document: Value| {
        document["issueDate"] = json!(first);
        document["nextUpdate"] = json!(last);
        document["tcbEvaluationDataNumber"] = json!(1);
        let text = document.to_string();
        let signature = Key::named(TCB_SIGNER).sign_raw(text.as_bytes());
        (text, signature)
    };
    let level = |tcb: Value, status| json!({"tcb": tcb, "tcbDate": first, "tcbStatus": status});
    let components = CPU_VERSION.map(|version| json!({"svn": version}));
    let tcb = |pce_version| json!({"sgxtcbcomponents": components, "pcesvn": pce_version});
    Collateral {
        root_revocations: authority::revocations(ROOT),
        pck_revocations: authority::revocations(PROCESSOR_CA),
        pck_issuer_chain: authority::chain(PROCESSOR_CA),
        tcb_info: signed(json!({
            "id": "SGX",
            "version": 3,
            "fmspc": hex::encode(FMSPC),
            "pceId": "0000",
            "tcbType": 0,
            "tcbLevels": [level(tcb(PCE_VERSION), "UpToDate"), level(tcb(0), "OutOfDate")],
        })),
        qe_identity: signed(json!({
            "id": "QE",
            "version": 2,
            "miscselect": "00000000",
            "miscselectMask": "ffffffff",
            "attributes": hex::encode(crate::ATTRIBUTES),
            "attributesMask": hex::encode([0xff; 16]),
            "mrsigner": hex::encode(crate::SIGNER),
            "isvprodid": crate::PRODUCT,
            "tcbLevels": [level(json!({"isvsvn": crate::VERSION}), "UpToDate")],
        })),
        signer_chain: authority::chain(TCB_SIGNER),
    }
}
