//! `--push`: certificates, proxies and credentials.

use std::fs;

use crate::support::store::{Behaviour, Store, tunnel};
use crate::support::{Lab, Running, require_installed, run};

const BRIEFLY: &str = "--every 10s -- sleep 0.1";

fn credentials_come_from_a_file_as_people_save_it_or_from_the_environment() {
    let lab = Lab::new();
    lab.sh(
        r"printf '\xef\xbb\xbfann:open sesame\r\n' > basic; printf 't0ken\r\n' | iconv -t utf-16 > bearer",
    );
    let basic = "Basic YW5uOm9wZW4gc2VzYW1l";
    for (variable, flags, expected) in [
        ("", "", ""),
        ("", "--basic-auth-file basic", basic),
        ("", "--bearer-token-file bearer", "Bearer t0ken"),
        ("", "--bearer-token-file <(echo piped)", "Bearer piped"),
        ("PROFILE_BASIC_AUTH='ann:open sesame'", "", basic),
        ("PROFILE_BEARER_TOKEN=t0ken", "", "Bearer t0ken"),
    ] {
        let store = Store::accepting();
        let said = lab.sh(&format!(
            "{variable} $PROFILE --push {}/api/ --tenant team-a {flags} --every 10s -- sh -c 'env; cat /proc/$PPID/environ'",
            store.url()
        ));
        let log = store.log();
        assert_eq!([log.header("authorization"), log.header("x-scope-orgid")], [[expected], ["team-a"]]);
        assert_eq!(log.requests[0].1.target, "/api/push.v1.PusherService/Push");
        assert!(
            said.stdout.contains("PATH=")
                && ["sesame", "t0ken"].iter().all(|secret| !said.stdout.contains(secret)),
            "{variable} {flags}"
        );
    }
}

fn a_token_that_is_replaced_is_used_from_then_on() {
    let (lab, store) = (Lab::new(), Store::accepting());
    lab.sh("echo old > token");
    let line =
        format!("exec $PROFILE --push {} --bearer-token-file token --every 100ms -- sleep 60", store.url());
    let agent = Running::until_recording(&mut lab.shell(&line));
    while store.log().requests.is_empty() {
        lab.sh("sleep 0.05");
    }
    lab.sh(": > token; sleep 0.3; echo new > token");
    agent.interrupt();
    let mut sent = store.log().header("authorization");
    sent.dedup();
    assert_eq!(sent, ["Bearer old", "Bearer new"]);
}

fn credentials_are_never_shown_and_follow_no_redirect() {
    let (lab, elsewhere) = (Lab::new(), Store::accepting());
    let location = format!("Location: {}/push.v1.PusherService/Push", elsewhere.url());
    let store = Store::start(move |number, request| match number {
        0 => Behaviour::Fail(
            401,
            String::new(),
            format!("{} is not ann:sesame", request.header("authorization")),
        ),
        _ => Behaviour::Fail([302, 307][number % 2], location.clone(), String::new()),
    });
    let line = format!(
        "RUST_LOG=trace PROFILE_BASIC_AUTH=ann:sesame $PROFILE -v --push {} --every 200ms -- sleep 0.7",
        store.url()
    );
    let said = run(&mut lab.shell(&line));
    assert_eq!((said.status.code(), elsewhere.log().requests.len()), (Some(1), 0));
    ["Basic [hidden] is not [hidden]", "307 Temporary Redirect", "302 Found"]
        .into_iter()
        .for_each(|words| said.assert_says(words));
    // A dump of the wire would have these in short rows.
    assert!(["sesa", "YW5u", "c2Vz"].iter().all(|part| !said.stderr.contains(part)), "{}", said.stderr);
}

fn a_private_authority_is_trusted_only_when_it_is_named_and_a_proxy_is_used() {
    require_installed("openssl");
    let lab = Lab::new();
    lab.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
            $new -subj /CN=authority -keyout ca.key -out ca.pem
            $new -subj /CN=store -CA ca.pem -CAkey ca.key -keyout store.key -out store.pem \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false
            cat store.key >> store.pem");
    fs::write(
        lab.path("saved.pem"),
        format!("\u{feff}{}", fs::read_to_string(lab.path("ca.pem")).unwrap().replace('\n', "\r\n")),
    )
    .unwrap();
    let store = Store::with_tls(&lab.path("store.pem"));
    let push = format!("$PROFILE --push https://{}", store.address);
    let said = run(&mut lab.shell(&format!("{push} {BRIEFLY}")));
    assert_eq!((said.status.code(), store.log().requests.len()), (Some(1), 0));
    said.assert_says("name its authority with --ca-file");

    let (proxy, seen) = tunnel(store.address);
    let unset = "unset {no,all,http,https}_proxy {NO,ALL,HTTP,HTTPS}_PROXY";
    for (variables, tunnels) in [
        (format!("HTTP_PROXY=http://{proxy}"), 0),
        (format!("HTTPS_PROXY=http://{proxy} NO_PROXY=127.0.0.1"), 0),
        (format!("HTTPS_PROXY=http://bob:pass@{proxy} PROFILE_BEARER_TOKEN=t0ken"), 1),
    ] {
        lab.sh(&format!("{unset}; {variables} {push} --ca-file saved.pem {BRIEFLY}"));
        assert_eq!(seen.lock().unwrap().len(), tunnels, "{variables}");
    }
    let request = &seen.lock().unwrap()[0];
    assert_eq!(request.target, store.address.to_string());
    assert_eq!(
        [request.header("proxy-authorization"), request.header("authorization")],
        ["Basic Ym9iOnBhc3M=", ""]
    );
    assert_eq!(store.log().header("authorization"), ["", "", "Bearer t0ken"]);
}

fn what_is_malformed_is_refused_before_anything_runs() {
    let (lab, store) = (Lab::new(), Store::accepting());
    let (address, url) = (store.address, store.url());
    lab.sh("echo 'Bearer sesame' > two-words; echo nonsense > not.pem");
    for (flags, status, words) in [
        (format!("--push {address}"), 2, "such as http://"),
        (format!("--push http://ann:sesame@{address}"), 2, "--basic-auth-file"),
        (format!("--push {url}?key=sesame"), 2, "leave out"),
        (format!("--push {url} --label region"), 2, "NAME=VALUE"),
        (format!("--push {url} --label a-b=c"), 2, "letters, digits"),
        (format!("--push {url} --label __name__=c"), 2, "the store's own"),
        (format!("--push {url} --label a="), 2, "a value"),
        (format!("--push {url} --label a=$(printf %2049s | tr ' ' x)"), 2, "2,048"),
        (format!("--push {url} --label a=1 --label a=2"), 2, "once"),
        (format!("--push {url} --label=a{{1..21}}=x"), 2, "at most 20"),
        (format!("--push {url} --tenant 'a|b'"), 2, "--tenant"),
        (format!("--push {url} -f"), 2, "add -o"),
        (format!("--push {url} --ca-file not.pem"), 2, "https://"),
        (format!("--push https://{address} --ca-file not.pem"), 1, "no certificate"),
        (format!("--push {url} --bearer-token-file two-words"), 1, "the token alone"),
        (format!("--push {url} --bearer-token-file /dev/zero"), 1, "64 KiB"),
        (format!("--push {url} --basic-auth-file ann:sesame"), 1, "--basic-auth-file"),
        (format!("--push {url} --bearer-token-file /dev/null"), 1, "empty"),
        ("-o %s.svg --label a=b".into(), 2, "--push"),
    ] {
        let said = run(&mut lab.shell(&format!("$PROFILE {flags} --every 10s -- touch ran")));
        said.assert_fails(status, &[words]);
        assert!(!said.stderr.contains("sesame") && !lab.path("ran").exists(), "{}", said.stderr);
    }
    run(&mut lab.shell(&format!("$PROFILE --push {url} -- true"))).assert_fails(2, &["--every"]);
    run(&mut lab.shell(&format!("$PROFILE --push {url} --every 60m -- true"))).assert_fails(2, &["30m"]);
    let through_socks =
        format!("unset NO_PROXY no_proxy; http_proxy=socks5://{address} $PROFILE --push {url} {BRIEFLY}");
    run(&mut lab.shell(&through_socks)).assert_fails(1, &["http_proxy is not"]);
    assert!(store.log().requests.is_empty());
}

crate::tests! {
    credentials_come_from_a_file_as_people_save_it_or_from_the_environment,
    #[sleeps] a_token_that_is_replaced_is_used_from_then_on,
    #[sleeps] credentials_are_never_shown_and_follow_no_redirect,
    a_private_authority_is_trusted_only_when_it_is_named_and_a_proxy_is_used,
    what_is_malformed_is_refused_before_anything_runs,
}
