//! Keeps keys, secret headers and private prompts out of everything that is printed or saved.

mod credentials;
mod names;
mod quotations;
mod redactor;

pub use credentials::{CredentialSearch, PUBLIC_PARAMETER};
pub use names::{
    is_credential_name, is_secret_name, is_setting_a_credential, looks_generated, means_no_key,
};
pub use quotations::{without_quotations, without_quotations_of};
pub use redactor::{
    HIDDEN, has_secrets, protect, protect_from_echo, redact, redact_echo, redact_echo_in_json,
};
