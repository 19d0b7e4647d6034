//! `profile top`, in a pipe and in a terminal.

use std::fs;

use rustix::process::Signal;

use crate::support::{Lab, Running, has_ended, wait_until};

fn it_ends_when_its_pipe_is_closed() {
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start("./split 200");
    let line =
        format!("set -o pipefail; timeout 60 $PROFILE top --every 100ms -p {} | head -1", target.pid());
    assert!(lab.sh(&line).stdout.contains("samples in the last"));
}

/// Runs it in a terminal, while the shell's `typist` gives the keys. Returns all that was sent to the screen.
fn in_a_terminal(lab: &Lab, typist: &str) -> String {
    let target = lab.start("./split 30");
    let session = format!(
        "stty rows 30 cols 100; stty -g > before; sh -c 'echo $$ > pid; exec $PROFILE top -p {}'; stty -g > after",
        target.pid()
    );
    std::fs::write(lab.path("session"), session).unwrap();
    let screen = lab
        .sh(&format!(
            "rm -f after screen; (until grep -qs large screen; do sleep 0.1; done; {typist}; until [ -e after ]; do sleep 0.1; done) \
             | script -qfec 'sh session' screen; cmp before after"
        ))
        .stdout;
    const LEAVES_ITS_SCREEN: &str = "\x1b[?1049l";
    const SHOWS_THE_CURSOR: &str = "\x1b[?25h";
    assert!(
        screen.contains(LEAVES_ITS_SCREEN) && screen.rfind(SHOWS_THE_CURSOR) > screen.rfind("\x1b[?25l"),
        "{screen:?}"
    );
    screen
}

fn in_a_terminal_it_drills_pauses_and_saves_and_gives_the_terminal_back() {
    let lab = Lab::new();
    lab.build("split");
    let screen = in_a_terminal(&lab, r"for key in p '\r' t '\r' s q; do printf $key; sleep 0.3; done");
    for words in ["PAUSED", "callers", "(split)", "wrote ./profile-1.html"] {
        assert!(screen.contains(words), "no {words} in {screen:?}");
    }
    lab.sh("$PROFILE render -f profile-1.html").stacks().assert_share("main", 0.99);
    in_a_terminal(&lab, r"printf '\003'");
    in_a_terminal(&lab, "kill -TERM $(cat pid)");
}

/// Runs a script of the shell in a terminal. In it, `$TOP` is a script that runs the view, which leaves its id in `pid`.
fn terminal(lab: &Lab, target: &Running, session: &str) -> Running {
    let top = format!("echo $$ > pid; exec $PROFILE top --every 100ms -o top.folded -p {}", target.pid());
    fs::write(lab.path("session"), format!("TOP='{top}'; stty rows 30 cols 100; {session}")).unwrap();
    lab.sh("rm -f pid screen top.folded");
    Running::start(&mut lab.shell("exec env --default-signal script -qfec 'exec sh session' screen"))
}

fn screen(lab: &Lab) -> String {
    String::from_utf8_lossy(&fs::read(lab.path("screen")).unwrap_or_default()).into()
}

/// Waits for a table on the screen, once that has been entered so many times. It is entered once more if SIGCONT is seen late.
#[track_caller]
fn wait_for_table(lab: &Lab, entered: usize) {
    // Only cells that change are drawn, so only the names of the first table are sure to be in one piece.
    let has_a_name = |text: &str| ["large", "medium", "small"].iter().any(|name| text.contains(name));
    wait_until("a table", || screen(lab).split("\x1b[?1049h").skip(entered).any(has_a_name));
}

fn it_ends_with_its_terminal_even_if_a_hang_up_is_ignored() {
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start("./split 200");
    for session in [r#"sh -c "$TOP""#, r#"trap '' HUP; sh -c "$TOP""#] {
        let terminal = terminal(&lab, &target, session);
        wait_for_table(&lab, 1);
        let viewer =
            lab.sh("grep -h '(viewer)' /proc/$(cat pid)/task/*/stat | cut -d ' ' -f 19; nice").stdout;
        assert_eq!(viewer.lines().next(), viewer.lines().nth(1), "the viewer runs ahead of the target");
        terminal.signal(Signal::KILL);
        wait_until(session, || has_ended(&lab.path("pid")));
        lab.sh("grep -q main top.folded");
    }
}

fn it_gives_the_terminal_back_for_a_stop_and_for_a_quit() {
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start("./split 200");
    for is_typed in [true, false] {
        let session = "ulimit -c 0; set -m; stty -g > before
                       sh -c \"$TOP\"; stty -g > stopped; fg; echo $? > status; stty -g > after";
        let mut terminal = terminal(&lab, &target, session);
        for (entered, key, signal) in [(1, "\x1a", "TSTP"), (2, "\x1c", "QUIT")] {
            wait_for_table(&lab, entered);
            if is_typed {
                terminal.send(key);
            } else {
                lab.sh(&format!("kill -{signal} $(cat pid)"));
            }
        }
        wait_until("the session has ended", || !terminal.is_running());
        assert_eq!(lab.sh("cmp before stopped; cmp before after; cat status").stdout, "131\n");
        let screen = screen(&lab);
        assert_eq!(screen.matches("\x1b[?1049l\x1b[?25h").count(), 2, "{screen:?}");
        assert!(screen.rfind("\x1b[?25h") > screen.rfind("\x1b[?25l"), "{screen:?}");
    }
}

fn it_fits_a_terminal_of_any_size() {
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start("./split 200");
    let session = "for size in 0:0 0:80 1:1 1:80 2:80 3:80 4:80 30:0 30:1 30:15; do
                       stty rows ${size%:*} cols ${size#*:}; sh -c \"$TOP -t 0.4\" || exit
                   done";
    let mut terminal = terminal(&lab, &target, session);
    wait_until("the session has ended", || !terminal.is_running());
    assert!(terminal.finish().status.success() && !screen(&lab).contains("panicked"), "{:?}", screen(&lab));
}

crate::tests! {
    it_ends_with_its_terminal_even_if_a_hang_up_is_ignored,
    it_gives_the_terminal_back_for_a_stop_and_for_a_quit,
    #[slow] it_fits_a_terminal_of_any_size,
    it_ends_when_its_pipe_is_closed,
    in_a_terminal_it_drills_pauses_and_saves_and_gives_the_terminal_back,
}
