//! Request paths, read in each of the ways that a server might.

/// Why a path could mean one thing to us and another to the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ambiguity(pub &'static str);

/// A path, or a pattern for paths, as decoded segments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestPath {
    /// Split, then decoded: `%2f` is part of a name.
    strict: Vec<String>,
    /// Decoded, then split, with `//` merged and `;parameters` dropped.
    loose: Vec<String>,
}

impl RequestPath {
    /// Takes a path without its query.
    pub fn parse(path: &str) -> Result<Self, Ambiguity> {
        let path = path.strip_prefix('/').ok_or(Ambiguity("doesn't start with /"))?;
        if path.contains('#') {
            return Err(Ambiguity("has a #"));
        }
        let strict = path.split('/').map(decode_segment).collect::<Result<Vec<_>, _>>()?;
        let pieces = strict.iter().flat_map(|segment| segment.split('/'));
        let mut loose: Vec<String> =
            pieces.map(|piece| piece.split(';').next().unwrap_or("").into()).collect();
        // Some servers drop the spaces around a name.
        if loose.iter().any(|name| name.contains('.') && matches!(name.trim(), "." | "..")) {
            return Err(Ambiguity("has a . or .. segment"));
        }
        let last = loose.pop();
        loose.retain(|segment| !segment.is_empty());
        loose.extend(last);
        Ok(Self { strict, loose })
    }

    /// Whether each reading of the path matches one of the patterns.
    pub fn matches_any(&self, patterns: &[Self]) -> bool {
        patterns.iter().any(|pattern| segments_match(&pattern.strict, &self.strict))
            && patterns.iter().any(|pattern| segments_match(&pattern.loose, &self.loose))
    }

    /// Whether any reading of the path matches the pattern.
    pub fn may_match(&self, pattern: &Self) -> bool {
        segments_match(&pattern.strict, &self.strict) || segments_match(&pattern.loose, &self.loose)
    }

    /// Whether some server could take the path for git's push endpoint.
    pub fn is_git_push(&self) -> bool {
        let last = self.loose.iter().rfind(|segment| !segment.is_empty());
        last.is_some_and(|segment| segment.to_ascii_lowercase().starts_with("git-receive-pack"))
    }
}

fn decode_segment(segment: &str) -> Result<String, Ambiguity> {
    let bytes = percent_decode(segment).ok_or(Ambiguity("has a broken % escape"))?;
    let text = String::from_utf8(bytes).map_err(|_| Ambiguity("isn't UTF-8"))?;
    if text.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(Ambiguity("has a backslash or a control character"));
    }
    let lower = text.to_ascii_lowercase();
    if ["%2e", "%2f", "%5c", "%25"].iter().any(|escape| lower.contains(escape)) {
        return Err(Ambiguity("is encoded twice"));
    }
    Ok(text)
}

/// `None` if a `%` isn't followed by two hex digits.
pub fn percent_decode(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.as_bytes().split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest);
    }
    Some(bytes)
}

/// `*` matches any run of characters.
pub fn wildcard_matches(pattern: &str, text: &str) -> bool {
    sequence_matches(pattern.as_bytes(), text.as_bytes(), |&byte| byte == b'*', |a, b| a == b)
}

fn segments_match(pattern: &[String], path: &[String]) -> bool {
    // `/a/**` is what lies below `/a`, so its last `**` must take a segment.
    let path = match (pattern.last(), path.split_last()) {
        (Some(last), Some((_, parents))) if last == "**" => parents,
        _ => path,
    };
    sequence_matches(pattern, path, |segment| segment == "**", |glob, name| wildcard_matches(glob, name))
}

/// Only the latest wildcard is ever widened, so the time is at most the product of the lengths.
pub fn sequence_matches<T>(
    pattern: &[T],
    items: &[T],
    is_wild: impl Fn(&T) -> bool,
    accepts: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut in_pattern, mut in_items, mut retry) = (0, 0, None);
    while let Some(item) = items.get(in_items) {
        match (pattern.get(in_pattern), retry) {
            (Some(part), _) if is_wild(part) => {
                in_pattern += 1;
                retry = Some((in_pattern, in_items + 1));
            }
            (Some(part), _) if accepts(part, item) => (in_pattern, in_items) = (in_pattern + 1, in_items + 1),
            (_, Some(resume)) => {
                (in_pattern, in_items) = resume;
                retry = Some((in_pattern, in_items + 1));
            }
            _ => return false,
        }
    }
    pattern[in_pattern..].iter().all(is_wild)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        RequestPath::parse(path).is_ok_and(|path| path.matches_any(&[RequestPath::parse(pattern).unwrap()]))
    }

    #[test]
    fn one_star_stays_in_its_segment_and_two_cross_segments() {
        assert!(matches("/a/*.git/x", "/a/b.git/x"));
        assert!(!matches("/a/*", "/a/b/c"));
        assert!(matches("/a/**", "/a/b/c") && matches("/a/**", "/a/") && matches("/**", "/"));
        assert!(!matches("/a/**", "/a") && !matches("/a/**", "/ab/c"));
        assert!(matches("/**/z", "/z") && matches("/**/z", "/a/z/z"));
    }

    #[test]
    fn an_encoded_slash_must_match_whether_or_not_it_separates() {
        assert!(matches("/**", "/@scope%2fname") && matches("/@scope%2f*", "/@scope%2Fname"));
        assert!(!matches("/a/*", "/a/b%2fc"));
        assert!(!matches("/a/**", "/a%2fb"));
        assert!(matches("/a/b", "/%61/b"));
    }

    #[test]
    fn no_spelling_of_a_parent_directory_is_accepted() {
        for step in ["..", "%2e%2E", ".%2e", "..;x", "x%2f..", "..%5c", "%252e%252e", "%c0%ae", "..%20", "%2"]
        {
            assert!(RequestPath::parse(&format!("/a/{step}/b")).is_err(), "{step}");
        }
    }
}
