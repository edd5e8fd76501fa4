//! Gives a resumed job's files the names that its earlier results have for them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// The earlier spelling of each of `files` that is spelt otherwise now.
///
/// `earlier` are the names in the results, which start from the working directory or from one of `folders`.
pub(super) fn earlier_names(
    files: &[Box<Path>],
    earlier: &HashSet<String>,
    folders: &[PathBuf],
) -> HashMap<String, String> {
    let real_paths = |name: &Path| -> Vec<PathBuf> {
        let from_folders = folders.iter().map(|folder| folder.join(name));
        from_folders.chain([name.to_owned()]).filter_map(|path| path.canonicalize().ok()).collect()
    };
    let present: HashSet<String> = files.iter().map(|path| path.display().to_string()).collect();
    let mut unmatched: HashMap<PathBuf, Vec<&String>> = HashMap::new();
    for name in earlier.difference(&present) {
        for real in real_paths(name.as_ref()) {
            unmatched.entry(real).or_default().push(name);
        }
    }
    let mut names = HashMap::new();
    if unmatched.is_empty() {
        return names;
    }

    let mut taken = HashSet::new();
    let mut others = Vec::new();
    let mut changed_starts = HashSet::new();
    for path in files {
        let own = path.display().to_string();
        let Some(real) = path.canonicalize().ok().filter(|_| !earlier.contains(&own)) else { continue };
        // Links give one file several names, each an item of its own.
        let free = unmatched.get(&real).into_iter().flatten().filter(|name| !taken.contains(*name));
        match free.max_by_key(|name| Path::new(name).file_name() == path.file_name()) {
            Some(&name) => {
                taken.insert(name);
                changed_starts.insert(differing_starts(path, name.as_ref()));
                names.insert(own, name.clone());
            }
            None => others.push((path, real)),
        }
    }
    // The files of a folder that are yet to be scored are spelt like their neighbours.
    for (path, real) in others {
        let mut respelt = changed_starts.iter().filter_map(|(now, then)| Some(then.join(path.strip_prefix(now).ok()?)));
        if let Some(name) = respelt.find(|name| real_paths(name).contains(&real)) {
            names.insert(path.display().to_string(), name.display().to_string());
        }
    }
    names
}

/// Two paths without the end that they share.
fn differing_starts<'a>(mut one: &'a Path, mut other: &'a Path) -> (&'a Path, &'a Path) {
    while one.file_name().is_some()
        && one.file_name() == other.file_name()
        && let (Some(one_folder), Some(other_folder)) = (one.parent(), other.parent())
    {
        one = one_folder;
        other = other_folder;
    }
    (one, other)
}
