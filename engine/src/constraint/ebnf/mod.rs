//! The EBNF of llama.cpp and vLLM (`root ::= "a" [0-9]+`), written again in Lark.
//!
//! A part that leads to no recursion becomes a terminal. Those are matched as regular expressions, which is many times
//! faster than parsing a character at a time. But a terminal takes all that it can: in `[a-z]+ "s"` the first would never
//! end. So a part that could go on with a letter that may also follow it is left to the parser.

mod edges;
mod read;

use std::collections::VecDeque;

use edges::Edges;
pub use read::is_ebnf;
use read::{Letters, Part};

pub fn to_lark(text: &str) -> Result<String, String> {
    let (parts, root) = read::parts(text)?;
    let edges = Edges::of_each(&parts);
    let is_terminal = |at: usize, follow: Letters| edges[at].is_regular && edges[at].going_on & follow == 0;

    // For each part that is left to the parser, the letters that may follow it.
    let (mut follows, mut changed) = (vec![None; parts.len()], VecDeque::from([root]));
    follows[root] = Some(0);
    while let Some(at) = changed.pop_front() {
        for (item, follow) in edges::follows(&parts[at], &edges, follows[at].unwrap_or(0)) {
            let wider = Some(follows[item].unwrap_or(0) | follow);
            if !is_terminal(item, follow) && std::mem::replace(&mut follows[item], wider) != wider {
                changed.push_back(item);
            }
        }
    }

    let name = |at, follow| if is_terminal(at, follow) { format!("PART_{at}") } else { format!("part_{at}") };
    let mut lark = format!("start: {}\n", name(root, 0));
    for (at, part) in parts.iter().enumerate() {
        if edges[at].is_regular {
            lark += &format!("PART_{at}: {}\n", written(part, part.items().iter().map(|&item| name(item, 0))));
        }
        if let Some(follow) = follows[at] {
            let items = edges::follows(part, &edges, follow).into_iter().map(|(item, follow)| name(item, follow));
            lark += &format!("part_{at}: {}\n", written(part, items));
        }
    }
    Ok(lark)
}

fn written(part: &Part, items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.collect();
    match part {
        Part::Word { lark, .. } => lark.clone(),
        Part::All(_) if items.is_empty() => r#""""#.into(),
        Part::All(_) => items.join(" "),
        Part::Any(_) => items.join(" | "),
        Part::Repeat { least, most: Some(most), .. } => format!("{}{{{least},{most}}}", items[0]),
        Part::Repeat { least, most: None, .. } => format!("{}{{{least},}}", items[0]),
    }
}
