//! Times and durations, and their form in JSON.

use std::time::{Duration, SystemTime};

/// The time from `earlier` to `later`, or zero if they are in the wrong order.
pub(crate) fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

pub(super) mod rfc3339 {
    use std::time::SystemTime;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH.max(*time)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(source)?).map_err(D::Error::custom)
    }
}

pub(super) mod seconds {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(duration.as_micros() as f64 / 1e6)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(source)?).map_err(D::Error::custom)
    }
}
