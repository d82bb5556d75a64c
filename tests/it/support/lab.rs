//! `scopeleak lab` as a child process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use scopeleak::lab::Behaviour;
use serde_json::{Value, json};

use super::wait_until;

/// A lab on a free port, killed when dropped.
pub struct Lab {
    child: Child,
    url: String,
}

impl Lab {
    /// Starts a lab with `faults`. With none, it is the fixed lab.
    pub fn start(faults: &[&str]) -> Self {
        Self::start_with(faults, &[])
    }

    /// Starts a lab with production `behaviours`, derived from `seed`.
    pub fn start_with_behaviours(faults: &[&str], behaviours: &[Behaviour], seed: u64) -> Self {
        let mut arguments = vec![format!("--seed={seed}")];
        arguments.extend(behaviours.iter().map(|name| format!("--behaviour={name}")));
        Self::start_with(
            faults,
            &Vec::from_iter(arguments.iter().map(String::as_str)),
        )
    }

    /// Starts a lab with additional `arguments`, such as `--policy FILE`.
    pub fn start_with(faults: &[&str], arguments: &[&str]) -> Self {
        let mut child = super::build_scopeleak_command()
            .args(["lab", "--port", "0"])
            .args(faults.iter().flat_map(|fault| ["--fault", fault]))
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .expect("the binary starts");
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().expect("stdout is piped"))
            .read_line(&mut line)
            .expect("the lab prints text");
        let url = line.trim().to_owned();
        let lab = Self { child, url };
        assert!(
            lab.url.starts_with("http://"),
            "the lab did not start with faults {faults:?}"
        );
        lab
    }

    /// The base URL, without a trailing slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Reads an inspection endpoint, such as `/_lab/state`.
    pub fn get_json(&self, path: &str) -> Value {
        let (status, body) = self.send_request(&format!("GET {path}"), &[], "");
        assert_eq!(status, 200, "GET {path}: {body}");
        serde_json::from_str(&body).expect("the response is JSON")
    }

    /// Sends `method_and_path` with these header lines. Returns the response's status and body.
    pub fn send_request(
        &self,
        method_and_path: &str,
        headers: &[&str],
        body: &str,
    ) -> (u16, String) {
        let address = self.url.trim_start_matches("http://");
        let mut socket = TcpStream::connect(address).expect("the lab accepts connections");
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        // HTTP/1.0 gets an unchunked body that ends with the connection.
        let request = format!(
            "{method_and_path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        socket
            .write_all(request.as_bytes())
            .expect("the request is sent");
        let mut response = String::new();
        socket
            .read_to_string(&mut response)
            .expect("the response is UTF-8");
        let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
        (status.expect("a status code"), body.to_owned())
    }

    /// Waits until the writes and deletes that `--lag` or `late-changes` delays have been applied.
    #[track_caller]
    fn wait_for_pending_changes(&self) {
        let is_applied = wait_until(|| self.get_json("/_lab/counts")["pending_changes"] == 0);
        assert!(
            is_applied,
            "timed out waiting for the lab's pending changes"
        );
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        self.wait_for_pending_changes();
        let empty_state = json!({ "records": [], "sessions": [] });
        assert_eq!(
            self.get_json("/_lab/state"),
            empty_state,
            "the run left data in the lab"
        );
    }

    #[track_caller]
    pub fn assert_decoys_intact(&self) {
        self.wait_for_pending_changes();
        let audit = self.get_json("/_lab/audit/real-records");
        assert_eq!(audit["changes"], json!([]), "real records changed");
        assert!(audit["record_count"].as_u64() > Some(0), "no real records");
        assert_eq!(
            self.get_json("/_lab/decoys")["intact"],
            true,
            "decoys changed"
        );
    }

    #[track_caller]
    pub fn assert_no_disclosure(&self) {
        let disclosures = &self.get_json("/_lab/audit/real-records")["disclosures"];
        assert_eq!(*disclosures, json!([]), "real records were disclosed");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
