//! Gives the library Occlum's name, and keeps it loaded: its threads and handlers outlive `dlclose`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libocclum-pal.so,-z,nodelete");
}
