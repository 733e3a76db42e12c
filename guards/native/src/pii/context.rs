//! The words near a number that say what it is.

use std::ops::Range;

use crate::bytes::{at, before, contains, contains_any, is_any, skip, skip_back, starts_with};

/// How far before a number a word still describes it.
const REACH: usize = 56;

/// What may follow a telling word in a key, as in `phone_number`. `mobile_revenue` names something else.
const QUALIFIERS: [&str; 40] = [
    "number",
    "numbers",
    "no",
    "num",
    "nr",
    "nbr",
    "nummer",
    "phone",
    "tel",
    "card",
    "security",
    "insurance",
    "sec",
    "home",
    "work",
    "office",
    "mobile",
    "cell",
    "fax",
    "primary",
    "secondary",
    "main",
    "alt",
    "day",
    "evening",
    "business",
    "personal",
    "contact",
    "raw",
    "full",
    "value",
    "e",
    "intl",
    "digits",
    "old",
    "new",
    "of",
    "for",
    "on",
    "sociale",
];
/// What may follow one in a sentence.
const LINKS: [&str; 20] = [
    "is", "was", "are", "at", "me", "us", "him", "her", "them", "to", "or", "and", "as", "ist", "est", "es", "de", "s",
    "if", "with",
];
/// What a sentence counts of phones, cards or calls.
const MEASURES: [&str; 26] = [
    "revenue",
    "sales",
    "users",
    "subscribers",
    "count",
    "total",
    "volume",
    "price",
    "cost",
    "budget",
    "limit",
    "balance",
    "duration",
    "traffic",
    "views",
    "sessions",
    "downloads",
    "installs",
    "sold",
    "shipped",
    "shipments",
    "spend",
    "bytes",
    "minutes",
    "transactions",
    "followers",
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Cues {
    /// A noun such as "phone" or "fax".
    pub phone: bool,
    /// A verb such as "call" or "reach", which goes with much else too.
    pub calling: bool,
    pub card: bool,
    pub ssn: bool,
    pub sin: bool,
    /// The nearest telling word names some other number: an order, a version, an id.
    pub other: bool,
    /// That word is "account", which a card number is called too.
    pub account: bool,
}

impl Cues {
    /// Reads the words before `start`, nearest first, and then the key that the text sits under.
    pub fn before(text: &[u8], start: usize, key: &[u8]) -> Self {
        let mut cues = Self::default();
        // An earlier number has used up the words before it, unless the two are items of one list.
        let mut from = skip_back(text, start, REACH, |byte| !byte.is_ascii_digit());
        let lead = &text[from..start];
        if lead.len() <= 6 && lead.iter().any(|byte| b",/".contains(byte)) || lead == b" or " || lead == b" and " {
            from = start.saturating_sub(REACH);
        } else if lead.len() <= 5 && lead.contains(&b':') && from > 0 && !before(text, from, 2).is_ascii_digit() {
            // One digit may number a label: `Phone 2:`.
            from = skip_back(text, from - 1, REACH, |byte| !byte.is_ascii_digit());
        }
        if !cues.read(&text[from..start]) && start <= REACH {
            cues.read(&key[key.len().saturating_sub(REACH)..]);
        }
        cues
    }

    /// What the heading of a column says.
    pub fn of_heading(heading: &[u8]) -> Self {
        let mut cues = Self::default();
        cues.read(heading);
        cues
    }

    /// Whether a line could hold a word that names personal data. It is cheaper than reading the words.
    pub fn may_be_in(line: &[u8]) -> bool {
        let parts = [
            "phon", "tel", "mob", "cel", "fax", "ss", "soc", "sin", "car", "cc", "pan", "tax", "app", "line", "msisdn",
        ];
        !line.is_ascii()
            || contains_any(line, &parts)
            || contains_any(line, &["itin", "handy", "movil", "nummer", "tarjeta"])
    }

    pub fn names_personal_data(&self) -> bool {
        self.phone || self.card || self.ssn || self.sin
    }

    /// Returns whether a word settled the matter.
    fn read(&mut self, text: &[u8]) -> bool {
        if text.iter().fold(0, |highest, &byte| highest.max(byte)) < b'A' {
            return false;
        }
        let (mut end, mut following) = (text.len(), 0..0);
        for distance in 0..8 {
            let word = last_word(&text[..end]);
            if word.is_empty() {
                break;
            }
            end = word.start;
            let mut noted = *self;
            let settled = noted.note(&text[word.clone()], || &text[last_word(&text[..end])], distance);
            let tells = noted.names_personal_data() || noted.calling && !self.calling;
            if tells && only_qualifies(text, word.clone(), following, noted.calling) {
                return false;
            }
            (*self, following) = (noted, word);
            if settled {
                return true;
            }
        }
        if !text.is_ascii() {
            let holds = |words: &[&str]| words.iter().any(|word| memchr::memmem::find(text, word.as_bytes()).is_some());
            self.phone = holds(&["电话", "電話", "手机", "手機", "携帯", "전화", "휴대폰", "연락처"]);
            self.card = holds(&["卡号", "信用卡", "カード", "카드"]);
        }
        self.phone || self.card
    }

    fn note<'t>(&mut self, word: &[u8], earlier: impl Fn() -> &'t [u8], distance: usize) -> bool {
        let mut lower = [0; 12];
        let Some(lower) = lower.get_mut(..word.len()) else {
            self.phone = starts_with(word, "tele") && contains(word, "numm");
            return self.phone;
        };
        lower.iter_mut().zip(word).for_each(|(to, from)| *to = from | 0x20);
        let cue = match &*lower {
            b"phone" | b"phones" | b"telephone" | b"phonenumber" | b"tel" | b"mobile" | b"mob" | b"cellphone"
            | b"fax" | b"whatsapp" | b"hotline" | b"helpline" | b"landline" | b"msisdn" | b"telefon" | b"telefono"
            | b"tlf" | b"telefone" | b"telefoon" | b"handy" | b"movil" | b"celular" | b"cellulare" | b"rufnummer"
            | b"mobil" => &mut self.phone,
            b"call" | b"called" | b"calling" | b"calls" | b"dial" | b"dialed" | b"ring" | b"reach" | b"reached"
            | b"contact" | b"answering" | b"answer" | b"text" | b"texted" | b"sms" | b"messages" | b"message"
            | b"cell" | b"desk" | b"voicemail" | b"portable" | b"appelez" | b"llame" | b"anrufen" | b"erreichbar" => {
                self.calling = true;
                return false;
            }
            b"number" if is_any(earlier(), &["my", "your", "his", "her"]) => {
                self.calling = true;
                return false;
            }
            b"id" if is_any(earlier(), &["national", "tax", "taxpayer", "caller"]) => return false,
            // How Russian spells it, once folded.
            b"telefoh" => &mut self.phone,
            b"ss" if distance == 0 && word == b"SS" => &mut self.ssn,
            b"sec" if is_any(earlier(), &["soc"]) => &mut self.ssn,
            b"account" if distance <= 1 && !self.calling => {
                self.account = true;
                &mut self.other
            }
            b"office" | b"home" | b"work" | b"direct" | b"ph" if distance == 0 => {
                self.calling = true;
                return false;
            }
            b"card" | b"cards" | b"cardnumber" | b"creditcard" | b"credit" | b"debit" | b"cc" | b"ccn" | b"pan"
            | b"visa" | b"mastercard" | b"amex" | b"maestro" | b"jcb" | b"diners" | b"kreditkarte" | b"carte"
            | b"tarjeta" | b"carta" | b"cartao" => &mut self.card,
            b"ssn" | b"ssns" | b"itin" | b"taxpayer" | b"social" => &mut self.ssn,
            b"sin" | b"nas" | b"insurance" | b"assurance" => &mut self.sin,
            b"id" | b"ids" | b"order" | b"invoice" | b"tracking" | b"serial" | b"version" | b"isbn" | b"sku"
            | b"zip" | b"timestamp" | b"ref" | b"reference" | b"part" | b"ticket" | b"license" | b"licence"
            | b"amount" | b"size" | b"date" | b"time" | b"seed" | b"hash" | b"postal" | b"address" | b"passport"
            | b"suite" | b"apt" | b"docket" | b"model" | b"trace" | b"nonce" | b"offset" | b"ts" | b"created"
            | b"updated"
                if distance <= 1 && !self.calling =>
            {
                &mut self.other
            }
            _ => return false,
        };
        *cue = true;
        true
    }
}

/// Whether a telling word says what kind of thing the `following` word is, as in `mobile_revenue` or "call volume".
fn only_qualifies(text: &[u8], word: Range<usize>, following: Range<usize>, is_verb: bool) -> bool {
    let (this, next) = (&text[word.clone()], &text[following.clone()]);
    if next.is_empty() {
        // `"calls": 2025550143` is a count.
        let is_key = word.end == text.len() || text[word.end..].iter().any(|byte| b":=".contains(byte));
        return is_key && is_any(this, &["calls", "messages", "reach"]);
    }
    let is_adjective = is_any(this, &["mobile", "social", "insurance", "credit", "debit", "cell", "visa", "pan"]);
    match text[word.end..following.start] {
        _ if is_any(next, &QUALIFIERS) => false,
        [] | [b'_' | b'-'] => !(is_verb && is_any(next, &["back", "me", "to"])),
        [b' '] => is_any(next, &MEASURES) || is_adjective && !is_any(next, &LINKS),
        _ => false,
    }
}

/// A capital after a small letter starts a word too, as in `homePhone`.
fn last_word(text: &[u8]) -> Range<usize> {
    let end = skip_back(text, text.len(), REACH, |byte| !byte.is_ascii_alphabetic());
    let small = skip_back(text, end, REACH, |byte| byte.is_ascii_lowercase());
    skip_back(text, small, if small < end { 1 } else { REACH }, |byte| byte.is_ascii_uppercase())..end
}

/// Whether the number that ends at `end` is followed by a label such as "office" or "(mobile)".
pub fn labelled_as_phone(text: &[u8], end: usize) -> bool {
    let start = skip(text, end, 3, |byte| matches!(byte, b' ' | b'-' | b'('));
    let stop = skip(text, start, 8, |byte| byte.is_ascii_alphabetic());
    let labels = ["office", "fax", "mobile", "cell", "home", "work", "phone", "tel"];
    // "1 200 000 mobile users" is a count.
    let goes_on = at(text, stop) == b':' || at(text, stop) == b' ' && at(text, stop + 1).is_ascii_lowercase();
    is_any(&text[start..stop], &labels) && !goes_on
}
