//! `profile print` and typed fields, against gdb and against what a fixture is known to hold.

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Lab, Running, debug_package, installed, representative, require_installed, run};

/// Leaves out the spaces, the symbols and the casts, in which the two differ.
fn plain(value: &str) -> String {
    Regex::new(r"^\([^=|]*\*\)\s*(0x)|<[^<>=]*>|\s").unwrap().replace_all(value, "$1").into()
}

#[track_caller]
fn assert_agrees_with_gdb(lab: &Lab, target: &Running, expressions: &[&str]) {
    let shown = debug_package::shown();
    let commands =
        String::from_iter(expressions.iter().map(|one| format!(" -ex 'echo @@' -ex 'output {one}'")));
    let settings = "-ex 'set print null-stop' -ex 'set print repeats unlimited' -ex 'set print pretty off'";
    let by_gdb = lab
        .sh(&format!(
            "{shown} gdb -batch -nx -iex 'set auto-load off' -p {} {settings} {commands} -ex 'echo @@'",
            target.pid()
        ))
        .stdout;
    let quoted = String::from_iter(expressions.iter().map(|one| format!(" '{one}'")));
    for source in lab.live_and_dumped(target) {
        let mut ours = lab.sh(&format!("{shown} $PROFILE print {source} {quoted}")).stdout;
        expressions.iter().for_each(|one| ours = ours.replacen(&format!("{one} = "), "@@", 1));
        let [ours, theirs] = [&ours, &by_gdb]
            .map(|all| Vec::from_iter(all.split("@@").skip(1).take(expressions.len()).map(plain)));
        assert_eq!((ours.len(), &ours), (expressions.len(), &theirs));
    }
}

fn values_agree_with_gdbs_for_each_compiler_and_version_of_dwarf() {
    require_installed("gdb clang dwz");
    let lab = Lab::with_bpf();
    for build in representative(
        2,
        [
            "cc -gdwarf-4 -o globals $SOURCE; cp globals twin; dwz -m shared.debug globals twin",
            "clang -O1 -g -o globals $SOURCE",
            "cc -O2 -g -o globals $SOURCE",
        ],
    ) {
        lab.sh(&format!("SOURCE=$FIXTURES/globals.c; {build}"));
        let expressions = [
            "config->listeners[2].port",
            "config->listeners",
            "config->next->next->name",
            "config->grid",
            "config->access",
            "config->ratio",
            "config->weight",
            "(short)config->weight",
            "(int)smallest",
            "largest",
            "last_method",
            "many[1]@3",
            "&many[2]",
            "*(many+2)",
            "hook::calls",
            "*(struct listener *)&config->listeners[1]",
            "stdout->_fileno",
        ];
        assert_agrees_with_gdb(&lab, &lab.start_and_settle("./globals"), &expressions);
    }
}

fn references_base_classes_and_namesakes_in_cpp() {
    require_installed("gdb clang");
    let lab = Lab::with_bpf();
    for compiler in representative(1, ["c++", "clang++"]) {
        let source = "$FIXTURES/classes.cpp";
        lab.sh(&format!(
            "{compiler} -g -DLIBRARY -c {source} && {compiler} -g -o classes {source} classes.o"
        ));
        let target = lab.start_and_settle("./classes");
        let expressions = [
            "*client.hidden",
            "limit+1",
            "(long)limit",
            "row[1]",
            "((Stream *)writer)->position",
            "((Writer *)&stream)->written",
            "((Writer)stream).written",
            "(Stream *)no_writer",
        ];
        assert_agrees_with_gdb(&lab, &target, &expressions);
        let print =
            |expression| run(&mut lab.shell(&format!("$PROFILE print -p {} '{expression}'", target.pid())));
        assert_eq!(
            print("level").stdout + &print("(bool)page_size").stdout,
            "level = -7\n(bool)page_size = true\n"
        );
        print("*(Impl *)client.hidden")
            .assert_fails(1, &["several types", "Client::Impl, struct Server::Impl"]);
        print("(struct Node *)writer").assert_fails(1, &["in several ways"]);
        print("shared.count").assert_fails(1, &["virtual base Reader"]);
        print("client.hidden->load+1").assert_fails(1, &["floating-point"]);
        let traced = lab.sh(
            "$PROFILE trace resize --print 'size,to.written' --filter 'size == 42' -- ./classes < /dev/null",
        );
        assert_eq!(traced.stdout.replace("ready\n", ""), "42\t3\n");
    }
}

fn values_agree_with_gdbs_in_cpython_and_the_c_library() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    let Some(python) = installed("python3.12/bin/python") else { return };
    let target = lab.start_and_settle(&format!("{python} -c 'print(\"ready\", flush=True); input()'"));
    let expressions = [
        "_PyRuntime.interpreters.head->gc.generations",
        "_PyRuntime.preconfig",
        "PyDict_Type.tp_name",
        "*PyList_Type.tp_as_sequence",
        "_PyRuntime.interpreters.main->threads.head->_status",
        "((PyObject *)&PyBool_Type)->ob_type->tp_basicsize",
        "mp_",
        "main_arena.top->mchunk_size",
    ];
    assert_agrees_with_gdb(&lab, &target, &expressions);
}

fn json_errors_and_limits() {
    let lab = Lab::with_bpf();
    lab.build("globals");
    let target = lab.start_and_settle("./globals");
    let print =
        |arguments: &str| run(&mut lab.shell(&format!("$PROFILE print -p {} {arguments}", target.pid())));
    let one: Value = serde_json::from_str(&print("--json --pause 'config->listeners[0]'").stdout).unwrap();
    assert_eq!(
        one["value"],
        json!({"port": 80, "address": "0.0.0.0", "is_open": 1, "backlog": 511, "bias": -3, "wide": 1u64 << 44})
    );
    for flags in ["", "--json"] {
        let said = print(&format!("{flags} hostile absurd many"));
        said.assert_says("raise --max-items");
        assert!(
            said.stdout.contains("[2J")
                && !said.stdout.contains(['\x1b', '\u{9b}'])
                && said.stdout.len() < 4000,
            "{}",
            said.stdout
        );
    }
    print("'config->lisneters'")
        .assert_fails(1, &["struct config has no member lisneters", "Did you mean listeners?"]);
    print("confg").assert_fails(1, &["no such variable", "Did you mean config?"]);
    print("'nothing->name'").assert_fails(1, &["null"]);
    print("'(struct confg *)config'").assert_fails(1, &["no such type", "struct config"]);
    print("'config->['").assert_fails(2, &["expected a member at column 9"]);
}

fn without_types_the_package_is_named() {
    require_installed("nginx dpkg");
    let lab = Lab::with_bpf();
    let (nginx, _) = crate::support::programs::start_nginx(&lab, crate::support::programs::HELLO);
    let print =
        |expression| run(&mut lab.shell(&format!("$PROFILE print -p {} '{expression}'", nginx.pid())));
    print("ngx_cycle->hostname").assert_fails(1, &["no type information", "nginx-dbgsym", "DEBUGINFOD_URLS"]);
    assert_eq!(print("(int)ngx_pid").stdout, format!("(int)ngx_pid = {}\n", nginx.pid()));
    run(&mut lab
        .shell(&format!("$PROFILE trace ngx_http_process_request --print 'r->uri' -t 1 -p {}", nginx.pid())))
    .assert_fails(1, &["nginx-dbgsym"]);
}

fn probes_take_arguments_by_name_however_they_were_compiled() {
    require_installed("clang");
    let lab = Lab::with_bpf();
    for compiler in representative(2, ["cc -O2", "clang -O0", "cc -O0", "clang -O2"]) {
        lab.build_once(&format!("{compiler} -g -o globals $FIXTURES/globals.c"));
        let trace = |arguments: &str| {
            lab.sh(&format!("$PROFILE trace {arguments} -- ./globals < /dev/null | grep -v ready")).stdout
        };
        let fields = "r->uri,status,note,arg0->method,r->config->listeners[0].bias,r->config->listeners[1].address,r->config->load,curtask->comm";
        assert_eq!(
            trace(&format!("handle --print '{fields}' --filter 'r->method == POST'")),
            "/login\t-2\tsecond\t2\t-3\t::1\t0.25\tglobals\n"
        );
        assert_eq!(trace("widest --print a,h,last"), "1\t8\t-128\n");
        assert_eq!(trace("shortened --print file,length"), "2\t100\n3\t200\n", "{compiler}");
    }
    let filter = "((struct request *)arg0)->config->listeners[0].backlog == 511 && (r->uri == \"/a\")";
    let said = lab.sh(&format!(
        "$PROFILE trace handle --print 'retval->name' --filter '{filter}' -- ./globals < /dev/null"
    ));
    assert_eq!(said.stdout.replace("ready\n", ""), "front\n");
    run(&mut lab.shell("$PROFILE trace handle --print 'r->url' -- ./globals < /dev/null"))
        .assert_fails(1, &["has no member url", "Did you mean uri?"]);
    for (arguments, words) in
        [("crowded --print last", "place is not known"), ("handle --hist 'r->config->load'", "whole number")]
    {
        run(&mut lab.shell(&format!("$PROFILE trace {arguments} -- ./globals < /dev/null")))
            .assert_fails(1, &[words]);
    }
    let listed = lab.sh("$PROFILE list \"uprobe:$PWD/globals:handle\"").stdout;
    assert!(
        listed.ends_with(":handle\tdouble share, struct request * r, short status, char * note\n"),
        "{listed}"
    );
}

crate::tests! {
    #[slow] values_agree_with_gdbs_for_each_compiler_and_version_of_dwarf,
    #[all_versions] values_agree_with_gdbs_in_cpython_and_the_c_library,
    references_base_classes_and_namesakes_in_cpp,
    json_errors_and_limits,
    without_types_the_package_is_named,
    probes_take_arguments_by_name_however_they_were_compiled,
}
