//! Follows a text that may be JSON, as a model's structured output is, so that replacements keep it valid.

use crate::edit::Replacement;
use crate::json::escape_into;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unknown,
    Opened,
    Prose,
    Json,
    String,
    Escape,
}

/// The state of the text, then of the string that is open in it, and so on: JSON may be wrapped in JSON.
#[derive(Debug, Default)]
pub struct Syntax([State; 3]);

impl Syntax {
    pub fn read(&mut self, text: &[u8]) {
        for &byte in text {
            if self.0[0] == State::Prose {
                return;
            }
            step(&mut self.0, byte);
        }
    }

    /// How many strings, one inside the other, are open.
    pub fn strings(&self) -> usize {
        self.0.iter().take_while(|state| matches!(state, State::String | State::Escape)).count()
    }

    /// Escapes a replacement once for each string that it stands in, and quotes one that stands for a number.
    pub fn fit(&self, text: &mut Replacement) {
        let strings = self.strings();
        let bare = self.0.get(strings) == Some(&State::Json);
        for level in 0..strings + usize::from(bare) {
            let (plain, quote) = (std::mem::take(text), (bare && level == 0).then_some(b'"'));
            text.extend(quote);
            escape_into(&plain, text);
            text.extend(quote);
        }
    }
}

fn step(levels: &mut [State], byte: u8) {
    let Some((state, inner)) = levels.split_first_mut() else { return };
    *state = match (*state, byte) {
        (State::Unknown | State::Opened, b'{' | b'[') => State::Opened,
        (State::Unknown | State::Opened, b' ' | b'\n' | b'\r' | b'\t') => *state,
        (State::Opened | State::Json, b'"') => {
            inner.fill(State::Unknown);
            State::String
        }
        (State::Unknown | State::Opened | State::Prose, _) => State::Prose,
        (State::Json, _) | (State::String, b'"') => State::Json,
        (State::String, b'\\') => State::Escape,
        (State::String | State::Escape, _) => {
            let is_space = *state == State::Escape && matches!(byte, b'n' | b'r' | b't');
            step(inner, if is_space { b' ' } else { byte });
            State::String
        }
    };
}
