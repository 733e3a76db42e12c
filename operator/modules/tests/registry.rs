//! Pulls and pushes against a real registry: Debian's docker-registry, on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;
use outrider_modules::{Credentials, Fetcher, Module, Pulled, Settings};

struct Registry {
    process: Child,
    host: String,
    folder: tempfile::TempDir,
}

impl Registry {
    fn start() -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = serde_json::json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder.path()}},
            "http": {"addr": host},
        });
        let path = folder.path().join("config.yml");
        std::fs::write(&path, config.to_string()).unwrap();
        let mut command = Command::new("docker-registry");
        let Ok(process) = command.arg("serve").arg(path).stdout(Stdio::null()).stderr(Stdio::null()).spawn() else {
            assert!(std::env::var_os("CI").is_none(), "docker-registry is not installed");
            // Past the test harness's capture.
            std::io::Write::write_all(&mut std::io::stderr(), b"SKIPPED: docker-registry is not installed\n").unwrap();
            return None;
        };
        let mut registry = Self { process, host, folder };
        while TcpStream::connect(&registry.host).is_err() {
            assert!(registry.process.try_wait().unwrap().is_none(), "docker-registry did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
        Some(registry)
    }

    fn settings(&self) -> Settings {
        Settings { plain_http_registries: vec![self.host.clone()], ..Settings::default() }
    }

    async fn push(&self, name: &str, module: &Module) -> String {
        let reference = format!("oci://{}/{name}", self.host);
        Fetcher::new(self.settings()).push(&reference, module, &Credentials::default()).await.unwrap()
    }

    /// As another tool would, with no checks.
    async fn push_layer(&self, name: &str, bytes: &[u8], media_type: &str) {
        let client = oci_client::Client::new(ClientConfig { protocol: ClientProtocol::Http, ..Default::default() });
        let reference = format!("{}/{name}", self.host).parse().unwrap();
        let layers = [ImageLayer::new(bytes.to_vec(), media_type.to_owned(), None)];
        client.push(&reference, &layers, Config::oci_v1("{}", None), &RegistryAuth::Anonymous, None).await.unwrap();
    }

    async fn pull(&self, name: &str, settings: Settings) -> Result<Pulled, String> {
        let reference = format!("oci://{}/{name}", self.host);
        let fetcher = Fetcher::new(settings).pulling_from(|address| address.is_loopback());
        fetcher.pull(&reference, &Credentials::default()).await.map_err(|error| error.to_string())
    }

    fn blob(&self, digest: &str) -> PathBuf {
        let hex = digest.rsplit(':').next().unwrap();
        self.folder.path().join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn guard(name: &str) -> Module {
    let builtin_guards = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/guards");
    Fetcher::new(Settings { builtin_guards, ..Settings::default() }).builtin(name).expect("run `make guards`")
}

#[tokio::test]
async fn a_pinned_reference_gives_the_same_module_after_its_tag_has_moved() {
    let Some(registry) = Registry::start() else { return };
    let (old, new) = (guard("replace-text"), guard("prompt-injection"));
    let pinned = registry.push("team/guard:1", &old).await;
    assert_eq!(registry.pull("team/guard:1", registry.settings()).await.unwrap().pinned, pinned);

    registry.push("team/guard:1", &new).await;
    assert_eq!(registry.pull("team/guard:1", registry.settings()).await.unwrap().module.digest(), new.digest());
    let by_digest = registry.pull(&pinned[pinned.find("team/").unwrap()..], registry.settings()).await.unwrap();
    assert_eq!(by_digest.module.bytes(), old.bytes());
}

#[tokio::test]
async fn a_registry_that_serves_other_bytes_is_caught() {
    let Some(registry) = Registry::start() else { return };
    let module = guard("replace-text");
    let pinned = registry.push("guard:1", &module).await;

    std::fs::write(registry.blob(module.digest()), guard("prompt-injection").bytes()).unwrap();
    let refusal = registry.pull("guard:1", registry.settings()).await.unwrap_err();
    assert!(refusal.starts_with("wrong digest") && refusal.contains(module.digest()), "{refusal}");

    // The manifest still declares the small size.
    std::fs::write(registry.blob(module.digest()), vec![0; 9 << 20]).unwrap();
    let refusal = registry.pull("guard:1", registry.settings()).await.unwrap_err();
    assert!(refusal.contains("OUTRIDER_MAX_MODULE_BYTES"), "{refusal}");

    let other = registry.push("guard:2", &guard("prompt-injection")).await;
    std::fs::copy(registry.blob(&other), registry.blob(&pinned)).unwrap();
    let refusal = registry.pull(&pinned[pinned.find("guard@").unwrap()..], registry.settings()).await.unwrap_err();
    assert!(refusal.starts_with("wrong digest"), "{refusal}");
}

#[tokio::test]
async fn what_cannot_be_had_is_refused_with_its_cause() {
    let Some(registry) = Registry::start() else { return };
    registry.push("guard:1", &guard("replace-text")).await;
    registry.push_layer("image:1", b"tar", "application/vnd.oci.image.layer.v1.tar").await;
    registry.push_layer("corrupt:1", b"\0asm\x0d\0\x01\0\xff", "application/wasm").await;
    registry.push_layer("core:1", b"\0asm\x01\0\0\0", "application/wasm").await;
    let usual = || registry.settings();
    for (name, settings, cause) in [
        ("guard:2", usual(), "guard:2 was not found"),
        ("image:1", usual(), "not a Wasm artifact"),
        ("corrupt:1", usual(), "not a valid WebAssembly component"),
        ("core:1", usual(), "wrong interface"),
        ("guard:1", Settings { max_module_bytes: 1000, ..usual() }, "OUTRIDER_MAX_MODULE_BYTES"),
        ("guard:1", Settings { allowed_registries: vec!["ghcr.io".into()], ..usual() }, "not among the allowed"),
        ("guard:1", Settings::default(), "does not speak TLS"),
    ] {
        let refusal = registry.pull(name, settings).await.unwrap_err();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
}
