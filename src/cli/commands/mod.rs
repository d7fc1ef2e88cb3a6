//! One file for each command.

pub mod baseline;
pub mod compare;
pub mod doctor;
pub mod gate;
pub mod history;
pub mod init;
pub mod job;
pub mod merge;
pub mod plan;
pub mod report;
pub mod rerun;
pub mod resume;
pub mod run;
pub mod sim;
