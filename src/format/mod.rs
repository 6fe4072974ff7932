//! Bytes to a [`Document`], the model to bytes, the JSON Schemas and HCCL's checksum.

mod canonical;
mod decode;
mod dialects;
mod document;
mod escapes;
mod indent;
mod locate;
mod node;
mod raw;
mod reader;
mod slip;

pub(crate) use canonical::{canonical_json, canonical_members};
pub(crate) use decode::decode;
pub use dialects::schema;
pub use document::Document;
pub(crate) use locate::{Locator, pointer_step};
pub(crate) use node::Node;
pub(crate) use raw::{Kind, Span};
pub(crate) use reader::{Breakage, BreakageKind, InputLimit};
pub(crate) use slip::{Edit, Slip, SlipKind};
