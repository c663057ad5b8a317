//! When maintenance windows are open.

use jiff::{Timestamp, ToSpan, civil::Date};

use crate::Window;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    Always,
    OpenUntil(Timestamp),
    ClosedUntil(Timestamp),
}

impl Calendar {
    pub fn at(windows: &[Window], now: Timestamp) -> Self {
        // Yesterday's window may still be open, and the next may be a week away. Look twice as far
        // each way, since a clock change can skip a whole window.
        let openings = windows.iter().flat_map(|window| {
            let today = now.to_zoned(window.time_zone.0.clone()).date();
            (-2..=14).filter_map(move |days| opening(window, today.checked_add(days.days()).ok()?))
        });
        match openings.filter(|(_, end)| *end > now).min() {
            None => Self::Always,
            Some((start, end)) if start <= now => Self::OpenUntil(end),
            Some((start, _)) => Self::ClosedUntil(start),
        }
    }
}

/// The start and end of the window that opens on `date`. Both are wall-clock times, so the window
/// is an hour longer or shorter on the night of a clock change.
fn opening(window: &Window, date: Date) -> Option<(Timestamp, Timestamp)> {
    let weekday = date.weekday().to_monday_zero_offset();
    if !window.days.is_empty() && window.days.iter().all(|day| *day as i8 != weekday) {
        return None;
    }
    let last_date = if window.end > window.start { date } else { date.tomorrow().ok()? };
    let moment = |date: Date, time| window.time_zone.0.to_timestamp(date.to_datetime(time)).ok();
    // A start in the hour that a clock skips moves on by that hour, perhaps past the end.
    moment(date, window.start).zip(moment(last_date, window.end)).filter(|(start, end)| start < end)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{Calendar::*, *};

    fn nights_from(day: &str) -> [Window; 1] {
        [from_value(
            json!({"days": [day], "start": "22:00", "end": "04:00", "timeZone": "Europe/Berlin"}),
        )
        .unwrap()]
    }

    fn time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_on_which_it_opens() {
        let windows = nights_from("Fri");
        for (friday, saturday, offset) in
            [("2027-03-26", "2027-03-27", "+01"), ("2027-10-29", "2027-10-30", "+02")]
        {
            let on = |date, clock| time(&format!("{date}T{clock}{offset}"));
            assert_eq!(
                Calendar::at(&windows, on(friday, "01:00")),
                ClosedUntil(on(friday, "22:00"))
            );
            assert_eq!(
                Calendar::at(&windows, on(saturday, "01:00")),
                OpenUntil(on(saturday, "04:00"))
            );
        }
        assert_eq!(
            Calendar::at(&windows, time("2027-03-27T04:00+01")),
            ClosedUntil(time("2027-04-02T22:00+02"))
        );
    }

    #[test]
    fn a_window_follows_the_wall_clock_through_its_changes() {
        let windows = nights_from("Sat");
        assert_eq!(
            Calendar::at(&windows, time("2027-03-28T01:00+01")),
            OpenUntil(time("2027-03-28T04:00+02"))
        );
        for twice in ["2027-10-31T02:30+02", "2027-10-31T02:30+01"] {
            assert_eq!(Calendar::at(&windows, time(twice)), OpenUntil(time("2027-10-31T04:00+01")));
        }
    }

    #[test]
    fn a_window_in_any_zone_is_open_when_it_says_so_around_every_kind_of_clock_change() {
        let zones = ["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "Pacific/Apia"];
        // By an hour, by half of one, at midnight and by a whole day.
        let jumps = zones.into_iter().flat_map(|name| {
            let zone: crate::Zone = name.parse().unwrap();
            let jumps = zone.0.following(time("2011-06-01T00:00Z")).take(4);
            jumps.map(|jump| (name, jump.timestamp())).collect::<Vec<_>>()
        });
        let times = ["00:00", "00:30", "02:15", "02:45", "03:00", "23:30"];
        for ((zone, jump), start) in jumps.flat_map(|it| times.map(|start| (it, start))) {
            for end in times {
                let windows =
                    [from_value(json!({"start": start, "end": end, "timeZone": zone})).unwrap()];
                for now in (-4..4).map(|half_hours| jump + (30 * half_hours).minutes()) {
                    let (inside, until) = match Calendar::at(&windows, now) {
                        Always => panic!("{windows:?} is ignored at {now}"),
                        OpenUntil(end) => (end - 1.second(), end),
                        ClosedUntil(start) => (start, start),
                    };
                    assert!(now < until && until < now + 72.hours(), "{windows:?} at {now}");
                    assert!(
                        matches!(Calendar::at(&windows, inside), OpenUntil(_)),
                        "{windows:?} at {now}"
                    );
                }
            }
        }
    }
}
