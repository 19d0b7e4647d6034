//! The flight recorder's signal. The replay tests have its other triggers.

use rustix::process::Signal;

use crate::support::{Lab, Running};

fn a_signal_writes_what_led_up_to_it() {
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start("./split 200");
    let recording = Running::until_recording(
        &mut lab.shell(&format!("exec $PROFILE -f --last 5s --trigger SIGUSR1 -p {}", target.pid())),
    );
    target.wait_for_cpu(0.1);
    recording.signal(Signal::USR1);
    let said = recording.finish();
    said.assert_success();
    said.assert_says("SIGUSR1 came");
    assert!(said.stacks().weight("main;large") > 0.0, "{:?}", said.stacks());
}

crate::tests! {
    a_signal_writes_what_led_up_to_it,
}
