//! `mcp-events completions`

use clap::CommandFactory;
use clap_complete::Shell;
use mcp_events_util::exit::Result;
use mcp_events_util::terminal::say;

use crate::Cli;

/// Print a script that makes a shell complete these commands
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  source <(mcp-events completions bash)\n  \
                        mcp-events completions fish > ~/.config/fish/completions/mcp-events.fish")]
pub(crate) struct Completions {
    /// The shell that will read it
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result {
        // Generate into a buffer, because clap_complete panics if it writes to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "mcp-events", &mut script);
        // For bash, clap_complete 4.6 spells a hyphenated name in two ways, and so completes no flag of any command.
        say(String::from_utf8_lossy(&script)
            .replace("mcp__subcmd__events", "mcp__events")
            .trim_end());
        Ok(())
    }
}
