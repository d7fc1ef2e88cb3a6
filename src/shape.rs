//! Reads a value that may be a scalar, a list or a table.
//!
//! An untagged enum would do the same, but it buffers the value, which is slow, and an error inside
//! it loses its message and its key path.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Sends a scalar to `S`, a list to `L` and a table to `T`.
pub enum Shape<S, L, T> {
    Scalar(S),
    List(L),
    Table(T),
}

struct ShapeVisitor<S, L, T>(PhantomData<(S, L, T)>);

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E: Error>(self, value: $kind) -> Result<Self::Value, E> {
            S::deserialize(value.into_deserializer()).map(Shape::Scalar)
        }
    )*};
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de>
    for ShapeVisitor<S, L, T>
{
    type Value = Shape<S, L, T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(items)).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(fields)).map(Shape::Table)
    }
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de>
    for Shape<S, L, T>
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ShapeVisitor(PhantomData))
    }
}
