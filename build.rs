//! Link options of the shared library.

fn main() {
    // Library threads and exit handlers outlive `dlclose`, so the code must stay mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Otherwise a copy that the program links would lend its functions to this one's table.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // Only an installed tree has the links that a versioned name needs, so CMake asks for it.
    println!("cargo::rerun-if-env-changed=VKFERRY_SONAME");
    if let Ok(soname) = std::env::var("VKFERRY_SONAME") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    }
}
