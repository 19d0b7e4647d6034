//! `docs/cookbook.md`.

use crate::support::manual::{Page, width};
use crate::support::programs::{Site, get, start_nginx, start_redis};
use crate::support::{Lab, Running, require_installed};

fn of_a_shell(lab: &Lab, page: &mut Page<'_>) {
    lab.sh("mkfifo orders done");
    let shell =
        lab.start(r#"bash -c 'echo ready; while :; do read -r line < orders; eval "$line"; : > done; done'"#);
    let mut run = |heading, line: &str| {
        page.run_next(heading, &shell, || drop(lab.sh(&format!("echo '{line}' > orders; cat done")))).stdout
    };
    let opened = run("Who opens", "cat /etc/passwd /etc/hosts > /dev/null");
    assert!(
        opened.starts_with("cat\t") && opened.ends_with("\t/etc/hosts\t3\n") && opened.lines().count() == 1,
        "{opened}"
    );
    let executed = run("Which commands", "/bin/sleep 0.01; /bin/true");
    assert!(executed.contains("\t/bin/sleep\t0.01\n") && executed.lines().count() == 2, "{executed}");
    const COPY: &str = "dd if=/dev/zero of=/dev/null bs=3000 count=500 status=none";
    let counts = run("System calls", COPY);
    assert!(counts.contains("       500  syscalls:sys_enter_write\n"), "{counts}");
    let sizes = run("Write sizes", COPY);
    assert!(sizes.contains("min/avg/max: 3000/3000/3000\n") && sizes.contains("count: 500\n"), "{sizes}");
    run("Why does", COPY);
    assert_eq!(width(lab, "reads.svg", "read"), 500);
}

fn leak_in_redis(lab: &Lab, page: &mut Page<'_>, redis: &Running, client: &str) {
    page.run_next("A leak", redis, || {
        lab.sh(&format!("for key in {{1..100}}; do echo setrange kept$key 99999 x; echo setbit gone 799999 1; echo del gone; done | {client}"));
    });
    let held = width(lab, "leaks.svg", "setrangeCommand");
    assert!((10_000_000..10_100_000).contains(&held), "{held}");
    assert!(width(lab, "leaks.svg", "setbitCommand") < 10_000);
}

fn stalls_in_nginx(lab: &Lab, page: &mut Page<'_>) {
    lab.sh("seq 400000 | shuf > large; echo small > small; chmod a+r large small");
    let server = "root .; gzip on; gzip_comp_level 9; gzip_types *; gzip_min_length 1000;";
    let (nginx, port) = start_nginx(lab, Site { server, ..Site::default() });
    let work = || ["/small"; 50].into_iter().chain(["/large"]).for_each(|path| get(port, path));
    let turns = page.run_next("stalls in nginx", &nginx, work).stdout;
    assert!(turns.contains("        deflate\n") && !turns.contains("\n0 slower"), "{turns}");
    page.run_next("stalls in nginx", &nginx, work);
    assert!(width(lab, "stalls.svg", "deflate") > width(lab, "stalls.svg", "all") * 8 / 10);
}

fn each_command_of_the_page_answers_its_question() {
    require_installed("redis-server nginx");
    let lab = Lab::with_bpf();
    let mut page = Page::read(&lab, "cookbook.md", "*");
    of_a_shell(&lab, &mut page);
    let (redis, port) = start_redis(&lab);
    let client = format!("redis-cli -h 127.0.0.1 -p {port}");
    leak_in_redis(&lab, &mut page, &redis, &client);
    stalls_in_nginx(&lab, &mut page);

    lab.sh(&format!("seq -f 'set key%.0f 1' 999999 | {client} --pipe"));
    let commands = "echo keys '*7*7*7*7*7*7'; yes get key1 | head -200; echo keys '*8*8*8*8*8*8'";
    let spikes =
        page.run_next("redis commands", &redis, || drop(lab.sh(&format!("({commands}) | {client}")))).stdout;
    assert!(
        spikes.contains("\n2 slower than 20 ms") && spikes.matches("        keysCommand\n").count() == 2,
        "{spikes}"
    );
    page.assert_all_have_run();
}

crate::tests! {
    #[long] #[slow] each_command_of_the_page_answers_its_question,
}
