//! The report on an expression: its kernels, and why each cut was made.

use super::plan::{name, schedule};
use crate::fuse::Listing;
use crate::graph::Node;
use tile::Result;

pub fn explain(nodes: &[Node]) -> Result<String> {
    let listing = Listing::new(nodes, &[], false)?;
    let (roots, groups) = schedule(&listing.structure)?;
    let entries = &roots.entries;
    let mut lines =
        vec![format!("{} kernel{}", groups.len(), if groups.len() == 1 { "" } else { "s" })];
    for (number, group) in (1..).zip(&groups) {
        let place = |at: usize| {
            format!("{}:{}", listing.nodes[at].line().file(), listing.nodes[at].line().line())
        };
        let first = group.members[0];
        let Some(draft) = &group.draft else {
            lines.push(format!(
                "{number}. `{}`, from {}, launches kernels of its own",
                entries[first].op.name().unwrap_or_default(),
                place(first)
            ));
            continue;
        };
        let ops = Vec::from_iter(draft.computed.iter().filter_map(|&at| entries[at].op.name()));
        lines.push(format!(
            "{number}. `{}`: {}",
            name(&roots, group),
            if ops.is_empty() { "a copy".into() } else { ops.join(", ") }
        ));
        lines.extend(
            group
                .apart
                .map(|why| format!("   It is no part of the kernel whose result it reads: {why}.")),
        );
        for at in draft.writes.iter().map(|write| draft.tensors[write.tensor].layout.source) {
            let (entry, why) = (&entries[at], roots.reasons[at].unwrap_or_default());
            lines.push(format!(
                "   It stores {}{:?}, from {}: {why}.",
                entry.elem,
                entry.shape,
                place(at)
            ));
        }
    }
    Ok(lines.join("\n"))
}
