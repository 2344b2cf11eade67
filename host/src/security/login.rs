//! How a client proves itself to Kafka.

use super::TokenSource;
use crate::config::Secret;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Login {
    #[default]
    None,
    /// PLAIN or SCRAM.
    Password {
        mechanism: &'static str,
        username: String,
        password: Secret,
    },
    Kerberos(Kerberos),
    Token(TokenSource),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kerberos {
    pub service: String,
    pub principal: Option<String>,
    /// The shell command that gets a ticket. Without one, the ticket cache is used as it is.
    pub kinit: Option<String>,
}

impl Kerberos {
    /// With no `keytab`, kinit takes the system's.
    pub fn kinit_command(principal: &str, keytab: Option<&str>) -> String {
        // librdkafka fills `%{...}` before the shell sees the command.
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''").replace("%{", "%''{"));
        let keytab = keytab.map(|keytab| format!(" -t {}", quoted(keytab))).unwrap_or_default();
        format!("kinit -k{keytab} -- {}", quoted(principal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_principal_and_a_keytab_reach_kinit_as_plain_arguments() {
        let (principal, keytab) = ("o'brien $HOME@PLANT", "/keys/new %{sasl.password} \"tab\"");
        let command = Kerberos::kinit_command(principal, Some(keytab));
        assert!(!command.contains("%{"));
        let script = format!("kinit() {{ printf '%s\\n' \"$@\"; }}; {command}");
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("-k\n-t\n{keytab}\n--\n{principal}\n"));
    }
}
