//! Prints the times of a cron line, one a line, that are later than `FROM` and earlier than `UNTIL`.
//!
//! ```sh
//! cargo run --example schedule -- '30 2 * * *' Europe/Paris 2027-03-27T00:00Z 2027-03-30T00:00Z
//! ```

use std::error::Error;
use std::io::{BufWriter, Write};

use jiff::Timestamp;
use mcp_events_sources::Schedule;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [line, zone, from, until] = arguments.as_slice() else {
        return Err("usage: schedule LINE ZONE FROM UNTIL".into());
    };
    let schedule = Schedule::new(line, Some(zone), false)?;
    let (from, until): (Timestamp, Timestamp) = (from.parse()?, until.parse()?);

    let times = std::iter::successors(schedule.after(from), |time| schedule.after(*time));
    let mut output = BufWriter::new(std::io::stdout().lock());
    for time in times.take_while(|time| *time < until) {
        writeln!(output, "{time}")?;
    }
    Ok(output.flush()?)
}
