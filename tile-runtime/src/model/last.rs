//! Keeps the model off the path of a warm launch.

use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};

const ANSWER: u64 = u16::MAX as u64;
const IS_SET: u64 = ANSWER + 1;

/// The answer to the last question in its low bits, and a hash of the question in the others.
#[derive(Default)]
pub(crate) struct LastAnswer(AtomicU64);

impl LastAnswer {
    #[inline]
    pub(crate) fn get_or(&self, question: impl Hash, ask: impl FnOnce() -> u16) -> u16 {
        let hash = FxBuildHasher.hash_one(question) & !ANSWER | IS_SET;
        let last = self.0.load(Ordering::Relaxed);
        if last & !ANSWER == hash {
            return last as u16;
        }
        let answer = ask();
        self.0.store(hash | u64::from(answer), Ordering::Relaxed);
        answer
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_repeated_question_gets_the_last_answer() {
        let last = super::LastAnswer::default();
        let questions = [(0, 7), (0, 8), (5, 9), (0, 10)];
        assert_eq!(questions.map(|(question, new)| last.get_or(question, || new)), [7, 7, 9, 10]);
    }
}
