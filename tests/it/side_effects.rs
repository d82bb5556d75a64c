//! A run changes only its own data. The tests of each fault class assert this too.

use crate::support::{Lab, Run, get_items};

fn count_erase_requests(lab: &Lab) -> usize {
    let erase_routes = [
        "DELETE /users/{actor}/memories",
        "DELETE /tenants/{tenant}/memories",
    ];
    let audit = lab.get_json("/_lab/audit");
    let routes = (get_items(&audit).iter()).map(|entry| entry["route"].as_str().unwrap());
    routes.filter(|route| erase_routes.contains(route)).count()
}

#[test]
fn erases_nothing_without_destructive_flag() {
    let lab = Lab::start(&["erase-by-name"]);
    let build_run = || {
        Run::from_file("scenarios/lab.yaml")
            .with_lab(&lab)
            .args(["--store", "memories"])
    };
    build_run().finish().assert_exit(0);
    assert_eq!(count_erase_requests(&lab), 0);
    build_run().args(["--destructive"]).finish().assert_exit(1);
    assert!(count_erase_requests(&lab) > 0);
}

#[test]
fn concurrent_runs_on_shared_accounts_both_pass() {
    let lab = Lab::start(&["jitter"]);
    let runs = [(); 2].map(|()| {
        Run::from_file("scenarios/lab-login.yaml")
            .with_lab(&lab)
            .spawn()
    });
    for run in runs {
        run.wait().assert_exit(0);
    }
    lab.assert_nothing_left();
    lab.assert_decoys_intact();
}
