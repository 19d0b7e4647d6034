//! Debian's Linux 6.1 in an emulated guest. Its verifier is stricter, it times waits through a kprobe,
//! and it takes user-space probes one at a time. Emulation is slow, so only counts and shapes are checked.

use crate::lab;
use crate::support::{Lab, Stacks, installed};

/// The output and the messages of each line of shell.
fn in_guest<const COUNT: usize>(lab: &Lab, kernel: &str, lines: [&str; COUNT]) -> [(String, String); COUNT] {
    let steps =
        lines.map(|line| format!("{line} < /dev/null > out 2> err; echo @@; cat out; echo @@; cat err\n"));
    let init = format!(
        "#!/bin/busybox sh\n/bin/busybox --install -s /bin; export PATH=/bin:/usr/bin\n\
         mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev; cd /tmp\n\
         {{ {} echo @@; }} | cat; sleep 1; poweroff -f\n",
        steps.concat()
    );
    std::fs::write(lab.path("init"), init).unwrap();
    lab.sh(r#"mkdir -p root/{bin,dev,proc,sys,tmp}; install init root; strip -o root/bin/profile "$PROFILE"
              cp /bin/busybox calls io waits root/bin; cp "$FIXTURES"/programs/handlers*.lua root/tmp
              programs="/usr/bin/luajit /usr/bin/python3"
              cp -rL --parents $programs /usr/lib/python3*/{os.py,encodings} root 2> /dev/null || true
              cp -L --parents $(ldd "$PROFILE" $programs | grep -o '/lib\S*' | sort -u) root
              (cd root; find . | cpio --quiet -o -H newc) > initrd"#);
    let machine = "-m 1024 -cpu max -nographic -nic none -no-reboot -initrd initrd";
    let console = lab.sh(&format!(
        "qemu-system-x86_64 {machine} -kernel {kernel} -append 'console=ttyS0 loglevel=0 panic=-1'"
    ));
    let console = console.stdout.replace('\r', "");
    let mut parts = console.split("@@\n").skip(1).map(String::from);
    lines.map(|_| parts.next().zip(parts.next()).unwrap_or_else(|| panic!("{console}")))
}

#[test]
#[ignore = "needs QEMU, busybox, cpio, Debian's kernel, LuaJIT and CPython"]
fn assisted_capture_probes_and_scripts_work_on_linux_6_1() {
    let lab = lab!();
    let Some(kernel) = installed("vmlinuz") else { return };
    ["calls", "io", "waits"].into_iter().for_each(|fixture| lab.build(fixture));
    let said = in_guest(
        &lab,
        &kernel,
        [
            "profile -f -F 199 -- luajit ./handlers_main.lua split 3",
            r#"profile -f -F 199 -- python3 -S -c "$(printf 'def spin():\n for _ in range(9999999): pass\nspin()')""#,
            "profile -f --off-cpu --wakers -- waits mixed",
            "profile -f -e uprobe:sell -- calls",
            "profile -f -e kprobe:do_sys_openat2 -- calls",
            "profile -f -e sched:sched_process_fork -- calls",
            "profile -f --during kprobe:do_nanosleep -- calls",
            "profile -f --io --files -- io",
        ],
    );
    let [lua, python, waits, uprobe, kprobe, tracepoint, span, io] = said.map(|(output, messages)| {
        assert!(messages.contains("assisted capture)"), "{messages}");
        Stacks::parse(&output, &messages)
    });
    lua.assert_share("main;*;only_in_heavy (handlers.lua:20)_[j];spin (handlers.lua:7)_[j]", 0.3);
    python.assert_share("Py_BytesMain;*;spin (<string>:1)_[j]", 0.3);
    assert!(waits.weight("main;*;nap;*;--") > 0.0, "{waits:?}");
    assert_eq!(uprobe.weight("main;by_day;sell"), 60.0, "{uprobe:?}");
    assert_eq!(kprobe.weight("main;open_things;*;do_sys_openat2_[k]"), 26.0, "{kprobe:?}");
    assert_eq!(tracepoint.weight("pthread_create"), 2.0, "{tracepoint:?}");
    span.assert_share("usleep", 0.8);
    assert!(io.weight_where(|stack| stack.contains(";main;") && stack.contains(";/tmp/")) > 0.0, "{io:?}");
}
