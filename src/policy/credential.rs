//! Recognises credentials in the user's settings, by their names and their shapes.

/// Whether the name of a setting or a variable suggests a credential.
pub fn looks_secret(name: &str) -> bool {
    const PARTS: [&str; 7] =
        ["token", "secret", "password", "passwd", "passphrase", "apikey", "authorization"];
    const LAST_WORDS: [&str; 8] = ["key", "pass", "pwd", "pat", "auth", "otp", "cookie", "credentials"];
    let lower = name.to_ascii_lowercase();
    let last_word = lower.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    PARTS.iter().any(|part| lower.contains(part)) || LAST_WORDS.contains(&last_word) || name.ends_with("Key")
}

/// Whether text has a credential in it: in a URL, assigned to a telling name, or in a well-known shape.
pub fn holds_secret(text: &str) -> bool {
    const PREFIXES: [&str; 12] = [
        "ghp_",
        "gho_",
        "ghs_",
        "ghu_",
        "github_pat_",
        "glpat-",
        "npm_",
        "pypi-",
        "sk-",
        "xox",
        "AKIA",
        "eyJ",
    ];
    let words =
        || text.split(|c: char| c.is_whitespace() || "\"'?&;,".contains(c)).filter(|it| !it.is_empty());
    let is_literal = |value: &str| !value.is_empty() && !value.starts_with('$');
    let in_url = text.split("://").zip(text.split("://").skip(1)).any(|(before, rest)| {
        let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        // Over HTTP, a user name alone is usually a token.
        let is_web = before.ends_with("http") || before.ends_with("https");
        authority.rsplit_once('@').is_some_and(|(user, _)| is_web || user.contains(':'))
    });
    let assigned = words()
        .filter_map(|word| word.split_once('='))
        .any(|(name, value)| looks_secret(name) && is_literal(value));
    let in_header = words().zip(words().skip(1)).any(|(first, value)| {
        let is_scheme = ["bearer", "basic", "token"].contains(&first.to_ascii_lowercase().as_str());
        let is_header = first.strip_suffix(':').is_some_and(looks_secret);
        is_literal(value) && (is_header || (is_scheme && value.len() >= 16))
    });
    let shaped = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).any(|word| {
        let has_long_run = word.split(['_', '-']).any(|run| run.len() >= 16);
        has_long_run && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
    });
    in_url || assigned || in_header || shaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_ordinary_settings() {
        for name in ["_authToken", "_auth", "API_KEY", "signingKey", "smtpPass-pwd", "gpg.passphrase"] {
            assert!(looks_secret(name), "{name}");
        }
        for name in ["author", "keyring", "registry", "init-author-name", "patience"] {
            assert!(!looks_secret(name), "{name}");
        }
        let secret = ["https://t@a.test/", "pg://a:b@c", "-Dpassword=x", "https://a.test/?token=x"];
        for text in secret.iter().chain(&["-H 'Authorization: x y'", "x ghp_0123456789abcdefgh"]) {
            assert!(holds_secret(text), "{text}");
        }
        for text in
            ["ssh://git@a.test/", "https://a.test/@b", "log --format=%an", "TOKEN=$1 x", "npm_config_x"]
        {
            assert!(!holds_secret(text), "{text}");
        }
    }
}
