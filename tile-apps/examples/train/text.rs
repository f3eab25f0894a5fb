//! A text as numbers.

use anyhow::{Context, Result, ensure};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

/// The most characters that get a token of their own. Rarer ones share one.
const ALPHABET: usize = 255;

pub struct Text {
    pub alphabet: Vec<char>,
    pub tokens: Vec<i32>,
}

impl Text {
    pub fn read(path: &Path) -> Result<Text> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = Text::new(&String::from_utf8_lossy(&bytes));
        ensure!(text.alphabet.len() > 1, "{} has under two different characters", path.display());
        Ok(text)
    }

    pub fn new(text: &str) -> Text {
        let mut counts = BTreeMap::<char, usize>::new();
        text.chars().for_each(|letter| *counts.entry(letter).or_default() += 1);
        let mut alphabet = Vec::from_iter(counts.keys().copied());
        alphabet.sort_by_key(|letter| Reverse(counts[letter]));
        if alphabet.len() > ALPHABET {
            alphabet.splice(ALPHABET.., [char::REPLACEMENT_CHARACTER]);
        }
        let ids = BTreeMap::from_iter(alphabet.iter().copied().zip(0..));
        let token = |letter| ids.get(&letter).copied().unwrap_or(ALPHABET as i32);
        Text { tokens: text.chars().map(token).collect(), alphabet }
    }

    /// The tokens as text, without the control characters that a terminal would obey.
    pub fn spell(&self, tokens: &[i32]) -> String {
        let letters = tokens.iter().map(|&token| self.alphabet[token as usize]);
        letters.filter(|letter| !letter.is_control() || matches!(letter, '\n' | '\t')).collect()
    }
}
