//! A container image as one tar file: an OCI layout, and beside it the `manifest.json` that
//! `docker load` needs before Docker 25.

use bellows_abi::entry::FORWARDED_SIGNALS;
use signal_hook::low_level::signal_name;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::Builder;

use super::reference::Reference;
use super::tree::{self, Entry, TIME_TEXT, Tree};
use super::{Build, folders, runtime};

/// The instance's folder and the volume, relative to the container's root.
pub const INSTANCE: &str = "instance";
pub const VOLUME: &str = "instance/run";
/// The user and group that the container runs as, if the enclave's programs start as root.
pub const USER: u32 = 65532;
/// As with `/tmp`, any user may add files and none may replace another's.
pub const SHARED_FOLDER: Entry = Entry::Folder(0o1777);

const MEDIA_TYPE: &str = "application/vnd.oci.image";

/// The hash and the length of what has passed through to `output`.
struct Measuring<W> {
    output: W,
    hash: Sha256,
    len: u64,
}

impl<W: Write> Write for Measuring<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        self.hash.update(&bytes[..count]);
        self.len += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// A file that is named by its content.
#[derive(PartialEq, Eq)]
struct Blob {
    hash: String,
    len: u64,
}

impl Blob {
    fn of_layer(layer: &Tree, output: impl Write) -> Result<Self> {
        let (hash, len) = (Sha256::new(), 0);
        let mut measuring = Measuring { output, hash, len };
        layer.write(&mut measuring)?;
        Ok(Self {
            hash: hex::encode(measuring.hash.finalize()),
            len: measuring.len,
        })
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.hash)
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn descriptor(&self, kind: &str) -> Value {
        json!({
            "mediaType": format!("{MEDIA_TYPE}.{kind}"),
            "digest": self.digest(),
            "size": self.len,
        })
    }
}

/// The layers, with what changes least first: the runtime, the packed image, and the rest.
pub fn layers(build: &Build) -> Result<[Tree; 3]> {
    let root = Path::new(INSTANCE);
    let mut layers: [Tree; 3] = Default::default();
    for layer in &mut layers {
        // Programs see this folder at /host, and the commands keep their records in it.
        layer.add(root, SHARED_FOLDER)?;
    }
    let [runtime, image, rest] = &mut layers;
    runtime::add_to(runtime, root)?;
    build.add_image(image, root)?;
    build.add_records(rest, root)?;
    folders::add_to_container(rest, build.config())?;
    Ok(layers)
}

/// `settings` is how the image asks to be run.
pub fn write(
    output: impl Write,
    settings: &Value,
    layers: &[Tree],
    name: &Reference,
) -> Result<()> {
    let mut archive = Builder::new(output);
    for folder in ["blobs", "blobs/sha256"] {
        tree::append(&mut archive, folder.as_ref(), &Entry::FOLDER)?;
    }
    let layers = (layers.iter())
        .map(|layer| append_layer(&mut archive, layer))
        .collect::<Result<Vec<_>>>()?;
    let config = append_blob(&mut archive, &configuration(settings, &layers))?;
    let descriptors = layers.iter().map(|layer| layer.descriptor("layer.v1.tar"));
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE}.manifest.v1+json"),
        "config": config.descriptor("config.v1+json"),
        "layers": Value::from_iter(descriptors),
    });
    let mut manifest = append_blob(&mut archive, &manifest)?.descriptor("manifest.v1+json");
    manifest["annotations"] = json!({
        "io.containerd.image.name": name.in_full(),
        "org.opencontainers.image.ref.name": name.tag(),
    });
    let index = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE}.index.v1+json"),
        "manifests": [manifest],
    });
    let for_docker = json!([{
        "Config": config.path(),
        "RepoTags": [name.to_string()],
        "Layers": Value::from_iter(layers.iter().map(Blob::path)),
    }]);
    for (path, content) in [
        ("index.json", index),
        ("manifest.json", for_docker),
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
    ] {
        let content = Entry::Data(content.to_string().into());
        tree::append(&mut archive, path.as_ref(), &content)?;
    }
    Ok(archive.finish()?)
}

/// How the container of a build is run.
pub fn settings(build: &Build) -> Value {
    let bin = format!("/{INSTANCE}/build/bin");
    // The enclave turns SIGTERM into any signal that the host may not send itself.
    let own = build.config().stop_signal;
    let stop_signal = signal_name(own.into())
        .filter(|_| FORWARDED_SIGNALS.contains(&own.into()))
        .unwrap_or("SIGTERM");
    json!({
        "User": user(build).map(|id| id.to_string()).join(":"),
        "StopSignal": stop_signal,
        "Env": [format!("PATH={bin}")],
        "Entrypoint": [format!("{bin}/occlum"), "run"],
        "WorkingDir": format!("/{INSTANCE}"),
        "Volumes": {format!("/{VOLUME}"): {}},
        "Labels": {
            "bellows.mrenclave": hex::encode(build.enclave.mrenclave()),
            "bellows.mrsigner": hex::encode(build.enclave.mrsigner()),
            "bellows.sgx-mode": build.mode.to_string(),
        },
    })
}

fn configuration(settings: &Value, layers: &[Blob]) -> Value {
    let parts = ["runtime", "image", "enclave"].iter().take(layers.len());
    let history = Value::from_iter(parts.map(
        |part| json!({"created": TIME_TEXT, "created_by": format!("occlum package: {part}")}),
    ));
    json!({
        "created": TIME_TEXT,
        "architecture": "amd64",
        "os": "linux",
        "config": settings,
        "rootfs": {
            "type": "layers",
            "diff_ids": Value::from_iter(layers.iter().map(Blob::digest)),
        },
        "history": history,
    })
}

/// A layer's name comes before its bytes, so it is made twice rather than kept anywhere.
fn append_layer(archive: &mut Builder<impl Write>, layer: &Tree) -> Result<Blob> {
    let blob = Blob::of_layer(layer, io::sink())?;
    let mut header = tree::header(0o644, blob.len);
    header.set_path(blob.path())?;
    header.set_cksum();
    archive.get_mut().write_all(header.as_bytes())?;
    // A tar file is whole blocks, so it needs no padding in another.
    ensure!(
        Blob::of_layer(layer, archive.get_mut())? == blob,
        "the build changed while it was read"
    );
    Ok(blob)
}

fn append_blob(archive: &mut Builder<impl Write>, content: &Value) -> Result<Blob> {
    let bytes = content.to_string().into_bytes();
    let blob = Blob {
        hash: hex::encode(Sha256::digest(&bytes)),
        len: bytes.len() as u64,
    };
    tree::append(archive, blob.path().as_ref(), &Entry::Data(bytes))?;
    Ok(blob)
}

/// The user and the group of the container, which are never root's.
pub fn user(build: &Build) -> [u32; 2] {
    let user = &build.config().user;
    [user.uid, user.gid].map(|id| if id == 0 { USER } else { id })
}
