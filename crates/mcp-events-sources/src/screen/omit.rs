//! Removing the members that `omit` points to.

use serde_json::Value;

/// Removes the values at a JSON Pointer's steps, where `*` is any name and `**` any depth. Returns true
/// if it removed any.
pub(super) fn remove(value: &mut Value, steps: &[String]) -> bool {
    let Some((step, rest)) = steps.split_first() else {
        return false;
    };
    let is_any_depth = step == "**";
    let mut has_removed = is_any_depth && remove(value, rest);
    let mut is_kept = |name: &str, member: &mut Value| {
        let is_meant = is_any_depth || step == "*" || step == name;
        let goes = is_meant && rest.is_empty();
        has_removed |=
            goes || (is_meant && remove(member, if is_any_depth { steps } else { rest }));
        !goes
    };
    match value {
        Value::Object(members) => members.retain(|name, member| is_kept(name, member)),
        Value::Array(items) => {
            let mut indexes = 0..;
            items.retain_mut(|item| is_kept(&indexes.next().unwrap_or(0_usize).to_string(), item));
        }
        _ => {}
    }
    has_removed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_step_is_a_name_an_index_any_name_or_any_depth() {
        let body = json!({ "k": 1, "a": [{ "k": 2, "b": { "k": 3 } }, 4] });
        for (pointer, left) in [
            ("k", json!({ "a": [{ "k": 2, "b": { "k": 3 } }, 4] })),
            ("a/0", json!({ "k": 1, "a": [4] })),
            ("a/*/k", json!({ "k": 1, "a": [{ "b": { "k": 3 } }, 4] })),
            ("**/k", json!({ "a": [{ "b": {} }, 4] })),
            ("a/1/k", body.clone()),
        ] {
            let mut value = body.clone();
            let has_removed = remove(
                &mut value,
                &Vec::from_iter(pointer.split('/').map(Into::into)),
            );
            assert_eq!((&value, has_removed), (&left, left != body), "{pointer}");
        }
    }
}
