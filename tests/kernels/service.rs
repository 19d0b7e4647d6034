//! The manual's unit, installed by the manual's commands, under a real systemd.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::checks::{Check, WHOLE_MACHINE};
use crate::support::store::{Log, rules};
use crate::support::{Finished, Lab, pages};

/// A program that only its owner may read, and an interpreter, each as a service of a user without privileges.
const UNITS: [(&str, &str); 4] = [
    ("web.service", "[Service]\nUser=nobody\nExecStart=/private/crowd compute 1 100000"),
    ("script.service", "[Service]\nUser=nobody\nExecStart=/usr/bin/luajit -e 'while true do io.open([[/proc/self/maps]]):close() end'"),
    ("store.service", "[Service]\nExecStart=/bin/httpd -f -p 127.0.0.1:4040 -h /store"),
    (
        "steps.service",
        "[Unit]\nWants=web.service script.service store.service\nSuccessAction=exit-force\nFailureAction=exit-force
         [Service]\nType=oneshot\nEnvironment=STORE=http://127.0.0.1:4040/cgi-bin/push\nWorkingDirectory=/tmp
         ExecStart=/bin/sh -e /steps-of-manual",
    ),
];

/// Protocol buffers that follow each other read as one.
const STORE: &str = "#!/bin/sh\ncat >> /store/pushed; echo Content-Type: application/proto; echo";

pub fn check() -> Check {
    let line = "ip link set lo up; mkdir -p /run /private; chmod 755 /; cp /bin/crowd /private; chown -R nobody /private; chmod 700 /private
                before=$(cat /proc/sys/kernel/perf_event_paranoid)
                container=test /usr/bin/unshare --pid --fork --mount-proc /lib/systemd/systemd --system --unit=steps.service --log-target=null
                echo $before > /proc/sys/kernel/perf_event_paranoid; cat /said >&2; base64 /store/pushed";
    Check::new("systemd", WHOLE_MACHINE, line, verify).only_on(&["6.1"])
}

pub fn pack(lab: &Lab) {
    lab.sh(&format!(
        r#"mkdir -p root/{{etc/{{default,systemd/system/service.d}},store/cgi-bin,tmp/docs,usr/bin,var/{{cache,tmp}}}}; cp -r {} root/tmp/docs
           programs=$(echo /lib/systemd/systemd /usr/bin/{{systemctl,systemd-analyze,install}})
           cp -L --parents $programs $(ldd $programs | grep -o '\s/\S*' | sort -u) root
           cd root/etc; echo nobody:x:65534:65534::/: > passwd; echo nogroup:x:65534: > group; echo ID=debian > os-release
           cd systemd/system; for name in sysinit basic multi-user shutdown; do echo '[Unit]' > $name.target; done
           printf '[Service]\nStandardOutput=append:/said\n' > service.d/log.conf"#,
        pages::path("fleet").display()
    ));
    let commands = pages::commands("fleet.md", "Run it under systemd");
    let manual = String::from_iter(
        commands
            .iter()
            .map(|(_, line)| line.replace("sudo ", "").replace("install ", "/usr/bin/install ") + "\n"),
    );
    let steps = format!(
        "{manual}systemd-analyze verify --man=no profile.service
         until test -s /store/pushed; do systemctl is-active --quiet profile; sleep 1; done
         systemctl stop profile; systemctl show --property Result,ExecMainStatus profile"
    );
    let units = UNITS.map(|(name, text)| (format!("etc/systemd/system/{name}"), text));
    for (path, text) in
        units.into_iter().chain([("steps-of-manual".into(), &*steps), ("store/cgi-bin/push".into(), STORE)])
    {
        fs::write(lab.path("root").join(path), text).unwrap();
    }
    lab.sh("chmod +x root/store/cgi-bin/push");
}

fn verify(said: &Finished) {
    ["Result=success", "ExecMainStatus=0"].into_iter().for_each(|words| said.assert_says(words));
    // systemd starts each complaint about a unit with its name.
    assert!(!said.stderr.contains("profile.service:"), "{}", said.stderr);
    let pushed = BASE64_STANDARD.decode(said.stdout.replace('\n', "")).unwrap();
    let log = Log { profiles: rules::decode(&pushed).unwrap(), ..Log::default() };
    let of =
        |unit| log.stacks(|profile| profile.labels.get("systemd_unit").is_some_and(|found| found == unit));
    of("web.service").assert_at_least("work;compute", 0.8);
    of("script.service").assert_at_least("[main chunk] ((command line):1)", 0.5);
    assert!(of("script.service").weight("do_syscall_64") > 0.0, "{:?}", of("script.service"));
}
