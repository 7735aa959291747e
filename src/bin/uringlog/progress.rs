//! Progress on standard error, which is drawn only on a terminal.

use std::time::Duration;
use std::{io, thread};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::FileType;

use crate::threads;

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid constants");
    bar.with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
}

/// For work whose size is unknown.
pub fn spinner(message: String) -> ProgressBar {
    let bar = styled(ProgressBar::new_spinner(), "{spinner} {msg} {elapsed}").with_message(message);
    if !bar.is_hidden() {
        // indicatif's own ticker panics if it cannot have a thread.
        let ticked = bar.downgrade();
        let _it_may_stand_still = threads::start(move || {
            while ticked.upgrade().inspect(ProgressBar::tick).is_some() {
                thread::sleep(Duration::from_millis(200));
            }
        });
    }
    bar
}

/// `unit` is `bytes` or `records`.
pub fn meter(unit: &str, total: Option<u64>, is_wanted: bool) -> ProgressBar {
    let done = if unit == "bytes" { "{bytes}, {bytes_per_sec}" } else { "{human_pos} records" };
    match total {
        _ if !is_wanted => ProgressBar::hidden(),
        Some(total) => {
            styled(ProgressBar::new(total), &format!("[{{bar:30}}] {done}, {{eta}} left"))
        }
        None => styled(ProgressBar::no_length(), &format!("{done}, {{elapsed}}")),
    }
}

/// Whether results go to a file, and so cannot end up on the terminal through a pipe.
pub fn stdout_is_file() -> bool {
    rustix::fs::fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file())
}
