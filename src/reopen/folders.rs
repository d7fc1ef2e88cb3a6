//! Finds the sittings in some files and folders.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::error::ReopenError;
use super::reanalysis::{check_whole, open_sittings};
use crate::results::Results;

/// In a folder, a file with another extension is not even opened, since it may be a model's weights.
const EXTENSIONS: [&str; 3] = ["jsonl", "ndjson", "json"];

/// Something that gave no sitting.
#[derive(Debug, thiserror::Error)]
pub enum PassedOver {
    #[error("{} is not a results file", .0.display())]
    Stray(PathBuf),
    #[error("{} is one shard; `merge` the shards first", .0.display())]
    Shard(PathBuf),
    #[error("{} repeats a sitting that has been read", .0.display())]
    Repeat(PathBuf),
    #[error(transparent)]
    Unreadable(ReopenError),
}

/// Gives `visit` every sitting, in the order of the files' names. Folders are searched to any depth,
/// but for what is hidden.
pub fn visit_sittings(paths: &[PathBuf], mut visit: impl FnMut(Result<Results, PassedOver>)) {
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for path in paths {
        // A file that was named may be a pipe, and may have any name.
        if !path.is_dir() {
            visit_file(path, &mut |sitting| {
                visit(sitting.map_err(PassedOver::Unreadable))
            });
            continue;
        }
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name();
        for entry in entries.into_iter().filter_entry(is_shown) {
            match entry {
                Err(error) => visit(Err(PassedOver::Unreadable(error.into()))),
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if !may_be_results(&entry) => {
                    visit(Err(PassedOver::Stray(entry.into_path())))
                }
                Ok(entry) => visit_file(entry.path(), &mut |sitting| {
                    visit(sitting.map_err(|error| passed_over(entry.path(), error)))
                }),
            }
        }
    }
}

fn may_be_results(entry: &walkdir::DirEntry) -> bool {
    let extension = entry.path().extension().unwrap_or_default();
    entry.file_type().is_file()
        && EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
}

fn visit_file(path: &Path, visit: &mut dyn FnMut(Result<Results, ReopenError>)) {
    match open_sittings(path) {
        Ok(sittings) => {
            for sitting in sittings {
                visit(sitting.and_then(check_whole));
            }
        }
        Err(error) => visit(Err(error)),
    }
}

fn passed_over(path: &Path, error: ReopenError) -> PassedOver {
    match error {
        ReopenError::Read(error) if error.is_not_results() => PassedOver::Stray(path.into()),
        ReopenError::OneShard { .. } => PassedOver::Shard(path.into()),
        error => PassedOver::Unreadable(error),
    }
}

/// Every sitting once, oldest first. Damaged results are an error, since a verdict would rest on
/// fewer sittings than were given. `note` is told of anything else that is passed over.
pub fn open_baseline(
    paths: &[PathBuf],
    mut note: impl FnMut(PassedOver),
) -> Result<Vec<Results>, ReopenError> {
    let mut sittings: Vec<Results> = Vec::new();
    let mut first_error = None;
    visit_sittings(paths, |found| match found {
        Ok(mut sitting) => match sittings
            .iter_mut()
            .find(|kept| kept.is_same_sitting(&sitting))
        {
            Some(kept) => {
                // One of them may be from before a `resume`.
                if sitting.runs.len() > kept.runs.len() {
                    std::mem::swap(kept, &mut sitting);
                }
                note(PassedOver::Repeat(sitting.path));
            }
            None => sittings.push(sitting),
        },
        Err(PassedOver::Unreadable(error)) => {
            first_error.get_or_insert(error);
        }
        Err(other) => note(other),
    });
    if let Some(error) = first_error {
        return Err(error);
    }
    if sittings.is_empty()
        && let Some(path) = paths.first()
    {
        return Err(ReopenError::NoResults(path.clone()));
    }
    sittings.sort_by_key(|sitting| sitting.header.began());
    Ok(sittings)
}
