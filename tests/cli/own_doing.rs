//! What the client does is not reported as the server's, and does not burden it.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::mock::*;
use crate::support::*;

#[test]
fn a_pause_of_the_client_is_not_a_stall_of_the_server() {
    let is_streaming = Arc::new(AtomicBool::new(false));
    let flag = is_streaming.clone();
    let mock = Mock::generating(move |_| {
        let flag = flag.clone();
        let raise_flag = Step::Until(Arc::new(move || {
            flag.store(true, Relaxed);
            true
        }));
        stream(&[words(10), vec![raise_flag], words(80), end(90)])
    });
    let gate = "[gate.g]\nmetric = 'stall_ms.max'\nmax = '500ms'";
    let project = Project::new(&plan(&mock.url, "", "max_tokens = 100", gate));
    let child = project
        .command("run plan.toml --out 0.jsonl")
        .spawn()
        .unwrap();
    wait_until("the stream", 20, || is_streaming.load(Relaxed));
    signal(&child, Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(1));
    signal(&child, Signal::SIGCONT);
    let outcome = Outcome::new(child.wait_with_output().unwrap(), project.read("0.jsonl"));
    let outcome = outcome
        .exits(4)
        .says("the client's own lag")
        .has_no("proxy");
    assert_eq!(outcome.runs()[0]["checks"]["load"], "unverified");
}

#[test]
fn no_connection_stays_open_beside_those_that_the_load_uses() {
    let mock = Mock::generating(|_| stream(&[wait(200), words(1), end(1)]));
    let bench = "concurrency = 4\nwarmup = 1\ncache = 'warm'";
    Project::new(&plan(&mock.url, "", "", bench)).run().exits(0);
    let open: Vec<usize> = mock
        .generated()
        .iter()
        .map(|seen| seen.open_connections)
        .collect();
    // Closing takes a moment to show, so only the last request of the last wave is asked.
    assert_eq!(open.len(), 12);
    assert!(open[11] < 8, "{open:?}");
}

#[test]
fn an_open_loop_holds_no_connection_long_before_it_is_needed() {
    let mock = Mock::generating(|_| [healthy(), vec![Step::Close]].concat());
    let bench = "rate = 40\narrival = 'constant'\nrequests = 21";
    Project::new(&plan(&mock.url, "", "", bench)).run().exits(0);
    let mut open: Vec<usize> = mock
        .generated()
        .iter()
        .map(|seen| seen.open_connections)
        .collect();
    open.sort();
    // Opening each a fifth of a second ahead would keep eight.
    assert!(open[10] <= 5, "{open:?}");
}

#[test]
fn a_server_that_closes_long_after_a_reply_costs_one_request_at_most() {
    let mock = Mock::generating(|_| [healthy(), wait(300), vec![Step::Close]].concat());
    let outcome = Project::new(&plan(&mock.url, "", "", "requests = 8\nmax_errors = '50%'"))
        .run()
        .exits(0);
    let failed = outcome
        .requests()
        .into_iter()
        .filter(|request| request["ok"] == false);
    assert!(failed.count() <= 1);
}

#[test]
fn a_slow_handshake_is_not_the_clients_lag() {
    let (mock, authority) = Mock::with_tls(|seen, _| match seen.generates() {
        true => [stream(&[wait(100), words(1), end(1)]), vec![Step::Close]].concat(),
        false => generic(seen),
    });
    let url = delayed(&mock.url, 400);
    let endpoint = "ca = 'ca.pem'\nserver = 'generic'\nmodel = 'm'";
    let project = Project::new(&plan(
        &url,
        endpoint,
        "",
        "rate = 5\narrival = 'constant'\nrequests = 6",
    ));
    let outcome = project.write("ca.pem", authority).run().exits(0);
    let sent_late = number(&outcome.runs()[0]["client"]["send_lag_ms"]);
    assert!(sent_late < 100.0, "{sent_late}");
}

#[test]
fn a_slot_that_is_refused_at_once_does_not_flood() {
    let mock = Mock::generating(|_| reply(503, "", "busy"));
    let bench = "duration = '1s'\nmax_errors = '100%'\nslo.ttft = '1s'";
    Project::new(&plan(&mock.url, "", "", bench)).run().exits(0);
    // Waits of 10, 20, 40 ms and so on.
    assert!((2..=7).contains(&mock.generated().len()));
}

#[test]
fn a_short_unmeasured_request_asks_for_no_more_than_its_cap() {
    let mock = Mock::generating(|_| healthy());
    let project = Project::new(&plan(
        &mock.url,
        "",
        "body.min_tokens = 30",
        "warmup = 1\ncache = 'warm'",
    ));
    project.run().exits(0);
    let limits: Vec<_> = mock
        .generated()
        .iter()
        .map(|seen| json!([seen.body["min_tokens"], seen.body["max_tokens"]]))
        .collect();
    assert_eq!(limits, [json!([16, 16]), json!([1, 1]), json!([30, 32])]);
}

#[test]
fn a_tls_reply_with_no_length_ends_when_tls_does() {
    let (config, authority) = tls_config();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "https://localhost:{}",
        listener.local_addr().unwrap().port()
    );
    let body = json!({ "choices": [{ "message": { "content": "Hi" }, "finish_reason": "stop" }] });
    std::thread::spawn(move || {
        let mut kept_open = Vec::new();
        for socket in listener.incoming().flatten() {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(session, socket);
            if stream.read(&mut [0; 4096]).is_ok() {
                let _ = write!(stream, "HTTP/1.1 200 OK\r\n\r\n{body}");
                stream.conn.send_close_notify();
                let _ = stream.flush();
            }
            kept_open.push(stream);
        }
    });
    let endpoint = "ca = 'ca.pem'\nserver = 'generic'\nmodel = 'm'\ntimeout.total = '10s'";
    Project::new(&plan(&url, endpoint, "stream = false", ""))
        .write("ca.pem", authority)
        .run()
        .exits(0);
}
