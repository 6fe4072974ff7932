//! The chips, on which HCCL's requirements depend.

use std::fmt;
use std::ops::{BitAnd, BitOr, Not};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text;

/// A generation of Ascend NPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Chip {
    /// The first 910, also called 910A.
    #[serde(rename = "910")]
    Ascend910,
    /// 910B, in Atlas A2 products.
    #[serde(rename = "910B")]
    Ascend910B,
    /// 910_93, in Atlas A3 products.
    #[serde(rename = "910_93")]
    Ascend910_93,
    /// 310P, in Atlas 300I cards.
    #[serde(rename = "310P")]
    Ascend310P,
    /// 950, which reads only 2.0 tables.
    #[serde(rename = "950")]
    Ascend950,
}

impl Chip {
    pub(crate) const ALL: [Chip; 5] =
        [Self::Ascend910, Self::Ascend910B, Self::Ascend910_93, Self::Ascend310P, Self::Ascend950];

    /// The chip's name, as in `--chip`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ascend910 => "910",
            Self::Ascend910B => "910B",
            Self::Ascend910_93 => "910_93",
            Self::Ascend310P => "310P",
            Self::Ascend950 => "950",
        }
    }

    pub(crate) fn highest_device_id(self) -> u32 {
        match self {
            Self::Ascend910 => 7,
            Self::Ascend910B | Self::Ascend910_93 => 15,
            Self::Ascend310P => 31,
            Self::Ascend950 => 64,
        }
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The error for an unknown [`Chip`] name.
#[derive(Debug, thiserror::Error)]
#[error("{} is not a chip; the chips are 910, 910B (A2), 910_93 (A3), 310P and 950", text::quoted(.0))]
pub struct UnknownChip(String);

impl FromStr for Chip {
    type Err = UnknownChip;

    /// Also accepts the product names, and the models that `npu-smi` prints.
    fn from_str(name: &str) -> Result<Self, UnknownChip> {
        let upper = name.to_ascii_uppercase();
        match upper.trim_start_matches("ASCEND").trim() {
            "910" | "910A" | "910PROA" | "910PROB" | "910PREMIUMA" => Ok(Self::Ascend910),
            "A3" | "910C" => Ok(Self::Ascend910_93),
            "A2" => Ok(Self::Ascend910B),
            "A5" => Ok(Self::Ascend950),
            model if model.starts_with("910_93") => Ok(Self::Ascend910_93),
            model if model.starts_with("910B") => Ok(Self::Ascend910B),
            model if model.starts_with("310P") => Ok(Self::Ascend310P),
            model if model.starts_with("950") => Ok(Self::Ascend950),
            _ => Err(UnknownChip(name.to_owned())),
        }
    }
}

/// A set of chips.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Chips(u8);

impl Chips {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Chip::ALL.len()) - 1);
    pub const A910: Self = Self::only(Chip::Ascend910);
    pub const A2: Self = Self::only(Chip::Ascend910B);
    pub const A3: Self = Self::only(Chip::Ascend910_93);
    pub const A310P: Self = Self::only(Chip::Ascend310P);
    pub const A950: Self = Self::only(Chip::Ascend950);

    pub const fn only(chip: Chip) -> Self {
        Self(1 << chip as u8)
    }

    pub fn matching(test: impl Fn(Chip) -> bool) -> Self {
        Self::ALL
            .iter()
            .filter(|chip| test(*chip))
            .fold(Self::NONE, |set, chip| set | Self::only(chip))
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = Chip> {
        Chip::ALL.into_iter().filter(move |chip| self.overlaps(Self::only(*chip)))
    }
}

impl BitOr for Chips {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Chips {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Chips {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0 & Self::ALL.0)
    }
}

impl fmt::Display for Chips {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&text::list(self.iter(), Chip::ALL.len()))
    }
}
