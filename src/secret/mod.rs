//! Keeps keys, secret headers and private prompts out of everything that is printed or saved.

mod names;
mod quotations;
mod redactor;

pub use names::{is_credential_name, is_secret_name, means_no_key};
pub use quotations::without_quotations;
pub use redactor::{HIDDEN, Redactor};
