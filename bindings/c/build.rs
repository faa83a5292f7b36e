//! Gives the shared library the name that it is installed under.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfinddb.so.0");
        // The library must stay loaded after `dlclose`, since its threads and its `fork` handlers
        // may still run.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
