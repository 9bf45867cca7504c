//! Emulated quotes and certificates, and `occlum verify` on them.

use std::fs;

use bellows_test::{Instance, Outcome, Program};
use serde_json::{Value, json};

use crate::{EMULATOR, assert_fails, other_signing_key, production, shell, write_policy};

fn verify(instance: &Instance, args: &[&str]) -> Outcome {
    instance.occlum("verify", &[&["--policy", "policy.json"], args].concat())
}

fn verify_a_new_quote(instance: &Instance, flags: &[&str]) -> Outcome {
    let copy = ["/bin/sh", "-c", "cat /dev/attestation/quote >/host/quote"];
    instance.occlum("run", &[flags, &copy].concat()).success();
    verify(instance, &["--quote", "quote"])
}

#[test]
fn both_interfaces_give_quotes_that_verify() {
    let program = Program::compile("quotes");
    let instance = Instance::new([&program]).on(EMULATOR);
    instance.build().run().output(&program.path, &[]).success();
    write_policy(&instance, "emulated,debuggable");
    for file in ["occlum.quote", "gramine.quote"] {
        let check = |data| {
            verify(
                &instance,
                &["--quote", file, "--report-data", &hex::encode(data)],
            )
        };
        assert!(
            check("vouched for")
                .success()
                .stdout
                .contains(instance.print("mrenclave").trim())
        );
        assert_fails(&check("vouched"), "the report data is");
    }
}

#[test]
fn each_way_to_miss_a_policy_is_named() {
    let instance = production();
    instance
        .set("metadata.disable_log", true)
        .set("metadata.version_number", 2)
        .build();
    let strict = instance.occlum("print", &["policy"]);
    assert!(strict.stderr.contains("--allow emulated"));
    instance.write("policy.json", &strict.stdout);
    assert_fails(
        &verify_a_new_quote(&instance, &[]),
        "does not allow \"emulated\"",
    );
    write_policy(&instance, "emulated");
    verify_a_new_quote(&instance, &["--processor", "1"]).success();
    assert_fails(
        &verify_a_new_quote(&instance, &["--processor", "255"]),
        "TCB is out of date",
    );
    write_policy(&instance, "emulated,OutOfDate");
    verify(&instance, &["--quote", "quote"]).success();

    let only_fault = |words| {
        let outcome = verify_a_new_quote(&instance, &[]);
        assert_fails(&outcome, words);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    };
    instance.build_signed_by(&other_signing_key());
    only_fault("MRSIGNER is");
    for (key, wrong, right, words) in [
        (
            "metadata.debuggable",
            json!(true),
            json!(false),
            "is debuggable",
        ),
        ("metadata.product_id", json!(1), json!(0), "product_id is 1"),
        (
            "metadata.version_number",
            json!(1),
            json!(2),
            "version_number is 1",
        ),
        (
            "process.default_heap_size",
            json!("1MB"),
            json!("1MB"),
            "MRENCLAVE is",
        ),
    ] {
        instance.set(key, wrong).build();
        only_fault(words);
        instance.set(key, right);
    }
    let mut policy: Value =
        serde_json::from_slice(&fs::read(instance.path("policy.json")).unwrap()).unwrap();
    policy["mrenclave"] = json!(["any"]);
    instance.write(
        "policy.json",
        &format!("\u{feff}{policy:#}\n").replace('\n', "\r\n"),
    );
    verify(&instance, &["--quote", "quote"]).success();
    for (key, value, words) in [
        ("mrsigner", json!("any"), "64 hex digits"),
        ("alow", json!([]), "alow"),
        ("allow", json!(["Revoked"]), "OutOfDate"),
    ] {
        let mut wrong = policy.clone();
        wrong[key] = value;
        instance.write("policy.json", &wrong.to_string());
        assert_fails(&verify(&instance, &["--quote", "quote"]), words);
    }
}

#[test]
fn the_certificate_is_new_at_each_run_and_bound_to_its_key() {
    let instance = production();
    instance.add(&["/usr/bin/stat"]);
    let tls = json!({"certificate": "/run/tls/cert.pem", "key": "/etc/key.pem", "owner": "70:71", "names": ["db.example", "10.0.0.1"]});
    instance.set("attestation.tls", tls).build();
    write_policy(&instance, "emulated");
    let [first, second] = [(); 2].map(|()| {
        let script = "cat /run/tls/cert.pem >/host/cert.pem; cat /etc/key.pem >/host/key.pem; stat -c '%a %u %g' /etc/key.pem";
        assert_eq!(shell(&instance, script).success().stdout, "600 70 71\n");
        fs::read(instance.path("key.pem")).unwrap()
    });
    assert!(first != second && !instance.store().exists());
    verify(&instance, &["--certificate", "cert.pem"]).success();
    instance.script(r#"
        openssl verify -check_ss_sig -CAfile cert.pem -verify_hostname db.example -verify_ip 10.0.0.1 cert.pem
        [ "$(openssl x509 -in cert.pem -noout -pubkey)" = "$(openssl pkey -in key.pem -pubout)" ]
        openssl ecparam -name secp384r1 -genkey -out thief.key
        openssl x509 -in cert.pem -signkey thief.key -out stolen.pem
        openssl req -x509 -key thief.key -subj /CN=plain -out plain.pem"#).success();
    assert_fails(
        &verify(&instance, &["--certificate", "stolen.pem"]),
        "for another key",
    );
    assert_fails(
        &verify(&instance, &["--certificate", "plain.pem"]),
        "carries no quote",
    );

    // The thief also rewrites the claims, which the quote then does not vouch for.
    instance.script(r#"python3 - <<'END'
import hashlib, ssl, subprocess
der = ssl.PEM_cert_to_DER_cert(open("stolen.pem").read())
key = subprocess.check_output("openssl pkey -in thief.key -pubout -outform DER".split())
at = der.index(b"pubkey-hash") + 17
open("forged.pem", "w").write(ssl.DER_cert_to_PEM_cert(der[:at] + hashlib.sha256(key).digest() + der[at + 32:]))
END"#).success();
    assert_fails(
        &verify(&instance, &["--certificate", "forged.pem"]),
        "does not vouch",
    );

    instance.set("attestation.tls.key", "/host/key.pem");
    assert_fails(&instance.occlum("build", &[]), "the host could read it");
}
