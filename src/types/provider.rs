//! Which package or server would have a file's debug information.

use std::io::{self, Read};
use std::path::Path;

use crate::elf::{Binary, debuginfod};
use crate::host::{Links, Root, host, own_path};
use crate::text::{printable, printable_path};

const SERVERS: [(&str, &str); 6] = [
    ("debian", "https://debuginfod.debian.net"),
    ("ubuntu", "https://debuginfod.ubuntu.com"),
    ("fedora", "https://debuginfod.fedoraproject.org"),
    ("centos", "https://debuginfod.centos.org"),
    ("arch", "https://debuginfod.archlinux.org"),
    ("opensuse", "https://debuginfod.opensuse.org"),
];

fn text_of(root: &Root, path: &Path) -> String {
    const MAX_BYTES: u64 = 8 << 20;
    let file = host().open_in(root, path, Links::Followed);
    file.and_then(|file| io::read_to_string(host().reader(file).take(MAX_BYTES))).unwrap_or_default()
}

/// Returns a sentence that says what to do.
pub fn where_to_get(binary: &Binary) -> String {
    let release = text_of(&binary.root, Path::new("/etc/os-release"));
    let id = release.lines().find_map(|line| line.strip_prefix("ID=")).unwrap_or_default().trim_matches('"');
    let server = SERVERS
        .iter()
        .find(|(name, _)| id.starts_with(name))
        .map_or("a debuginfod server", |&(_, server)| server);
    let has_rpm = host().open_in(&binary.root, Path::new("/usr/bin/rpm"), Links::Followed).is_ok()
        && binary.path.starts_with("/usr");
    let or_server = if debuginfod::has_servers() {
        String::new()
    } else {
        format!(", or set DEBUGINFOD_URLS to {server}")
    };
    match debian_package(binary) {
        Some(package) if package == "libc6" => format!("Install libc6-dbg{or_server}."),
        Some(package) => format!("Install {package}-dbgsym{or_server}."),
        None if has_rpm => format!("Run dnf debuginfo-install {}{or_server}.", printable_path(&binary.path)),
        None => "Build it with -g, and give the directory of that build with --debug-dir, or put it on a debuginfod server.".into(),
    }
}

fn debian_package(binary: &Binary) -> Option<String> {
    const LISTS: &str = "var/lib/dpkg/info";
    let path = binary.path.to_str()?;
    // Packages may still list what is under /usr by its older name.
    let names = [path, path.strip_prefix("/usr").unwrap_or(path)];
    host().names_in(own_path(&binary.root.directory).join(LISTS)).find_map(|file| {
        let package = file.strip_suffix(".list")?.split(':').next()?;
        text_of(&binary.root, &Path::new(LISTS).join(&file))
            .lines()
            .any(|line| names.contains(&line))
            .then(|| printable(package))
    })
}
