//! Logins: a credential may go home, in a place that is made for it, and nowhere else.

mod places;
mod sites;
mod verdict;

pub use places::{
    LoginBody, has_signature, is_brokered_header, is_key_field, is_login_header, is_login_parameter, is_signed,
};
pub use sites::{Namer, Sites};
pub use verdict::{Credential, Standing};
