//! Reads `ibnetdiscover`'s format, and the plain records of ibsim's own.

use std::collections::HashMap;

use super::{Kind, Lids, Link, Node, Topology, text};

const MAX_UNICAST_LID: u16 = 0xBFFF;

/// What is wrong with a topology file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// There is no record at all.
    #[error(
        "it holds no Switch or Ca record; write one with `ibnetdiscover > FILE` or `winmadctl discover > FILE`"
    )]
    Empty,
    /// A line is malformed or contradicts another.
    #[error("line {line}: {problem}")]
    Line {
        /// The line's number, from 1.
        line: usize,
        /// What is wrong with it.
        problem: String,
    },
}

impl Topology {
    /// Reads a file's contents. Lines that are no part of a record, such as a shell's prompt or
    /// `ibnetdiscover`'s own warnings, are passed over.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut parser = Parser::default();
        for (line, number) in text::decode(bytes).split_inclusive('\n').zip(1..) {
            parser.line = number;
            parser
                .read(line.trim(), line.ends_with('\n'))
                .map_err(|problem| ParseError::Line {
                    line: number,
                    problem,
                })?;
        }
        parser.finish()
    }
}

/// A cable's end, until its peer's record is known.
struct Cable {
    line: usize,
    node: usize,
    link: usize,
    peer: String,
}

#[derive(Default)]
struct Parser {
    line: usize,
    nodes: Vec<Node>,
    cables: Vec<Cable>,
    ids: HashMap<String, usize>,
    /// The line that each GUID's record starts on.
    guids: HashMap<u64, usize>,
    vendor_id: u32,
    device_id: u16,
    system_guid: Option<u64>,
    guid: Option<u64>,
    /// The line of the first setting that still awaits its record.
    open_settings: Option<usize>,
}

impl Parser {
    fn read(&mut self, line: &str, is_terminated: bool) -> Result<(), String> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let rest = rest.trim_start();
        let kind = match word {
            "Switch" => Some(Kind::Switch),
            "Ca" | "Hca" => Some(Kind::Host),
            "Rt" => Some(Kind::Router),
            _ => None,
        };
        let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
        if let Some(kind) = kind.filter(|_| starts_with_digit(rest)) {
            self.read_node(kind, rest)
        } else if line.strip_prefix('[').is_some_and(starts_with_digit)
            && (!self.nodes.is_empty() || line.contains("\"["))
        {
            self.read_link(line, is_terminated)
        } else if (word == "include" && rest.starts_with('"'))
            || line.starts_with("@[")
            || line.starts_with("module=")
        {
            Err("ibsim's includes, modules and aliases are not supported; load the file in ibsim and save `ibnetdiscover`'s output".into())
        } else if let Some((name, value)) = line.split_once('=') {
            self.read_setting(name.trim_end(), value.trim_start())
        } else {
            Ok(())
        }
    }

    fn read_setting(&mut self, name: &str, value: &str) -> Result<(), String> {
        let value = value.split(['(', '#', ' ', '\t']).next().unwrap_or(value);
        match name {
            "vendid" => self.vendor_id = number(value, name)?,
            "devid" => self.device_id = number(value, name)?,
            "sysimgguid" => self.system_guid = Some(number(value, name)?),
            "switchguid" | "caguid" | "hcaguids" | "rtguid" => {
                self.guid = Some(number(value, name)?)
            }
            _ => return Ok(()),
        }
        self.open_settings.get_or_insert(self.line);
        Ok(())
    }

    /// Reads `36 "S-0002c90300001234"  # "leaf 1" enhanced port 0 lid 7 lmc 0`.
    fn read_node(&mut self, kind: Kind, text: &str) -> Result<(), String> {
        let (port_count, id, rest) =
            split_id(text).ok_or("the node's name in quotes is missing; is the file cut short?")?;
        let port_count = number(port_count.trim(), "port count")?;
        if !(1..=254).contains(&port_count) {
            return Err(format!("a node has 1 to 254 ports, not {port_count}"));
        }
        let comment = Comment::of(rest)?;
        let guid = self
            .guid
            .take()
            .or_else(|| guid_in_id(id))
            .unwrap_or_else(|| self.spare_guid());
        if let Some(&other) = self.ids.get(id) {
            return Err(format!(
                "{id:?} already has a record, on line {}",
                self.guids[&self.nodes[other].guid]
            ));
        }
        if let Some(other) = self.guids.insert(guid, self.line) {
            return Err(format!(
                "the node on line {other} already has the GUID {guid:#018x}"
            ));
        }
        self.open_settings = None;
        self.ids.insert(id.into(), self.nodes.len());
        self.nodes.push(Node {
            kind,
            id: id.into(),
            description: comment.description.unwrap_or(id).into(),
            guid,
            system_guid: self.system_guid.take().unwrap_or(guid),
            vendor_id: self.vendor_id,
            device_id: self.device_id,
            port_count,
            enhanced: comment.after.contains("enhanced port 0"),
            lids: lids(comment.after)?,
            links: Vec::new(),
        });
        Ok(())
    }

    /// A locally administered GUID for a node that has none, with room for its ports'.
    fn spare_guid(&self) -> u64 {
        0x0200_0000_1000_0000 + 0x100 * self.nodes.len() as u64
    }

    /// Reads `[1](2c90300001235) "S-0002c90300005678"[7]  # lid 3 lmc 0 "leaf 1" lid 7 4xQDR`.
    fn read_link(&mut self, text: &str, is_terminated: bool) -> Result<(), String> {
        const MALFORMED: &str =
            "expected a cable, as in [1] \"S-0002c90300001234\"[7]; is the file cut short?";
        let index =
            self.nodes.len().checked_sub(1).ok_or(
                "a cable comes before any Switch or Ca record; is the file's start missing?",
            )?;
        let node = &mut self.nodes[index];
        let (near, peer, rest) = split_id(text).ok_or(MALFORMED)?;
        let far = rest.split('#').next().unwrap_or(rest);
        let port = number(between(near, '[', ']').ok_or(MALFORMED)?, "port")?;
        let peer_port = number(between(far, '[', ']').ok_or(MALFORMED)?, "port")?;
        if !(1..=node.port_count).contains(&port) {
            return Err(format!(
                "{:?} has ports 1 to {}, not {port}",
                node.id, node.port_count
            ));
        }
        if node.link(port).is_some() {
            return Err(format!("port {port} of {:?} is cabled twice", node.id));
        }
        let guid = between(near, '(', ')')
            .map(|digits| hexadecimal(digits).ok_or(format!("{digits:?} is not a port GUID")));
        let comment = Comment::of(rest)?;
        let rate = comment
            .after
            .split_whitespace()
            .find(|word| is_rate(word))
            .map(Into::into);
        if !is_terminated && rate.is_none() && node.links.iter().any(|link| link.rate.is_some()) {
            return Err("the file ends in the middle of this line".into());
        }
        let lids = if node.kind == Kind::Switch {
            Lids::default()
        } else {
            lids(comment.before)?
        };
        self.cables.push(Cable {
            line: self.line,
            node: index,
            link: node.links.len(),
            peer: peer.into(),
        });
        node.links.push(Link {
            port,
            guid: guid.transpose()?,
            lids,
            peer: index,
            peer_port,
            rate,
        });
        Ok(())
    }

    fn finish(mut self) -> Result<Topology, ParseError> {
        let at = |line, problem| Err(ParseError::Line { line, problem });
        if self.nodes.is_empty() {
            return Err(ParseError::Empty);
        }
        let cut_short = format!("is the file cut short at line {}?", self.line);
        for cable in &self.cables {
            let Some(&peer) = self.ids.get(&cable.peer) else {
                return at(
                    cable.line,
                    format!(
                        "the cable leads to {:?}, which has no record; {cut_short}",
                        cable.peer
                    ),
                );
            };
            self.nodes[cable.node].links[cable.link].peer = peer;
        }
        for Cable {
            line,
            node,
            link,
            peer,
        } in &self.cables
        {
            let link = &self.nodes[*node].links[*link];
            let far_end = format!("the cable leads to port {} of {peer:?}", link.peer_port);
            match self.nodes[link.peer].link(link.peer_port) {
                Some(back) if (back.peer, back.peer_port) == (*node, link.port) => {}
                Some(_) => return at(*line, format!("{far_end}, which is cabled elsewhere")),
                None => {
                    return at(
                        *line,
                        format!("{far_end}, whose record does not list it; {cut_short}"),
                    );
                }
            }
        }
        if let Some(line) = self.open_settings {
            return at(
                line,
                format!("no Switch or Ca record follows these settings; {cut_short}"),
            );
        }
        Ok(Topology { nodes: self.nodes })
    }
}

/// What follows `#`. A description is not escaped, so it runs from the first quote to the last.
struct Comment<'a> {
    before: &'a str,
    description: Option<&'a str>,
    after: &'a str,
}

impl<'a> Comment<'a> {
    fn of(text: &'a str) -> Result<Self, String> {
        let comment = text.split_once('#').map_or("", |(_, comment)| comment);
        let Some((before, rest)) = comment.split_once('"') else {
            return Ok(Self {
                before: comment,
                description: None,
                after: comment,
            });
        };
        let (description, after) = rest
            .rsplit_once('"')
            .ok_or("the description has no closing quote; is the file cut short?")?;
        Ok(Self {
            before,
            description: Some(description),
            after,
        })
    }
}

/// Splits at the first quoted string.
fn split_id(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('"')?;
    let (id, after) = rest.split_once('"')?;
    Some((before, id, after))
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

fn guid_in_id(id: &str) -> Option<u64> {
    hexadecimal(
        id.split_once('-')
            .filter(|(kind, digits)| kind.len() == 1 && digits.len() == 16)?
            .1,
    )
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

fn number<T: TryFrom<u64>>(text: &str, what: &str) -> Result<T, String> {
    let value = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    value
        .ok()
        .and_then(|value| value.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a valid {what}"))
}

fn lids(text: &str) -> Result<Lids, String> {
    let after = |name| {
        text.split_whitespace()
            .skip_while(|&word| word != name)
            .nth(1)
            .unwrap_or("0")
    };
    let lids = Lids {
        base: number(after("lid"), "LID")?,
        lmc: number(after("lmc"), "LMC")?,
    };
    match lids {
        Lids { lmc: 8.., .. } => Err(format!("an LMC is 0 to 7, not {}", lids.lmc)),
        // A port that no subnet manager has seen may show the permissive LID.
        Lids { base, .. } if base > MAX_UNICAST_LID => Ok(Lids::default()),
        _ => Ok(lids),
    }
}

fn is_rate(word: &str) -> bool {
    word.split_once('x').is_some_and(|(width, speed)| {
        ["1", "2", "4", "8", "12"].contains(&width)
            && speed.len() >= 3
            && speed.chars().all(|c| c.is_ascii_alphanumeric())
    })
}
