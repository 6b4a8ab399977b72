//! Where a watch keeps its place when the user names no state file.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::path::PathBuf;

use serde_json::json;

use super::wanted::{Wanted, fingerprint};

/// Returns the state file for this kind of handler, this server and caller, and these types and arguments. Returns
/// `None`, with a warning, if the user has no state folder.
pub fn default_state_file(kind: &str, identity: &str, wanted: &[Wanted]) -> Option<PathBuf> {
    let Some(folder) = state_home().map(|home| home.join("mcp-events")) else {
        tracing::warn!(
            "there is no home folder, so this watcher keeps no place; set XDG_STATE_HOME, or give --state"
        );
        return None;
    };
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    // If this fails, so does opening the file, which reports the cause.
    builder.recursive(true).create(&folder).unwrap_or_default();
    Some(folder.join(file_name(kind, identity, wanted)))
}

/// The name is a hash, because the identity and the arguments may hold secrets.
fn file_name(kind: &str, identity: &str, wanted: &[Wanted]) -> String {
    let wanted = BTreeSet::from_iter(
        wanted
            .iter()
            .map(|it| (&it.pattern, &it.arguments.fingerprint)),
    );
    format!(
        "{kind}-{}.state",
        fingerprint(&json!([identity, wanted]).to_string())
    )
}

/// Follows the XDG Base Directory Specification, which says to ignore a relative path, and else the platform's custom.
fn state_home() -> Option<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let in_home = |path| {
        Some(
            std::env::home_dir()
                .filter(|home| home.is_absolute())?
                .join(path),
        )
    };
    variable("XDG_STATE_HOME").or_else(|| {
        if cfg!(windows) {
            variable("LOCALAPPDATA")
        } else if cfg!(target_os = "macos") {
            in_home("Library/Application Support")
        } else {
            in_home(".local/state")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::Arguments;

    /// If the name changed, every watcher would lose its place at an upgrade.
    #[test]
    fn the_name_is_fixed_and_does_not_depend_on_the_order_of_types_or_keys() {
        let shared = Arguments::parse("{}").unwrap();
        for words in [["a", r#"b={"x":1,"y":2}"#], [r#"b={"y": 2, "x": 1}"#, "a"]] {
            let wanted = words.map(|word| Wanted::parse(word, &shared).unwrap());
            assert_eq!(
                file_name("exec", "me", &wanted),
                "exec-96c2fda115092aceed06b5f837795680.state"
            );
        }
    }
}
