//! Time zones, from the database that is built in, since the image has none.

use std::{fmt, str::FromStr};

use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::BadValue;
use crate::wire::{schema, stored_as_text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(pub TimeZone);

stored_as_text!(Zone);
schema!(Zone, { "type": "string", "maxLength": 64 });

impl FromStr for Zone {
    type Err = BadValue;

    fn from_str(name: &str) -> Result<Self, BadValue> {
        let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self)
            .ok_or_else(|| BadValue::new(name, "is not an IANA time zone, such as Europe/Berlin"))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or_default())
    }
}
