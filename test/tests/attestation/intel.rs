//! A real quote and its collateral. They are `dcap-qvl`'s samples, read from its source.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::thread;

use assert_cmd::Command;
use bellows_test::{Instance, Outcome};
use serde_json::{Value, json};

use crate::assert_fails;

/// A moment at which the sample's collateral was valid.
const THEN: &str = "1751000000";

fn samples() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "metadata",
        "--format-version=1",
        "--locked",
        "--filter-platform=x86_64-unknown-linux-gnu",
    ]);
    let metadata: Value = serde_json::from_str(&Outcome::of(&mut cargo).success().stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|it| it["name"] == "dcap-qvl").unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("sample")
}

/// Serves collateral at the paths, and with the headers, of Intel's API.
fn pccs(collateral: Value) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let text = |key: &str| collateral[key].as_str().unwrap();
        let signed = |name, key| {
            format!(
                r#"{{"{name}":{},"signature":"{}"}}"#,
                text(key),
                text(&format!("{key}_signature"))
            )
            .into_bytes()
        };
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request[0].split(' ').nth(1).unwrap();
            let (header, key, body) = match path.strip_prefix("/sgx/certification/v4/").unwrap() {
                "pckcrl?ca=processor&encoding=der" => (
                    "SGX-PCK-CRL-Issuer-Chain",
                    "pck_crl",
                    hex::decode(text("pck_crl")).unwrap(),
                ),
                "tcb?fmspc=00A067110000" => (
                    "TCB-Info-Issuer-Chain",
                    "tcb_info",
                    signed("tcbInfo", "tcb_info"),
                ),
                "qe/identity" => (
                    "SGX-Enclave-Identity-Issuer-Chain",
                    "qe_identity",
                    signed("enclaveIdentity", "qe_identity"),
                ),
                "rootcacrl" => ("Unused", "pck_crl", text("root_ca_crl").into()),
                other => panic!("{other} is asked for"),
            };
            let chain = text(&format!("{key}_issuer_chain"))
                .replace('\n', "%0A")
                .replace(' ', "%20");
            let head = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\n{header}: {chain}\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            stream
                .write_all(&[head.as_bytes(), &body].concat())
                .unwrap();
        }
    });
    url
}

#[test]
fn a_real_quote_passes_and_fails_when_altered_or_expired() {
    let (folder, samples) = (Instance::new([]), samples());
    let quote = fs::read(samples.join("sgx_quote")).unwrap();
    let collateral = samples.join("sgx_quote_collateral.json");
    let from_file = ["--collateral", collateral.to_str().unwrap()];
    let verify = |quote: &[u8], allow: &[&str], source: &[&str], time| {
        fs::write(folder.path("quote"), quote).unwrap();
        let policy = json!({
            "version": 1,
            "mrsigner": hex::encode(&quote[176..208]),
            "mrenclave": [hex::encode(&quote[112..144])],
            "product_id": u16::from_le_bytes([quote[304], quote[305]]),
            "min_version_number": 0,
            "allow": allow,
        });
        folder.write("policy.json", &policy.to_string());
        folder.occlum(
            "verify",
            &[
                &[
                    "--policy",
                    "policy.json",
                    "--quote",
                    "quote",
                    "--time",
                    time,
                ],
                source,
            ]
            .concat(),
        )
    };
    let needed = ["ConfigurationNeeded", "SWHardeningNeeded"];
    assert!(
        verify(&quote, &needed, &from_file, THEN)
            .success()
            .stdout
            .contains("INTEL-SA-00615")
    );
    let url = pccs(serde_json::from_slice(&fs::read(&collateral).unwrap()).unwrap());
    verify(&quote, &needed, &["--pccs", &url], THEN).success();

    assert_fails(
        &verify(&quote, &needed[..1], &from_file, THEN),
        "does not allow \"SWHardeningNeeded\"",
    );
    assert_fails(&verify(&quote, &needed, &[], THEN), "--pccs URL");
    assert_fails(&verify(&quote, &needed, &from_file, "1760000000"), "xpired");
    // The header, the measurement, the data, the signature, the key and the quoting enclave's report.
    for at in [8, 112, 368, 436, 500, 700] {
        let mut altered = quote.clone();
        altered[at] ^= 1;
        assert_fails(
            &verify(&altered, &needed, &from_file, THEN),
            "does not verify",
        );
    }
    assert_fails(
        &verify(&quote[..1000], &needed, &from_file, THEN),
        "not a DCAP quote",
    );
}
