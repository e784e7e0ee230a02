//! Generated fabrics, as no subnet manager has yet seen them. Hosts come first, from `host0000`.

use super::{Kind, Lids, Link, Node, Topology};

// Locally administered EUI-64 values, which belong to no vendor.
const HOST_GUIDS: u64 = 0x0200_0000_0010_0000;
const SWITCH_GUIDS: u64 = 0x0200_0000_0020_0000;

impl Topology {
    /// Two 8-port switches, `sw0` and `sw1`, with two hosts each and two cables between them.
    pub fn small() -> Self {
        let mut tree = Builder::new(4, 8);
        let [left, right] = ["sw0", "sw1"].map(|name| tree.leaf(name.into(), 2));
        tree.cable(left, right);
        tree.cable(left, right);
        tree.topology
    }

    /// A non-blocking tree of leaves and spines, with `radix² / 2` hosts: 648 for 36-port switches.
    pub fn two_level(radix: u8) -> Self {
        let half = usize::from(radix / 2);
        let mut tree = Builder::new(2 * half * half, radix);
        tree.pod("", half, 2 * half);
        tree.topology
    }

    /// A non-blocking tree of at most `radix` pods under a core, with `pods × radix² / 4` hosts:
    /// 5,184 for 16 pods of 36-port switches.
    pub fn three_level(radix: u8, pods: u8) -> Self {
        let half = usize::from(radix / 2);
        let mut tree = Builder::new(usize::from(pods) * half * half, radix);
        let cores: Vec<_> = (0..half * half)
            .map(|index| tree.switch(format!("core{index:03}")))
            .collect();
        for pod in 0..pods {
            let spines = tree.pod(&format!("pod{pod:02}-"), half, half);
            for (spine, cores) in spines.into_iter().zip(cores.chunks(half)) {
                cores.iter().for_each(|&core| tree.cable(spine, core));
            }
        }
        tree.topology
    }
}

struct Builder {
    topology: Topology,
    radix: u8,
    hosts: usize,
    cabled_hosts: usize,
}

impl Builder {
    fn new(hosts: usize, radix: u8) -> Self {
        // Each host leaves room for its port's GUID.
        let host = |index| {
            node(
                Kind::Host,
                HOST_GUIDS + 2 * index as u64,
                1,
                format!("host{index:04}"),
            )
        };
        Self {
            topology: Topology {
                nodes: (0..hosts).map(host).collect(),
            },
            radix,
            hosts,
            cabled_hosts: 0,
        }
    }

    fn switch(&mut self, description: String) -> usize {
        let index = self.topology.nodes.len();
        self.topology.nodes.push(node(
            Kind::Switch,
            SWITCH_GUIDS + (index - self.hosts) as u64,
            self.radix,
            description,
        ));
        index
    }

    fn leaf(&mut self, description: String, hosts: usize) -> usize {
        let leaf = self.switch(description);
        (self.cabled_hosts..self.cabled_hosts + hosts).for_each(|host| self.cable(leaf, host));
        self.cabled_hosts += hosts;
        leaf
    }

    /// Adds leaves with as many hosts as there are spines, each cabled to every spine. Returns the spines.
    fn pod(&mut self, prefix: &str, spines: usize, leaves: usize) -> Vec<usize> {
        let spines: Vec<_> = (0..spines)
            .map(|index| self.switch(format!("{prefix}spine{index:02}")))
            .collect();
        for index in 0..leaves {
            let leaf = self.leaf(format!("{prefix}leaf{index:02}"), spines.len());
            spines.iter().for_each(|&spine| self.cable(leaf, spine));
        }
        spines
    }

    /// Joins the lowest free port of each node.
    fn cable(&mut self, a: usize, b: usize) {
        let nodes = &mut self.topology.nodes;
        let ends = [a, b].map(|index| (index, nodes[index].links.len() as u8 + 1));
        for [(index, port), (peer, peer_port)] in [ends, [ends[1], ends[0]]] {
            let node = &mut nodes[index];
            assert!(
                port <= node.port_count,
                "{} has no free port",
                node.description
            );
            let guid = (node.kind == Kind::Host).then(|| node.guid + u64::from(port));
            node.links.push(Link {
                port,
                guid,
                lids: Lids::default(),
                peer,
                peer_port,
                rate: Some("4xQDR".into()),
            });
        }
    }
}

fn node(kind: Kind, guid: u64, port_count: u8, description: String) -> Node {
    let enhanced = kind == Kind::Switch;
    Node {
        kind,
        id: format!("{}-{guid:016x}", if enhanced { 'S' } else { 'H' }),
        description,
        guid,
        system_guid: guid,
        vendor_id: 0,
        device_id: 0,
        port_count,
        enhanced,
        lids: Lids::default(),
        links: Vec::new(),
    }
}
