//! Paths on the wire, for `#[serde(with)]`. serde's own form refuses one that is not UTF-8.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) trait Paths {
    type Wire: Serialize + DeserializeOwned;
    fn to_wire(&self) -> Self::Wire;
    fn from_wire(wire: Self::Wire) -> Self;
}

impl Paths for PathBuf {
    type Wire = OsString;

    fn to_wire(&self) -> OsString {
        self.into()
    }

    fn from_wire(wire: OsString) -> Self {
        wire.into()
    }
}

impl Paths for Option<PathBuf> {
    type Wire = Option<OsString>;

    fn to_wire(&self) -> Self::Wire {
        self.as_ref().map(OsString::from)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.map(PathBuf::from)
    }
}

impl Paths for Vec<PathBuf> {
    type Wire = Vec<OsString>;

    fn to_wire(&self) -> Self::Wire {
        self.iter().map(OsString::from).collect()
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.into_iter().map(PathBuf::from).collect()
    }
}

pub(super) fn serialize<S: Serializer>(
    paths: &impl Paths,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    paths.to_wire().serialize(serializer)
}

pub(super) fn deserialize<'de, P: Paths, D: Deserializer<'de>>(source: D) -> Result<P, D::Error> {
    P::Wire::deserialize(source).map(P::from_wire)
}
