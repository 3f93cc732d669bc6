//! Holds the core's modules to the order of the table in `ARCHITECTURE.md`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(crate) fn check() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let architecture = fs::read_to_string(root.join("ARCHITECTURE.md"))?;
    let order = modules(&architecture);
    let source = root.join("crates/core/src");
    let lib = code(&source.join("lib.rs"))?;
    let homes = re_exports(&lib);
    for file in files(&source)? {
        let path = file.strip_prefix(&source)?;
        let module = path.iter().next().context("no file name")?.to_string_lossy();
        let module = module.trim_end_matches(".rs");
        if module == "lib" || file.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let rank = order.iter().position(|listed| *listed == module);
        let rank = rank.with_context(|| format!("ARCHITECTURE.md does not list `{module}`"))?;
        for name in code(&file)?.split("crate::").skip(1).flat_map(heads) {
            let used = homes.get(name).copied().unwrap_or(name);
            ensure!(
                !order[rank + 1..].contains(&used),
                "{} uses `{name}`, but `{used}` comes after `{module}` in ARCHITECTURE.md",
                path.display()
            );
        }
    }
    Ok(())
}

/// The names in the first column of the table of modules.
fn modules(architecture: &str) -> Vec<&str> {
    let table = architecture.lines().skip_while(|line| !line.starts_with("| Module |"));
    let cells = table.map_while(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

/// The module that each name at the crate's root comes from.
fn re_exports(lib: &str) -> HashMap<&str, &str> {
    let exports = lib.split("pub use ").skip(1).filter_map(|export| export.split_once("::"));
    exports.flat_map(|(home, rest)| heads(rest).into_iter().map(move |name| (name, home))).collect()
}

/// The first segment of the path that `text` begins with, or of each path in its braces.
fn heads(text: &str) -> Vec<&str> {
    let head = |at: usize| {
        text[at..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()
    };
    if !text.starts_with('{') {
        return head(0).into_iter().collect();
    }
    let (mut found, mut depth) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => found.extend(head(at + 1).filter(|name| !name.is_empty())),
            _ => {}
        }
    }
    found
}

/// A file without its comment lines, whose links may point anywhere.
fn code(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file)?;
    Ok(text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        all.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_traced_through_braces_and_the_root() {
        assert_eq!(heads("{a::{b, c}, D,\n}; use e"), ["a", "D"]);
        assert_eq!(heads("a::b(c)"), ["a"]);
        let homes = re_exports("mod a;\npub use a::{B, C};\npub use d::E;");
        assert_eq!(homes, HashMap::from([("B", "a"), ("C", "a"), ("E", "d")]));
        assert_eq!(
            modules("| Module | Job |\n|---|---|\n| `a`, `b` | `c` |\n\n| `d` |"),
            ["a", "b"]
        );
    }

    #[test]
    fn the_core_keeps_its_order() {
        check().unwrap();
    }
}
