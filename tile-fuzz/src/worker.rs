//! Tests cases in a child process, so that a crash, a hang or a sticky GPU error costs only its own case.
//! The parent writes a recipe on a line, and the child answers on a line.

use crate::{Outcome, Recipe, Stage, Tester};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

/// Stands for a line's end within an answer.
const BREAK: &str = "\u{1e}";

fn encode(outcome: &Outcome) -> String {
    let (kind, text) = match outcome {
        Outcome::Agreed(reached) => ("Agreed".into(), reached.join("\n")),
        Outcome::Limit(text) => ("Limit".into(), text.clone()),
        Outcome::Failed(stage, text) => (format!("{stage:?}"), text.clone()),
    };
    format!("{kind} {}", text.replace('\n', BREAK))
}

fn decode(line: &str) -> Option<Outcome> {
    let (kind, text) = line.split_once(' ')?;
    let text = text.replace(BREAK, "\n");
    Some(match kind {
        "Agreed" => Outcome::Agreed(text.lines().map(String::from).collect()),
        "Limit" => Outcome::Limit(text),
        _ => Outcome::Failed(
            Stage::ALL.into_iter().find(|stage| format!("{stage:?}") == kind)?,
            text,
        ),
    })
}

/// Answers the recipes on standard input until it ends.
pub fn serve(tester: &Tester) -> io::Result<()> {
    for line in io::stdin().lines() {
        let recipe = line?.parse().map_err(io::Error::other)?;
        writeln!(io::stdout(), "{}", encode(&tester.test(&recipe)))?;
    }
    Ok(())
}

/// A child that calls [`serve`], started when it is needed and again after it fails.
pub struct Worker {
    command: Command,
    patience: Duration,
    running: Option<Running>,
}

struct Running {
    child: Child,
    answers: Receiver<Outcome>,
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

impl Worker {
    /// A worker that gives each case this long.
    pub fn new(mut command: Command, patience: Duration) -> Worker {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Worker { command, patience, running: None }
    }

    fn start(&mut self) -> io::Result<Running> {
        let (mut child, (sender, answers)) = (self.command.spawn()?, channel());
        let lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
        let mut outcomes = lines.map_while(Result::ok).filter_map(|line| decode(&line));
        std::thread::spawn(move || outcomes.try_for_each(|outcome| sender.send(outcome)));
        Ok(Running { child, answers })
    }

    /// Tests a case.
    pub fn test(&mut self, recipe: &Recipe) -> Outcome {
        self.ask(recipe).unwrap_or_else(|error| Outcome::Failed(Stage::Crash, error.to_string()))
    }

    fn ask(&mut self, recipe: &Recipe) -> io::Result<Outcome> {
        let mut running = self.running.take().map_or_else(|| self.start(), Ok)?;
        writeln!(running.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, "{recipe}")?;
        match running.answers.recv_timeout(self.patience) {
            // These may have left the GPU unusable.
            Ok(outcome @ Outcome::Failed(Stage::Compile | Stage::Fault | Stage::Crash, _)) => {
                Ok(outcome)
            }
            Ok(outcome) => {
                self.running = Some(running);
                Ok(outcome)
            }
            Err(RecvTimeoutError::Timeout) => {
                Err(io::Error::other(format!("no result within {:?}", self.patience)))
            }
            Err(RecvTimeoutError::Disconnected) => {
                Err(io::Error::other(format!("the process ended: {}", running.child.wait()?)))
            }
        }
    }
}
