//! A manifest for a cluster that has Intel's SGX device plugin.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Build;
use super::oci::{self, VOLUME};
use super::reference::Reference;

/// The room that the claim asks for, for each store without a `disk_size`.
const DEFAULT_DISK_SIZE: u64 = 1 << 30;

/// A StatefulSet, so that each replica has stores of its own.
pub fn manifest(build: &Build, image: &Reference) -> Result<String> {
    let [user, group] = oci::user(build);
    let config = build.config();
    let limit = config.tuning.commit_limit.context(
        "the last build has no commit_limit, so the EPC to ask for is unknown; set \
         resource_limits.edmm.commit_limit in Occlum.json (`occlum tune` suggests one), and run \
         `occlum build` again",
    )?;
    let epc = quantity(limit as u64);
    let sizes = config.stores.iter().map(|store| store.disk_size);
    let disk = quantity(sizes.map(|size| size.unwrap_or(DEFAULT_DISK_SIZE)).sum());
    let short_name = image.short_name();
    let secret = quoted(format!("{short_name}-image-key"));
    let (name, image) = (quoted(short_name), quoted(image.to_string()));

    let args = if config.default_command.is_empty() {
        "\n          args: [] # The program's path and its arguments"
    } else {
        ""
    };
    let advice = if config.fetches_store_keys() {
        "The key server allows one replica, whose stores open on any node."
    } else {
        "A store opens only on the processor that wrote it, so use storage local to the node."
    };
    let root = &build.enclave.manifest().image;
    let key = if root.is_encrypted() && !root.has_built_in_key() && !config.fetches_image_key() {
        format!(
            "
            - {{name: image-key, mountPath: /image-key, readOnly: true}}
          env:
            - {{name: BELLOWS_IMAGE_KEY_FILE, value: /image-key/key}}
      volumes:
        - name: image-key
          secret: {{secretName: {secret}}}"
        )
    } else {
        String::new()
    };
    Ok(format!(
        "apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {name}
spec:
  serviceName: {name}
  replicas: 1
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}}}
      annotations: {{sgx.intel.com/quote-provider: aesmd}}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: {user}
        runAsGroup: {group}
        fsGroup: {group}
        supplementalGroups: [] # The group of the nodes' /dev/sgx_enclave
        seccompProfile: {{type: RuntimeDefault}}
      containers:
        - name: {name}
          image: {image}{args}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {{drop: [ALL]}}
          resources:
            requests: {{sgx.intel.com/epc: {epc}, sgx.intel.com/enclave: 1}}
            limits: {{sgx.intel.com/epc: {epc}, sgx.intel.com/enclave: 1}}
          volumeMounts:
            - {{name: stores, mountPath: /{VOLUME}}}{key}
  volumeClaimTemplates:
    - metadata:
        name: stores
      spec:
        # {advice}
        accessModes: [ReadWriteOnce]
        resources:
          requests: {{storage: {disk}}}
"
    ))
}

/// A JSON string is a YAML string, whatever it holds.
fn quoted(text: String) -> Value {
    text.into()
}

/// Sizes in a configuration are whole pages, so this is exact.
fn quantity(bytes: u64) -> String {
    let (unit, shift) = [("Gi", 30), ("Mi", 20)]
        .into_iter()
        .find(|&(_, shift)| bytes.trailing_zeros() >= shift)
        .unwrap_or(("Ki", 10));
    format!("{}{unit}", bytes >> shift)
}
