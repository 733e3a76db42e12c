//! The words for a password or a key in other languages, and the values after them.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::labelled;
use super::names::Role;
use crate::Finding;
use crate::bytes::{at, skip};
use crate::classify::Classes;
use crate::fold::fold_letters;

const PASSWORDS: &str = "passwort kennwort wachtwoord contraseña senha hasło heslo jelszó lösenord salasana \
    adgangskode passord parola şifre khẩu sandi пароль κωδικός 密码 密碼 口令 パスワード 비밀번호 암호 المرور סיסמה पासवर्ड \
    รหัสผ่าน";
const SECRETS: &str = "токен секрет 密钥 密鑰 秘钥 金鑰 令牌 トークン シークレット 토큰";
/// How many bytes may stand between the word and its `:`, as in `пароль от базы:`.
const MAX_BETWEEN: usize = 32;

fn folded(word: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    fold_letters(word, &mut bytes);
    bytes
}

/// Each word as folding leaves it. A capital may fold to another letter than the small one does.
pub static WORDS: LazyLock<Vec<(Vec<u8>, Role)>> = LazyLock::new(|| {
    let with_role = |words: &'static str, role| words.split_whitespace().map(move |word| (word, role));
    let words = with_role(PASSWORDS, Role::Password).chain(with_role(SECRETS, Role::Secret));
    words.flat_map(|(word, role)| [(folded(word), role), (folded(&word.to_uppercase()), role)]).collect()
});

/// The role of the word that `text` ends in.
pub fn role(text: &[u8]) -> Option<Role> {
    let last = text.last()? | 32;
    let ends_in = |word: &[u8]| {
        word[word.len() - 1] | 32 == last
            && text.len().checked_sub(word.len()).is_some_and(|at| text[at..].eq_ignore_ascii_case(word))
    };
    WORDS.iter().find(|(word, _)| ends_in(word)).map(|(_, role)| *role)
}

/// Finds the passwords in sentences such as `密码是 …` and `пароль от базы: …`.
#[inline(always)]
pub fn find(text: &[u8], classes: &Classes, was_folded: bool, out: &mut Vec<Finding>) {
    static FINDERS: LazyLock<[Finder; 5]> = LazyLock::new(|| {
        ["ароль", "密码", "密碼", "パスワード", "비밀번호"].map(|word| Finder::new(&folded(word)).into_owned())
    });
    let has_ideographs = classes.blocks.iter().any(|block| block.ideograph != 0);
    for finder in &FINDERS[usize::from(!was_folded)..if has_ideographs { 5 } else { 1 }] {
        for end in finder.find_iter(text).map(|start| start + finder.needle().len()) {
            let words = skip(text, end, MAX_BETWEEN, |byte| !b":=\n-".contains(&byte));
            let after_separator = (at(text, words) != b'\n').then_some(words + 1);
            let after_particle = skip(text, end, MAX_BETWEEN, |byte| !byte.is_ascii());
            let value = |link: usize| {
                labelled::password(text, skip(text, link.min(text.len()), 4, |byte| b" :=\"'`".contains(&byte)))
            };
            out.extend(value(after_particle).or_else(|| value(after_separator?)));
        }
    }
}
