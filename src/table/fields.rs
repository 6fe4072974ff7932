//! The keys that the model has no name for, carried along so that none is lost.

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Fields(Vec<CarriedField>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CarriedField {
    pub key: String,
    /// The value as JSON, with no white space and with sorted keys, so that equal values are equal
    /// text.
    pub json: String,
    /// Whether HCCL acts on the value, as on a port. Other fields only enter its checksum.
    pub is_read: bool,
}

impl Fields {
    pub fn push(&mut self, key: &str, json: String, is_read: bool) {
        self.0.push(CarriedField { key: key.to_owned(), json, is_read });
    }

    pub fn retain(&mut self, keep: impl Fn(&CarriedField) -> bool) {
        self.0.retain(keep);
    }

    pub fn get(&self, key: &str) -> Option<&CarriedField> {
        self.0.iter().find(|field| field.key == key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &CarriedField> {
        self.0.iter()
    }
}
