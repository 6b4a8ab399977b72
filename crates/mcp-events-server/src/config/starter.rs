//! The configs that `init`, `dev`, `source add` and `serve --domain` write.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use mcp_events_util::ids::random_token;

const SERVER: &str = include_str!("starter/server.toml");
const TEMPLATE: &str = include_str!("starter/template.toml");
pub(super) const DEMO: &str = include_str!("starter/demo.toml");
const WATCHING: &str = include_str!("starter/watching.toml");
const SOURCE: &str = include_str!("starter/source.toml");
const SIGN_IN: &str =
    "# Its holder can sign ChatGPT or another client in, by pasting it on this server's page.
sign_in = true";
const LINK: &str = "# It also works as <public_url>/mcp/<token>, for a client that does not sign in. That URL is a secret.
link = true";
const NO_PUBLIC_URL: &str = r#"# public_url = "https://events.example.com""#;

pub struct Starter {
    /// The subscriber's token.
    pub token: String,
    pub text: String,
}

impl Starter {
    /// Makes a config with no event type, and a comment that shows how to add one.
    pub fn empty() -> Self {
        Self::ending_with(TEMPLATE)
    }

    /// Makes a config with three demo event types.
    pub fn demo() -> Self {
        Self::ending_with(DEMO)
    }

    /// Makes a config with the sources `web` and `clock`, so that an agent can be asked to watch something at once.
    pub fn watching() -> Self {
        Self::ending_with(WATCHING)
    }

    /// Makes a config with one source. `secret` is the value of the source's `secret` key.
    pub fn with_source(provider: &str, secret: &toml::Value) -> Self {
        Self::ending_with(
            &SOURCE
                .replace("{provider}", provider)
                .replace("{secret}", &secret.to_string()),
        )
    }

    pub fn set_public_url(&mut self, url: &str) {
        self.text = self.text.replace(
            NO_PUBLIC_URL,
            &format!("public_url = {}", toml::Value::from(url)),
        );
    }

    /// Makes the token work in a URL, in place of the sign-in.
    pub fn set_link(&mut self) {
        self.text = self.text.replace(SIGN_IN, LINK);
    }

    /// Writes the config to a new file that only its owner can read. Fails with `AlreadyExists` rather than overwrite.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options
            .write(true)
            .create_new(true)
            .open(path)?
            .write_all(self.text.as_bytes())
    }

    fn ending_with(rest: &str) -> Self {
        let token = random_token();
        Self {
            text: SERVER
                .replace("{admin_token}", &random_token())
                .replace("{token}", &token)
                .replace("{way_in}", SIGN_IN)
                + rest,
            token,
        }
    }
}
