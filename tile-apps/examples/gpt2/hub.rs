//! Downloads from the Hugging Face hub.
//!
//! It is one request through `ureq`. The `hf-hub` crate would add an async runtime and the Xet client
//! to the build of every application. Its releases before 1.0 do without those, but have no timeouts,
//! and ignore the system's certificates.

use anyhow::{Context, Result};
use std::env::var_os;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};

const MODEL: &str = "openai-community/gpt2";

/// Where a file of the model is kept. It is downloaded the first time.
pub fn fetch(file: &str) -> Result<PathBuf> {
    let home = hub_home(|name| var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from));
    let folder = home.context("there is no home folder: set HF_HOME")?.join("tile").join(MODEL);
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let path = folder.join(file);
    if !path.exists() {
        tile_apps::make_folder(&folder)?;
        download(&format!("{}/{MODEL}/resolve/main/{file}", hub.trim_end_matches('/')), &path)?;
    }
    Ok(path)
}

/// The folder that Hugging Face's own tools use.
pub fn hub_home(variable: impl Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("HF_HOME").or(cache.map(|cache| cache.join("huggingface")))
}

pub fn download(url: &str, path: &Path) -> Result<()> {
    // It builds far faster than rustls's own choice, and fails only if it is installed already.
    #[allow(deprecated, reason = "a public file needs no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let get = || {
        let request = ureq::get(url)
            .config()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_recv_response(Some(Duration::from_secs(300)))
            .timeout_recv_body(Some(Duration::from_secs(3600)));
        let body = request.build().call()?.into_body();
        let bar = tile_apps::progress("downloading", body.content_length().unwrap_or(0) as usize);
        tile_apps::replace(path, |file| Ok(io::copy(&mut bar.wrap_read(body.into_reader()), file)?))
    };
    get().map(drop).with_context(|| format!("cannot download {url} (--model DIR reads a copy)"))
}
