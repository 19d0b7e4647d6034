//! Saving the captures anew, as root. Each scene runs in `/srv`, in namespaces that hide the machine's own
//! directories, cgroups, connections and debug files.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::deck::tape::{self, Tape};
use crate::deck::{SAVE, files};
use crate::replay::{Replay, product, without_cost};
use crate::scenes::{self, Scene};
use crate::support::programs::slow_peer;
use crate::support::store::Store;
use crate::support::{Cgroup, Running, fixture};

const IS_INSIDE: &str = "PROFILE_SAVES_IN_NAMESPACES";
const STAGE: &str = "/srv";

/// The words that a scene's line can use.
const PRELUDE: &str = r#"
run() { exec env -i "$@"; }
build() { cp "$FIXTURES/$1.c" "$FIXTURES/fixture.h" .; cc -O2 -pthread ${FLAGS--g} "$1.c" -o "$1" -ldl; }
c() { build "$1"; run "./$1" "${@:2}"; }
python() { cp "$FIXTURES/programs/$1.py" .; run /usr/bin/python3 -IS "$1.py" "${@:2}"; }
go() { cp "$FIXTURES/programs/$1.go" .; command go build -trimpath -ldflags '-s -w' "$1.go"; run "./$1" "${@:2}"; }
serve() { mkdir -p "$CGROUP/$1"; (echo $BASHPID > "$CGROUP/$1/cgroup.procs"; run "${@:2}") <&0 > /dev/null & }
idle() { sleep 0.2; echo ready; read -r _; }
limit_to_a_fifth() {
    for file in "$QUOTA"/cpu.{max,cfs_quota_us}; do [ ! -e "$file" ] || echo 20000 > "$file"; done
    echo $BASHPID > "$QUOTA/cgroup.procs"
}
"#;

/// Saves the captures that are named, or else all.
pub fn save(names: &[String]) {
    if std::env::var_os(IS_INSIDE).is_none() {
        return start_again_in_namespaces();
    }
    names.iter().for_each(|name| assert!(scenes::ALL.iter().any(|scene| scene.name == name), "no {name}"));
    if names.is_empty() {
        fs::remove_dir_all(tape::directory()).unwrap();
    }
    fs::create_dir_all(files::directory()).unwrap();
    let peer = slow_peer(7000);
    for scene in scenes::ALL.iter().filter(|scene| names.is_empty() || names.contains(&scene.name.into())) {
        save_scene(scene, peer);
    }
    remove_unused_files();
}

fn start_again_in_namespaces() {
    let stage = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let script = format!(
        r#"mount --bind "$0" {STAGE}; mount -t tmpfs none /var/log; [ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug
        ip link set lo up; exec "$@""#
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--cgroup", "sh", "-ec", &script]).arg(stage.path());
    command.arg(std::env::current_exe().unwrap()).args(std::env::args_os().skip(1)).env(IS_INSIDE, "1");
    assert!(command.status().unwrap().success(), "saving failed; it needs root");
}

fn save_scene(scene: &Scene, peer: u16) {
    let in_stage = |command: &mut Command| _ = command.current_dir(STAGE);
    assert!(Command::new("find").args([STAGE, "-mindepth", "1", "-delete"]).status().unwrap().success());
    let (cgroup, quota) = (new_cgroup("unified"), new_cgroup("cpu"));
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("{PRELUDE}{}", scene.start)]).env("SLOW_PEER", peer.to_string());
    in_stage(shell.env("FIXTURES", fixture("")).env("CGROUP", &cgroup.0).env("QUOTA", &quota.0));
    let mut target = Running::until_ready(&mut shell);
    // A fixture says that it is ready just before it settles down to wait.
    sleep(Duration::from_millis(50));
    let arguments = match scene.arguments.contains("--cgroup") {
        true => format!("{} {}", scene.arguments, cgroup.0.display()),
        false => format!("{} -p {}", scene.arguments, target.pid()),
    };
    let path = tape::path_of(scene.name);
    let flags = scene.flags.replace("STORE", &Store::accepting().url());
    let mut profiler = product(SAVE, &path, &format!("{flags} {arguments}"));
    in_stage(profiler.arg0("profile"));
    let (said, fixture_output) = if scene.arguments.contains("-t ") || scene.flags == "dump" {
        (Running::start(&mut profiler).finish(), String::new())
    } else {
        let recording = Running::until_recording(&mut profiler);
        target.go();
        (recording.finish(), target.finish().stdout)
    };
    said.assert_success();
    let processor = std::env::consts::ARCH.into();
    tape::store(&path, &Tape { processor, arguments, fixture_output, ..tape::load(&path) });

    let again = Replay::of(scene.name).attempt(&flags);
    let [live, replayed] = [said, again].map(|run| run.stdout + &without_cost(&run.stderr));
    println!("saved {}: {} bytes", scene.name, fs::metadata(&path).unwrap().len());
    if live != replayed {
        println!("but the run said:\n{live}\nand its replay says:\n{replayed}");
    }
}

/// `controller` names the mount on a machine that has several.
fn new_cgroup(controller: &str) -> Cgroup {
    let root = Path::new("/sys/fs/cgroup");
    let mount = Some(root.join(controller)).filter(|mount| mount.exists()).unwrap_or(root.into());
    let path = mount.join(if controller == "cpu" { "profile-quota" } else { "profile-test" });
    fs::create_dir_all(&path).unwrap();
    Cgroup(path)
}

fn remove_unused_files() {
    let paths = scenes::ALL.iter().map(|scene| tape::path_of(scene.name)).filter(|path| path.exists());
    let used =
        BTreeSet::from_iter(paths.flat_map(|path| tape::load::<Tape>(&path).files).map(|file| file.name));
    for entry in fs::read_dir(files::directory()).unwrap().flatten() {
        if !used.contains(entry.file_name().to_str().unwrap()) {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}
