//! What the binary says when there is no cluster to talk to, or the wrong one.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use serde_json::json;

/// A kubeconfig with a server at `address`, or else none at all.
#[track_caller]
fn assert_fails_in_one_line(address: Option<SocketAddr>, arguments: &str, words: &str) {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("config");
    if let Some(address) = address {
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{address}")}}],
        });
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-inflight"));
    let output = command.args(arguments.split(' ')).env_clear().env("KUBECONFIG", path).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    assert!(stderr.contains(words) && output.stdout.is_empty(), "{stderr}");
}

/// Gives every request this answer.
fn server(status: u16, body: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .ok();
        }
    });
    address
}

#[test]
fn no_cluster_is_one_line() {
    assert_fails_in_one_line(None, "top", "there is no cluster to talk to");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    assert_fails_in_one_line(Some(address), "top --context prod", "the kubeconfig has no context prod");
    assert_fails_in_one_line(Some(address), "why chat --request-timeout 200ms", "gave no answer within 200ms");
    drop(silent);
    assert_fails_in_one_line(Some(address), "chat chat", &format!("cannot reach the cluster at http://{address}"));
}

#[test]
fn a_cluster_without_the_crd_is_one_line() {
    let address = server(404, "404 page not found");
    for arguments in ["top", "top -A -o json", "why chat", "chat chat Hello"] {
        assert_fails_in_one_line(Some(address), arguments, "has no CRD for InferenceDeployments");
    }
}

#[test]
fn a_refusal_is_one_line_without_the_clusters_control_codes() {
    let forbidden = r#"{"kind": "Status", "status": "Failure", "code": 403, "message": "no\n\u001b[2Jway"}"#;
    assert_fails_in_one_line(Some(server(403, forbidden)), "top", "a right is missing: no \u{fffd}[2Jway");
    assert_fails_in_one_line(Some(server(401, "Unauthorized")), "top", "does not accept your credentials");
}

#[test]
fn a_missing_file_is_one_line() {
    assert_fails_in_one_line(None, "convert absent.yaml", "cannot read absent.yaml");
}
