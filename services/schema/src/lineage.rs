//! Follows a field through its renames, so that it keeps its column.

use std::collections::{HashMap, HashSet};

use esker_types::shape::{Member, Node, Shape};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Succession {
    /// The version was added to the earlier one.
    Evolved,
    /// The earlier one had been deleted, so a Protobuf field's number tells nothing.
    Replaced,
}

/// Gives each member of `shape`, which is that of `version`, the key of the member of `earlier` that it continues:
/// the one with its name, or else with one of its aliases or its number.
pub fn inherit_keys(shape: &mut Shape, version: u32, earlier: &Shape, succession: Succession) {
    let mut visited = vec![false; shape.nodes.len()];
    let mut pending = if shape.encoding == earlier.encoding { vec![(shape.root, earlier.root)] } else { Vec::new() };
    while let Some((ours, theirs)) = pending.pop() {
        if std::mem::replace(&mut visited[ours], true) {
            continue;
        }
        let Some(theirs) = counterpart(shape, ours, earlier, theirs) else {
            visited[ours] = false;
            continue;
        };
        match (&shape.nodes[ours], &earlier.nodes[theirs]) {
            (Node::Union(branches), _) => pending.extend(branches.iter().map(|&branch| (branch, theirs))),
            (Node::List(ours), Node::List(theirs))
            | (Node::Map { value: ours, .. }, Node::Map { value: theirs, .. }) => pending.push((*ours, *theirs)),
            (Node::Record(members), Node::Record(old)) => {
                let renumbers = |member: &Member, old: &Member| {
                    succession == Succession::Evolved && is_alike(&shape.nodes[member.of], &earlier.nodes[old.of])
                };
                let origins = origins(members, old, renumbers);
                pending.extend(members.iter().zip(&origins).filter_map(|(member, old)| Some((member.of, (*old)?.of))));
                if let Node::Record(members) = &mut shape.nodes[ours] {
                    assign_keys(members, &origins, version);
                }
            }
            _ => {}
        }
    }
}

fn is_alike(one: &Node, other: &Node) -> bool {
    use esker_types::shape::Scalar::{Binary, Text};
    match (one, other) {
        (Node::Scalar(one, _), Node::Scalar(other, _)) => {
            matches!(one, Text | Binary) == matches!(other, Text | Binary)
        }
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}

/// `theirs`, or if only that is a union, its branch that has the most in common with `ours`.
fn counterpart(shape: &Shape, ours: usize, earlier: &Shape, theirs: usize) -> Option<usize> {
    let ours = &shape.nodes[ours];
    let (false, Node::Union(branches)) = (matches!(ours, Node::Union(_)), &earlier.nodes[theirs]) else {
        return Some(theirs);
    };
    let names: HashSet<_> = members(ours).iter().flat_map(|it| it.aliases.iter().chain([&it.name])).collect();
    let alike = branches.iter().copied().filter(|&branch| is_alike(ours, &earlier.nodes[branch]));
    alike.max_by_key(|&branch| members(&earlier.nodes[branch]).iter().filter(|it| names.contains(&it.name)).count())
}

fn members(node: &Node) -> &[Member] {
    if let Node::Record(members) = node { members } else { &[] }
}

/// For each of `members`, the one of `old` that it continues.
fn origins<'a>(
    members: &[Member],
    old: &'a [Member],
    renumbers: impl Fn(&Member, &Member) -> bool,
) -> Vec<Option<&'a Member>> {
    let mut unclaimed: HashMap<_, _> = old.iter().map(|member| (member.name.as_str(), member)).collect();
    let mut origins: Vec<_> = members.iter().map(|member| unclaimed.remove(member.name.as_str())).collect();
    let by_key: HashMap<_, _> = old.iter().map(|member| (&member.key, member.name.as_str())).collect();
    let by_number: HashMap<_, _> = old.iter().filter_map(|member| Some((member.number?, member))).collect();
    for (member, origin) in members.iter().zip(&mut origins).filter(|(_, origin)| origin.is_none()) {
        let numbered = member.number.and_then(|number| by_number.get(&number)).filter(|old| renumbers(member, old));
        let aliases = member.aliases.iter();
        let mut former_names = (aliases.clone().map(String::as_str))
            .chain(aliases.filter_map(|alias| by_key.get(alias).copied()))
            .chain(numbered.map(|old| old.name.as_str()));
        *origin = former_names.find_map(|name| unclaimed.remove(name));
    }
    origins
}

fn assign_keys(members: &mut [Member], origins: &[Option<&Member>], version: u32) {
    let inherited: HashSet<_> = origins.iter().flatten().map(|old| &old.key).collect();
    for (member, origin) in members.iter_mut().zip(origins) {
        match origin {
            Some(old) => member.key.clone_from(&old.key),
            // A new member has the name that another has given up.
            None if inherited.contains(&member.key) => member.key = format!("{}#{version}", member.name),
            None => {}
        }
    }
}
