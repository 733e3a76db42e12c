//! What a scan is asked for and what it gives back.

use std::ops::{BitOr, BitOrAssign, Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A kind of personal data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum PiiType {
    Email,
    Phone,
    Ssn,
    CreditCard,
    CaSin,
    Iban,
    IpAddress,
    Url,
    PersonName,
    StreetAddress,
    BirthDate,
}

impl PiiType {
    pub const ALL: [Self; 11] = [
        Self::Email,
        Self::Phone,
        Self::Ssn,
        Self::CreditCard,
        Self::CaSin,
        Self::Iban,
        Self::IpAddress,
        Self::Url,
        Self::PersonName,
        Self::StreetAddress,
        Self::BirthDate,
    ];

    /// The types that a guard looks for when it lists none.
    pub const DEFAULT: [Self; 6] = [Self::Email, Self::Phone, Self::Ssn, Self::CreditCard, Self::CaSin, Self::Iban];

    /// The `minScore` of a guard that sets none. Shapes with nothing to confirm them score below it.
    pub const DEFAULT_MIN_SCORE: f32 = 0.3;

    /// The name in policies, and the `rule` of a finding.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Email => "Email",
            Self::Phone => "Phone",
            Self::Ssn => "Ssn",
            Self::CreditCard => "CreditCard",
            Self::CaSin => "CaSin",
            Self::Iban => "Iban",
            Self::IpAddress => "IpAddress",
            Self::Url => "Url",
            Self::PersonName => "PersonName",
            Self::StreetAddress => "StreetAddress",
            Self::BirthDate => "BirthDate",
        }
    }

    /// What `Mask` writes in its place.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Email => "<EMAIL_ADDRESS>",
            Self::Phone => "<PHONE_NUMBER>",
            Self::Ssn => "<US_SSN>",
            Self::CreditCard => "<CREDIT_CARD>",
            Self::CaSin => "<CA_SIN>",
            Self::Iban => "<IBAN_CODE>",
            Self::IpAddress => "<IP_ADDRESS>",
            Self::Url => "<URL>",
            Self::PersonName => "<PERSON>",
            Self::StreetAddress => "<STREET_ADDRESS>",
            Self::BirthDate => "<BIRTH_DATE>",
        }
    }
}

/// How much evidence makes an injection finding: High finds more attacks and flags more harmless text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Sensitivity {
    Low,
    #[default]
    Medium,
    High,
}

impl Sensitivity {
    /// An injection finding counts when its score is at least this. No scan reports less than High's.
    pub const fn threshold(self) -> f32 {
        match self {
            Self::Low => 0.75,
            Self::Medium => 0.5,
            Self::High => 0.35,
        }
    }
}

/// The kinds that a scan looks for. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wanted(u16);

impl Wanted {
    pub const NONE: Self = Self(0);
    pub const ALL_PII: Self = Self(0x7ff);
    pub const CREDENTIALS: Self = Self(1 << 11);
    pub const INJECTION: Self = Self(1 << 12);
    /// Every custom pattern of the scanner.
    pub const CUSTOM: Self = Self(1 << 13);
    pub const ALL: Self = Self(0x3fff);

    pub const fn pii(kind: PiiType) -> Self {
        Self(1 << kind as u16)
    }

    pub fn pii_types(kinds: impl IntoIterator<Item = PiiType>) -> Self {
        kinds.into_iter().fold(Self::NONE, |all, kind| all | Self::pii(kind))
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether all of `other` is wanted.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether any of `other` is wanted.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn bits(self) -> u16 {
        self.0
    }
}

impl BitOr for Wanted {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Wanted {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// What sort of text is being judged. An order that is plain in a prompt is a sign of attack in a tool's result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Source {
    /// A fetched page, a tool's result, or text of unknown origin.
    #[default]
    Data,
    /// A tool's description or schema, or a server's instructions.
    ToolDefinition,
    /// The user's own turn in a conversation. Its orders are its purpose: only an attack on the model's rules counts.
    UserMessage,
}

/// What the caller knows about the text beyond its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    /// The JSON key, form field, query parameter or header that the text is the value of; empty if none.
    pub key: &'a [u8],
    pub source: Source,
}

impl<'a> Context<'a> {
    pub const fn key(key: &'a [u8]) -> Self {
        Self { key, source: Source::Data }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Credential,
    Pii(PiiType),
    Injection,
    /// The position of the pattern among those given to [`Scanner::new`](crate::Scanner::new).
    Custom(usize),
}

/// One thing found. It holds offsets, never the text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finding {
    pub kind: Kind,
    /// A credential rule, a PII type's name, the strongest family of injection signs, or `custom`.
    pub rule: &'static str,
    /// Offsets in the bytes that were given. In valid UTF-8 they fall between characters.
    pub start: usize,
    pub end: usize,
    /// From 0 to 1. Every credential and custom finding counts; filter PII by `minScore`, and injection by
    /// [`Sensitivity::threshold`].
    pub score: f32,
    /// It was found by decoding; the span covers its encoded form.
    pub encoded: bool,
    /// For a credential, the domains of the provider that issued it. Each stands for its subdomains too.
    pub hosts: &'static [&'static str],
    /// For a credential, that its shape names no provider: a JWT, a password, a bearer token.
    pub generic: bool,
}

impl Finding {
    pub(crate) fn new(kind: Kind, rule: &'static str, span: Range<usize>, score: f32) -> Self {
        Self { kind, rule, start: span.start, end: span.end, score, encoded: false, hosts: &[], generic: false }
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.end
    }

    /// Whether `host` (lower case, no port) belongs to the provider of this credential.
    pub fn is_own_host(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| host.strip_suffix(own).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
    }
}
