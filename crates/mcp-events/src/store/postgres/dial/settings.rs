//! libpq's connection settings, from a URL and the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;

/// The settings that are passed on to the driver, because it reads them as libpq does.
const FOR_THE_DRIVER: &[&str] = &[
    "application_name",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "user",
];
const READ_HERE: &[&str] = &[
    "channel_binding",
    "fallback_application_name",
    "gssencmode",
    "keepalives_count",
    "passfile",
    "ssl_max_protocol_version",
    "ssl_min_protocol_version",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
];
/// Settings that are accepted and ignored. Hosting providers put them in URLs for Prisma and other drivers. None of
/// them concerns security, or changes what a store does.
const FOR_OTHERS: &[&str] = &[
    "client_encoding",
    "connection_limit",
    "pgbouncer",
    "pool_mode",
    "pool_timeout",
    "schema",
    "sslcompression",
    "supa",
    "uselibpqcompat",
];
/// Security settings that libpq supports and this client does not, so they are refused. `service` is among them because
/// a service file may ask for any security check.
const UNMET_DEMANDS: &[&str] = &[
    "require_auth",
    "requirepeer",
    "service",
    "sslcertmode",
    "sslcrl",
    "sslcrldir",
    "sslpassword",
];
/// Environment variables, each with the setting that it supplies when the URL does not have that setting.
const VARIABLES: &[(&str, &str)] = &[
    ("PGAPPNAME", "application_name"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGDATABASE", "dbname"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGOPTIONS", "options"),
    ("PGPASSFILE", "passfile"),
    ("PGPASSWORD", "password"),
    ("PGPORT", "port"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSERVICE", "service"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLSNI", "sslsni"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGUSER", "user"),
];

/// Connection settings, by their libpq names. The type has no `Debug`, because it holds the password.
///
/// Each error is a text that completes a sentence beginning "the store's URL".
#[derive(Clone)]
pub(super) struct Settings {
    values: BTreeMap<String, String>,
    home: Option<PathBuf>,
}

impl Settings {
    pub(super) fn read(
        url: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let mut settings = Self {
            values: BTreeMap::new(),
            home: variable("HOME").map(Into::into),
        };
        // `PGREQUIRESSL` is libpq's deprecated form of sslmode. It is read first, so that any other form overrides it.
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            settings.set("sslmode", "require");
        }
        for (name, setting) in VARIABLES {
            settings.set(setting, &variable(name).unwrap_or_default());
        }
        let (address, parameters) = url.split_once('?').unwrap_or((url, ""));
        settings
            .read_address(address)
            .ok_or("is not a valid PostgreSQL URL")?;
        // To libpq a plus sign is itself, and not a space as in a form.
        let parameters = parameters.replace('+', "%2B");
        let parameters: Vec<_> = url::form_urlencoded::parse(parameters.as_bytes()).collect();
        let has_mode = parameters.iter().any(|(name, _)| name == "sslmode");
        for (name, value) in &parameters {
            match (&**name, &**value) {
                ("ssl", _) if has_mode => {}
                ("ssl", "true" | "1") => settings.set("sslmode", "require"),
                ("ssl", "false" | "0") => settings.set("sslmode", "disable"),
                ("ssl", mode) => settings.set("sslmode", mode),
                // Refuse unknown names, because ignoring a misspelt sslmode would turn certificate checks off.
                _ if !is_known(name) => return Err(unknown(name)),
                _ => settings.set(name, value),
            }
        }
        match UNMET_DEMANDS
            .iter()
            .find(|name| settings.get(name).is_some())
        {
            Some(name) => Err(format!(
                "asks for {name}, which is not supported; it is not ignored, since it is about security"
            )),
            None => Ok(settings),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Returns the path of one of libpq's files in the user's home directory, if the file exists.
    pub(super) fn file_at_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path)).filter(|path| path.exists())
    }

    /// Splits the settings into one set for each host that they list.
    pub(super) fn for_each_host(&self) -> Result<Vec<Self>, String> {
        let lists = ["host", "hostaddr", "port"].map(|name| {
            (
                name,
                Vec::from_iter(self.get(name).into_iter().flat_map(|it| it.split(','))),
            )
        });
        let count = lists[0].1.len().max(lists[1].1.len()).max(1);
        let mut hosts = vec![self.clone(); count];
        for (name, values) in lists {
            if values.is_empty() || (name == "port" && values.len() == 1) {
                continue;
            }
            if values.len() != count {
                return Err(format!(
                    "has {count} hosts, and {} values for {name}",
                    values.len()
                ));
            }
            for (host, value) in hosts.iter_mut().zip(values) {
                host.values.remove(name);
                host.set(name, value);
            }
        }
        Ok(hosts)
    }

    /// Returns the driver's config, with every setting except those for TLS.
    pub(super) fn driver_config(&self) -> Result<Config, String> {
        let quoted = |name: &&str| {
            let value = self.get(name)?.replace('\\', r"\\").replace('\'', r"\'");
            Some(format!("{name}='{value}' "))
        };
        let text: String = FOR_THE_DRIVER.iter().filter_map(quoted).collect();
        let invalid = |error| format!("is wrong: {}", super::describe(&error));
        let mut config: Config = text.parse().map_err(invalid)?;
        if self.get("host").is_none() {
            // The driver's TLS needs a name for an address.
            config.host(self.get("hostaddr").unwrap_or_else(|| self.local_host()));
        }
        if self.get("application_name").is_none() {
            config.application_name(
                self.get("fallback_application_name")
                    .unwrap_or("mcp-events"),
            );
        }
        if self.get("password").is_none()
            && let Some(password) = self.saved_password()
        {
            config.password(password);
        }
        if let Some(count) = self.number("keepalives_count")? {
            config.keepalives_retries(count);
        }
        if let Some(milliseconds) = self.number("tcp_user_timeout")? {
            config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
        }
        match self.get("target_session_attrs") {
            None | Some("any" | "read-write" | "primary") => {
                config.target_session_attrs(tokio_postgres::config::TargetSessionAttrs::ReadWrite);
            }
            Some(other) => {
                return Err(format!(
                    "has target_session_attrs={other:?}, but the store needs a primary; write read-write"
                ));
            }
        }
        Ok(config)
    }

    /// Sets a value. An empty value is ignored.
    fn set(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.values.insert(name.into(), value.into());
        }
    }

    /// Reads the part of the URL before the `?`. `url::Url` cannot parse that part, because it may list several hosts.
    fn read_address(&mut self, address: &str) -> Option<()> {
        let decoded = |text| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8()
                .ok()
        };
        let (_, rest) = address.split_once("://")?;
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (mut hosts, mut ports) = (Vec::new(), Vec::new());
        for server in servers.split(',') {
            let with_port = server.rsplit_once(':').filter(|_| !server.ends_with(']'));
            let (host, port) = with_port.unwrap_or((server, ""));
            // A bad port is most likely part of a password that has a `/` or `?` which is not percent-encoded.
            if !port.is_empty() && port.parse::<u16>().is_err() {
                return None;
            }
            hosts.push(decoded(host.trim_matches(['[', ']']))?);
            ports.push(port);
        }
        self.set("host", &hosts.join(","));
        self.set("port", &ports.join(","));
        self.set("user", &decoded(user)?);
        self.set("password", &decoded(password)?);
        self.set("dbname", &decoded(database)?);
        Some(())
    }

    fn number(&self, name: &str) -> Result<Option<u32>, String> {
        let number = self.get(name).map(str::parse).transpose();
        number.map_err(|_| format!("has a {name} that is no whole number"))
    }

    fn port(&self) -> &str {
        self.get("port").unwrap_or("5432")
    }

    /// Returns the default host: the folder of a local server's socket if there is one, and otherwise `localhost`.
    fn local_host(&self) -> &'static str {
        let has_socket = |folder: &&str| {
            Path::new(folder)
                .join(format!(".s.PGSQL.{}", self.port()))
                .exists()
        };
        ["/var/run/postgresql", "/tmp"]
            .into_iter()
            .find(has_socket)
            .unwrap_or("localhost")
    }

    /// Looks the password up in the password file, whose lines are `host:port:database:user:password`.
    fn saved_password(&self) -> Option<String> {
        let path = self
            .get("passfile")
            .map(PathBuf::from)
            .or_else(|| self.file_at_home(".pgpass"))?;
        let host = self
            .get("host")
            .or(self.get("hostaddr"))
            .unwrap_or("localhost");
        let user = self.get("user").unwrap_or_default();
        let wanted = [host, self.port(), self.get("dbname").unwrap_or(user), user];
        std::fs::read_to_string(path)
            .ok()?
            .lines()
            .find_map(|line| {
                let mut fields = escaped_fields(line).into_iter();
                let is_match = wanted
                    .iter()
                    .all(|wanted| fields.next().is_some_and(|it| it == "*" || it == *wanted));
                fields.next().filter(|_| is_match)
            })
    }
}

/// Returns the description of a problem with the URL, or a vaguer text if the description could quote part of a
/// password.
pub(super) fn without_password(url: &str, problem: String) -> String {
    if !may_have_split_password(url) {
        return problem;
    }
    "is not a valid PostgreSQL URL, and the cause is left out because it could quote the password; \
     percent-encode each /, ?, & and @ in the user and the password"
        .into()
}

/// Whether part of a password may have been parsed as something else. That happens when the password has a `/`, `?` or
/// `&` that is not percent-encoded.
fn may_have_split_password(url: &str) -> bool {
    let (_, rest) = url.split_once("://").unwrap_or(("", url));
    let (_, after_hosts) = rest.split_once(['/', '?']).unwrap_or_default();
    if after_hosts.contains('@') {
        return true;
    }
    let (_, parameters) = rest.split_once('?').unwrap_or_default();
    url::form_urlencoded::parse(parameters.as_bytes())
        .skip_while(|(name, _)| name != "password")
        .any(|(name, _)| name != "ssl" && !is_known(&name))
}

fn is_known(name: &str) -> bool {
    [FOR_THE_DRIVER, READ_HERE, FOR_OTHERS, UNMET_DEMANDS]
        .iter()
        .any(|names| names.contains(&name))
}

fn unknown(name: &str) -> String {
    let known = [READ_HERE, FOR_THE_DRIVER].concat().join(", ");
    format!("has {name:?}, which is none of {known}")
}

fn escaped_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

/// Parses the input both as a store's URL and as a line of a password file.
#[cfg(fuzzing)]
pub(crate) fn fuzz(text: &str) {
    escaped_fields(text);
    // Skip `driver_config` if the input names a password file, because it would read that file.
    match Settings::read(text, |_| None) {
        Ok(settings) if settings.get("passfile").is_none() => {
            for host in settings.for_each_host().unwrap_or_default() {
                drop(host.driver_config());
            }
        }
        Ok(_) => {}
        Err(problem) => drop(without_password(text, problem)),
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::Host;

    use super::super::Dialer;
    use super::*;

    fn config(url: &str) -> Result<Config, String> {
        Ok(configs(url)?.remove(0))
    }

    fn configs(url: &str) -> Result<Vec<Config>, String> {
        let settings = Settings::read(url, |name| (name == "PGPORT").then(|| "6432".into()))?;
        settings
            .for_each_host()?
            .iter()
            .map(Settings::driver_config)
            .collect()
    }

    #[test]
    fn a_plus_sign_in_a_parameter_is_no_space() {
        assert_eq!(
            config("postgres://h/d?password=a+b")
                .unwrap()
                .get_password(),
            Some(&b"a+b"[..])
        );
    }

    #[test]
    fn a_url_is_read_as_hosts_print_it() {
        let one = config(
            "postgresql+asyncpg://a%40b:p'%5C:@db.example/app?pgbouncer=true&connect_timeout=15",
        )
        .unwrap();
        assert_eq!(
            (one.get_user(), one.get_password()),
            (Some("a@b"), Some(&br"p'\:"[..]))
        );
        assert_eq!(
            (one.get_dbname(), one.get_ports()),
            (Some("app"), &[6432][..])
        );
        assert_eq!(one.get_connect_timeout(), Some(&Duration::from_secs(15)));
        assert_eq!(one.get_application_name(), Some("mcp-events"));

        let two =
            configs("postgres://a:1,[::1]/app?target_session_attrs=primary&application_name=x")
                .unwrap();
        assert_eq!(
            (two[0].get_hosts(), two[0].get_ports()),
            (&[Host::Tcp("a".into())][..], &[1][..])
        );
        assert_eq!(
            (two[1].get_hosts(), two[1].get_ports()),
            (&[Host::Tcp("::1".into())][..], &[][..])
        );
        assert_eq!(two[1].get_application_name(), Some("x"));
    }

    #[test]
    fn no_variable_that_asks_for_security_is_ignored() {
        let read = |url, given: &[(&str, &str)]| {
            let variable = |name: &str| Some(given.iter().find(|it| it.0 == name)?.1.to_owned());
            Settings::read(url, variable)
        };
        let mode = |url, given| read(url, given).unwrap().get("sslmode").map(str::to_owned);
        let (url, required) = ("postgres://h/d", ("PGREQUIRESSL", "1"));
        assert_eq!(mode(url, &[("PGREQUIRESSL", "0")]), None);
        let (alone, beside) = ([required], [required, ("PGSSLMODE", "verify-full")]);
        assert_eq!(mode(url, &alone).unwrap(), "require");
        assert_eq!(mode(url, &beside).unwrap(), "verify-full");
        for name in ["PGREQUIREPEER", "PGSERVICE", "PGSSLCERTMODE", "PGSSLCRLDIR"] {
            assert!(read(url, &[(name, "x")]).is_err(), "{name}");
        }
    }

    #[test]
    fn what_is_unknown_or_cannot_be_met_is_refused_by_name_and_without_the_password() {
        for (url, cause) in [
            ("postgres://u:hunter2@h/d?sslmod=require", "\"sslmod\""),
            ("postgres://u:hunter2@h/d?sslcrl=revoked.pem", "sslcrl"),
            (
                "postgres://u:hunter2@h/d?target_session_attrs=standby",
                "needs a primary",
            ),
            (
                "postgres://u:hunter2@h/d?connect_timeout=soon",
                "connect_timeout",
            ),
            ("postgres://u:x?hunter2@h/d", "not a valid"),
        ] {
            let refusal = config(url).unwrap_err();
            assert!(
                refusal.contains(cause) && !refusal.contains("hunter2"),
                "{refusal}"
            );
        }
    }

    #[tokio::test]
    async fn no_part_of_a_password_that_is_not_percent_encoded_reaches_an_error() {
        for url in [
            "postgres://u:123?hunter2@h/d",
            "postgres://u:p@ss?hunter2@h/d",
            "postgres://u:123/a?hunter2=b&c@h/d",
            "postgres://u:123?target_session_attrs=hunter2@h/d",
            "postgres://u@h/d?password=a&hunter2",
        ] {
            // Each URL is refused before any connection is tried.
            assert!(config(url).is_err(), "{url}");
            let refusal = Dialer::start(url).await.err().unwrap().to_string();
            assert!(
                refusal.contains("percent-encode") && !refusal.contains("hunter2"),
                "{refusal}"
            );
        }
    }

    #[test]
    fn addresses_with_no_host_stand_for_their_hosts() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut file, b"localhost:*:*:*:other\n127.0.0.2:*:*:*:own\n")
            .unwrap();
        let path = file.path().display();
        let url = format!("postgres:///d?user=u&hostaddr=127.0.0.2,127.0.0.3&passfile={path}");
        let two = configs(&url).unwrap();
        assert_eq!(two[1].get_hosts(), [Host::Tcp("127.0.0.3".into())]);
        assert_eq!(
            (two[0].get_password(), two[1].get_password()),
            (Some(&b"own"[..]), None)
        );
    }

    #[test]
    fn a_parameter_may_have_an_at_sign() {
        let config = config("postgres://h:5432/d?user=me@example").unwrap();
        assert_eq!(config.get_user(), Some("me@example"));
    }

    #[test]
    fn the_password_file_is_used_when_the_url_has_none() {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(
            home.path().join(".pgpass"),
            "other:*:*:*:no\r\nh:5432:*:u:a\\:b\r\n",
        )
        .unwrap();
        let variable = |name: &str| (name == "HOME").then(|| home.path().display().to_string());
        let config = Settings::read("postgres://u@h/d", variable)
            .unwrap()
            .driver_config()
            .unwrap();
        assert_eq!(config.get_password(), Some(&b"a:b"[..]));
    }
}
