//! The map of a fabric.

use std::collections::{HashMap, VecDeque};

use crate::text::Text;
use crate::wire::Guid;
use crate::wire::attributes::{NodeInfo, NodeType};
use crate::wire::link::{Speed, State, Width};

/// One port of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// An index into [`Fabric::nodes`].
    pub node: usize,
    pub port: u8,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub state: State,
    pub width: Width,
    pub speed: Speed,
}

#[derive(Clone, Debug, Default)]
pub struct Port {
    pub guid: Guid,
    pub lid: u16,
    pub lmc: u8,
    pub link: Link,
    pub peer: Option<End>,
}

#[derive(Debug)]
pub struct Node {
    pub info: NodeInfo,
    pub description: Text,
    pub has_enhanced_port_0: bool,
    /// Indexed by port number. Only a switch uses port 0.
    pub ports: Vec<Port>,
}

impl Node {
    pub fn new(info: NodeInfo) -> Self {
        Self {
            info,
            description: Text::default(),
            has_enhanced_port_0: false,
            ports: vec![Port::default(); usize::from(info.port_count) + 1],
        }
    }

    /// The port that holds the GUID and LID of port `number`: all of a switch's share port 0's.
    pub fn address_port(&self, number: u8) -> u8 {
        if self.info.is_switch() { 0 } else { number }
    }

    pub fn address(&self, number: u8) -> &Port {
        &self.ports[usize::from(self.address_port(number))]
    }

    /// Each cabled port, with its number and the far end.
    pub fn cables(&self) -> impl Iterator<Item = (u8, &Port, End)> {
        let numbered = (0..=u8::MAX).zip(&self.ports);
        numbered.filter_map(|(number, port)| Some((number, port, port.peer?)))
    }
}

/// What a walk has found. The first node is the one that it started from.
#[derive(Debug, Default)]
pub struct Fabric {
    pub nodes: Vec<Node>,
    /// What is missing from the map or wrong with the fabric, a sentence each.
    pub problems: Vec<String>,
}

impl Fabric {
    pub fn port(&self, end: End) -> &Port {
        &self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub fn count(&self, node_type: NodeType) -> usize {
        let nodes = self.nodes.iter();
        nodes
            .filter(|node| node.info.node_type == node_type)
            .count()
    }

    /// Switches first and then by GUID, so that two maps of one fabric can be compared with `diff`.
    pub fn sorted_nodes(&self) -> Vec<&Node> {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        nodes.sort_unstable_by_key(|node| rank(node));
        nodes
    }

    /// Each link once, from the end that [`Self::sorted_nodes`] puts first.
    pub fn links(&self) -> Vec<(&Node, u8, &Node, u8, Link)> {
        let mut links = Vec::new();
        for node in self.sorted_nodes() {
            for (number, port, peer) in node.cables() {
                let far = &self.nodes[peer.node];
                if (rank(node), number) <= (rank(far), peer.port) {
                    links.push((node, number, far, peer.port, port.link));
                }
            }
        }
        links
    }

    /// How many hops each node is from the nearest that is not a switch.
    pub fn heights(&self) -> HashMap<Guid, usize> {
        let ends = self.nodes.iter().filter(|node| !node.info.is_switch());
        let mut waiting: VecDeque<_> = ends.map(|node| (node, 0)).collect();
        let mut heights = HashMap::new();
        while let Some((node, height)) = waiting.pop_front() {
            heights.entry(node.info.node_guid).or_insert_with(|| {
                let neighbours = node.cables().map(|(.., peer)| &self.nodes[peer.node]);
                waiting.extend(neighbours.map(|neighbour| (neighbour, height + 1)));
                height
            });
        }
        heights
    }
}

fn rank(node: &Node) -> (NodeType, Guid) {
    (node.info.node_type, node.info.node_guid)
}
