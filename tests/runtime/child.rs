//! Runs the body of a test in a child process.

use std::process::Command;
use tile::Result;

const CASE: &str = "TILE_TEST_CHILD";

/// In the parent, runs the calling test again with these variables, and gives all that it printed.
/// In that child, runs `body` and gives `None`, as it does in the child of any other call.
pub fn in_child(variables: &[(&str, &str)], body: impl FnOnce() -> Result<()>) -> Option<String> {
    let case = format!("{variables:?}");
    if let Ok(wanted) = std::env::var(CASE) {
        if wanted == case {
            body().unwrap();
        }
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    for name in
        ["TILE_DEVICE", "TILE_CHECK", "TILE_STEP_LIMIT", "TILE_LOG", "TILE_DUMP", "TILE_PROFILE"]
    {
        child.env_remove(name);
    }
    let output = child.env(CASE, case).envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    Some(text)
}
