//! `winmadctl query`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use winmad_client::Device;
use winmad_client::mad::{class, method};

use crate::args::Common;
use crate::requester::{Destination, DestinationArgs, RequestOptions, Requester};
use crate::text::Text;
use crate::wire::attributes::{self as attribute, Attribute, NodeInfo, PortCounters, PortInfo};
use crate::wire::link::Speed;
use crate::{output, prometheus, values, wire};

#[derive(Args)]
#[command(after_help = "\
Examples:
  winmadctl query nodeinfo                        this adapter
  winmadctl query nodedesc --path 0,1             whatever port 1 is cabled to
  winmadctl query portinfo 17 --lid 1             port 17 of the switch with LID 1
  winmadctl query counters --lid 0x2a --json
  winmadctl query counters 17 --lid 1 --prometheus")]
pub struct Query {
    #[arg(ignore_case = true)]
    attribute: Subject,
    /// The port of that node [default: the one that the request arrives at; for a switch's
    /// portinfo, 0]
    #[arg(value_parser = |text: &str| values::between::<u8>(text, 0, 254))]
    node_port: Option<u8>,
    #[command(flatten)]
    destination: DestinationArgs,
    /// Write counters in Prometheus' text format
    #[arg(long)]
    prometheus: bool,
    #[command(flatten)]
    options: RequestOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Subject {
    /// The node's type, GUIDs and number of ports
    Nodeinfo,
    /// The name that it goes by
    #[value(alias = "nodedescription")]
    Nodedesc,
    /// A port's state, LID, width and speed
    Portinfo,
    /// A port's traffic and errors
    #[value(alias = "portcounters")]
    Counters,
}

#[derive(Serialize)]
struct Description {
    description: Text,
}

#[derive(Serialize)]
struct NumberedPort {
    port: u8,
    #[serde(flatten)]
    info: PortInfo,
}

/// The node being asked.
struct Node {
    requester: Requester,
    at: Destination,
}

impl Query {
    pub fn run(self, common: &Common) -> Result<()> {
        let is_about_port = matches!(self.attribute, Subject::Portinfo | Subject::Counters);
        ensure!(
            is_about_port || self.node_port.is_none(),
            "only portinfo and counters take a port; name a node with --lid or --path"
        );
        ensure!(
            !self.prometheus || self.attribute == Subject::Counters,
            "--prometheus is only for `query counters`"
        );
        ensure!(
            !(self.prometheus && common.json),
            "give --json or --prometheus, not both"
        );

        let device = Device::open()?;
        let port = common.target.local_port(&device)?;
        let requester = Requester::new(device, port, self.options)?;
        let mut node = Node {
            requester,
            at: self.destination.destination(),
        };
        match self.attribute {
            Subject::Nodeinfo => print(&node.info()?, common),
            Subject::Nodedesc => {
                let description = node.description()?;
                output::print(|out| match common.json {
                    true => output::json(out, &Description { description }),
                    false => writeln!(out, "{description}"),
                })
            }
            Subject::Portinfo => print(&node.port_info(self.node_port)?, common),
            Subject::Counters if self.prometheus => node.export_counters(self.node_port),
            Subject::Counters => {
                let info = node.info()?;
                print(&node.counters(&info, self.node_port)?, common)
            }
        }
    }
}

fn print(report: &impl Serialize, common: &Common) -> Result<()> {
    output::print(|out| match common.json {
        true => output::json(out, report),
        false => output::fields(out, report),
    })
}

impl Node {
    fn get(&mut self, attribute: u16, port: u8) -> Result<Attribute> {
        self.requester.get(attribute, port.into(), &self.at)
    }

    fn info(&mut self) -> Result<NodeInfo> {
        Ok(NodeInfo::decode(&self.get(attribute::NODE_INFO, 0)?))
    }

    fn description(&mut self) -> Result<Text> {
        Ok(Text::from_field(&self.get(attribute::NODE_DESCRIPTION, 0)?))
    }

    /// The port to ask about. To an adapter, port 0 is the one that the request arrived at.
    fn choose_port(&self, info: &NodeInfo, port: Option<u8>) -> Result<u8> {
        let (at, count) = (&self.at, info.port_count);
        let port = port
            .filter(|&port| port != 0 || info.is_switch())
            .unwrap_or(info.local_port);
        ensure!(
            port <= count,
            "the node at {at} has no port {port}: choose from 1 to {count}"
        );
        Ok(port)
    }

    fn port_info(&mut self, port: Option<u8>) -> Result<NumberedPort> {
        let node = self.info()?;
        let port = self.choose_port(&node, port.or(Some(0)))?;
        let switch_capabilities = match node.is_switch() && port != 0 {
            true => {
                PortInfo::decode(&self.get(attribute::PORT_INFO, 0)?, 0)
                    .capability_mask
                    .0
            }
            false => 0,
        };
        let mut info =
            PortInfo::decode(&self.get(attribute::PORT_INFO, port)?, switch_capabilities);
        // A node that lacks the vendor's attribute may refuse it or ignore it.
        if info.speed == Speed::QDR
            && node.is_mellanox()
            && self
                .get(attribute::MELLANOX_PORT_INFO, port)
                .is_ok_and(|data| attribute::is_fdr10(&data))
        {
            info.speed = Speed::FDR10;
        }
        Ok(NumberedPort { port, info })
    }

    /// Only SMPs follow a directed route, so the counters are asked for at the node's LID.
    fn lid(&mut self) -> Result<u16> {
        if let Destination::Lid(lid) = self.at {
            return Ok(lid);
        }
        let lid = PortInfo::decode(&self.get(attribute::PORT_INFO, 0)?, 0).lid;
        ensure!(
            lid != 0,
            "the node at {} has no LID, and counters are read by LID: start a subnet manager",
            self.at
        );
        Ok(lid)
    }

    fn counters(&mut self, node: &NodeInfo, port: Option<u8>) -> Result<PortCounters> {
        let port = self.choose_port(node, port)?;
        let to = Destination::Lid(self.lid()?);
        let mut get = |attribute, port_select| {
            let mut request =
                self.requester
                    .request(class::PERFORMANCE, method::GET, attribute, 0, &to)?;
            request.mad_mut()[wire::data_offset(class::PERFORMANCE) + 1] = port_select;
            self.requester.fetch(&request)
        };
        let basic = get(attribute::PORT_COUNTERS, port)?;
        let has_extended = attribute::has_extended_counters(&get(attribute::CLASS_PORT_INFO, 0)?);
        let extended = has_extended
            .then(|| get(attribute::PORT_COUNTERS_EXTENDED, port))
            .transpose()?;
        Ok(PortCounters::decode(&basic, extended.as_ref()))
    }

    fn export_counters(&mut self, port: Option<u8>) -> Result<()> {
        let info = self.info()?;
        let counters = self.counters(&info, port)?;
        let labels = prometheus::labels(&[
            ("node_guid", info.node_guid.to_string()),
            ("port", counters.port.to_string()),
            ("description", self.description()?.to_string()),
        ]);
        let counts = serde_json::to_value(counters.counts)?;
        output::print(|out| {
            for (key, count) in counts.as_object().into_iter().flatten() {
                let sample = count.as_u64().map(|count| (labels.clone(), count));
                prometheus::metric(
                    out,
                    &format!("port_{key}_total"),
                    &(output::label(key) + "."),
                    sample,
                )?;
            }
            Ok(())
        })
    }
}
