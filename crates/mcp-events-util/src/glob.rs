//! Patterns for the names of event types.

/// Whether `name` matches `pattern`, in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(first)
        .and_then(|it| it.strip_suffix(last));
    let after_each = |between| {
        middle
            .split('*')
            .try_fold(between, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    between.and_then(after_each).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        for pattern in [
            "*",
            "git*",
            "*.opened",
            "g*.issue.*d",
            "github.issue.opened*",
            "github.issue.opened",
        ] {
            assert!(matches(pattern, "github.issue.opened"), "{pattern}");
        }
        for pattern in [
            "",
            "github",
            "*.issue",
            "github.*.issue.*",
            "git?ub.*",
            "github.issue.o*.opened",
        ] {
            assert!(!matches(pattern, "github.issue.opened"), "{pattern}");
        }
    }
}
