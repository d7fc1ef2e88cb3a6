//! The cells of a plan that a gate holds its other cells against.

use std::fmt;

use itertools::Itertools;

use crate::json::{Object, to_text};
use crate::plan::{ValueOrTable, is_among};
use crate::results::key_without;

/// Some axes, each with a value. A cell's reference has those values, and is like it on every other axis.
#[derive(Clone, PartialEq)]
pub struct Against(Object);

impl Against {
    pub fn new(written: &ValueOrTable<String, Object>) -> Self {
        match written {
            ValueOrTable::Plain(endpoint) => Self::endpoint(endpoint),
            ValueOrTable::Table(values) => Self(values.clone()),
        }
    }

    pub fn endpoint(name: &str) -> Self {
        Self(Object::from_iter([("endpoint".to_owned(), name.into())]))
    }

    pub fn axes(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    /// Whether both sides do the same work, on two servers.
    pub fn is_endpoint(&self) -> bool {
        self.axes() == ["endpoint"]
    }

    pub fn is_reference(&self, axes: &Object) -> bool {
        self.0.iter().all(|(axis, wanted)| {
            axes.get(axis)
                .is_some_and(|value| is_among(value, std::slice::from_ref(wanted)))
        })
    }

    /// Text that is equal for a cell and its reference.
    pub fn key(&self, axes: &Object) -> String {
        key_without(axes, &self.axes())
    }
}

impl fmt::Display for Against {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut values = self.0.iter().map(|(axis, value)| match self.is_endpoint() {
            true => to_text(value),
            false => format!("{axis}={}", to_text(value)),
        });
        f.write_str(&values.join(" "))
    }
}
