//! Gives the library its installed name, and keeps it loaded: its thread may outlive `dlclose`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libregions.so,-z,nodelete");
}
