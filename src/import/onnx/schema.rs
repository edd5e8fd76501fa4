//! What the standard says of its operators' attributes.

use foldhash::HashMap;

use crate::sync::Lazy;

static ATTRIBUTES: Lazy<HashMap<&str, &str>> = Lazy::new(|| {
    include_str!("attribute_names.txt").lines().map(|line| line.split_once(' ').unwrap_or((line, ""))).collect()
});

/// Whether the operator is the standard's, and none of its versions has this attribute. It then has no meaning for
/// any runtime, so it can't change the result.
pub(super) fn lacks_attribute(operator: &str, attribute: &str) -> bool {
    ATTRIBUTES.get(operator).is_some_and(|names| !names.split(' ').any(|name| name == attribute))
}
