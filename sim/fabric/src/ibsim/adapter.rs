//! An adapter whose one port is the first port of a host in ibsim.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem};

use winmad_sim_sched::Mutex;
use zerocopy::big_endian::U16;
use zerocopy::{FromZeros, IntoBytes};

use super::client::{self, Client, Datagram, Request, Role};
use super::firmware::Firmware;
use super::netfile;
use super::outbox::Outbox;
use super::ports::{self, Ports};
use super::process::Process;
use super::steering::{Follower, Sender};
use crate::attributes::POLLING;
use crate::mad::{self, Header, method, view, view_mut};
use crate::topology::Node;
use crate::{Hca, Mad, NodeAttributes, Packet, PortAttributes, PortState, Receiver};

pub const PORT: u8 = 1;

pub struct Adapter {
    node_id: String,
    node: NodeAttributes,
    slot: u16,
    /// Held while `port` is brought up to date, so that an older reading never replaces a newer one.
    client: Mutex<Client>,
    port: Mutex<PortAttributes>,
    receiver: Mutex<Option<Arc<dyn Receiver>>>,
    powered_down: AtomicBool,
    /// The IsSM that ibsim was too silent to be given.
    unsent_is_sm: Mutex<Option<bool>>,
    firmware: Arc<Mutex<Firmware>>,
    /// The host's index in the topology.
    host: usize,
    ports: Arc<Ports>,
    /// Sets of a physical state, which wait for a thread that may block.
    port_changes: Mutex<Vec<Packet>>,
    sender: Sender,
    pub outbox: Outbox,
}

impl Adapter {
    /// Returns the adapter and the socket for [`Self::listen`].
    pub fn connect(
        process: &Arc<Process>,
        firmware: Arc<Mutex<Firmware>>,
        ports: Arc<Ports>,
        (host, node): (usize, &Node),
    ) -> io::Result<(Self, UnixDatagram)> {
        let node_id = netfile::id(node);
        let mut client = Client::connect(&process.endpoint, &node_id, Role::Listener)?;
        client.settle()?;
        let data = client.data.try_clone()?;
        let guid = netfile::port_guid(node, PORT);
        let adapter = Self {
            node_id,
            node: NodeAttributes {
                port_count: 1,
                ..NodeAttributes::decode(view(&client.ask(Request::NodeInfo, &[])?))
            },
            slot: client.slot(),
            port: Mutex::new(read_port(&mut client, guid)?),
            client: Mutex::new(client),
            receiver: Mutex::new(None),
            powered_down: AtomicBool::new(false),
            unsent_is_sm: Mutex::new(None),
            firmware,
            host,
            ports,
            port_changes: Mutex::default(),
            sender: Sender::new(),
            outbox: Outbox::new(data.try_clone()?),
        };
        Ok((adapter, data))
    }

    /// Hands over what arrives, until the outbox is closed.
    pub fn listen(&self, socket: &UnixDatagram) {
        winmad_sim_sched::wake_without_preempting();
        let mut datagram = Datagram::new_zeroed();
        let mut follower = Follower::default();
        while client::receive(socket, datagram.as_mut_bytes()).is_ok() {
            follower.follow(&self.sender);
            if let (Some(mut packet), Some(receiver)) = (datagram.decode(), self.receiver()) {
                // The port's requests to itself look alike, whether or not they went by ibsim.
                if self.is_own(packet.slid) {
                    view_mut::<Header>(&mut packet.mad).tid_slot.set(0);
                }
                receiver.receive(PORT, &packet);
            }
        }
    }

    /// Reads the port again, and reports a change. Without ibsim there is no link.
    pub fn refresh(&self) {
        self.send_is_sm();
        let mut client = self.client.lock();
        let old = self.port(PORT);
        let new = read_port(&mut client, old.guid).unwrap_or_else(|_| PortAttributes {
            state: PortState::Down,
            phys_state: POLLING,
            ..old.clone()
        });
        if new != old {
            *self.port.lock() = new;
            drop(client);
            if let Some(receiver) = self.receiver() {
                receiver.port_changed(PORT);
            }
        }
    }

    /// Carries out the waiting Sets of a physical state. Without ibsim they are lost.
    pub fn change_ports(&self) {
        let requests = mem::take(&mut *self.port_changes.lock());
        for request in requests {
            if let Ok(Some(response)) = self.ports.set_remote(self.host, &request)
                && let Some(receiver) = self.receiver()
            {
                receiver.receive(PORT, &response);
            }
        }
    }

    fn send_is_sm(&self) {
        let mut unsent = self.unsent_is_sm.lock();
        if let Some(is_sm) = *unsent
            && self.firmware.lock().set_is_sm(&self.node_id, is_sm).is_ok()
        {
            *unsent = None;
        }
    }

    fn is_own(&self, lid: u16) -> bool {
        self.port.lock().owns_lid(lid)
    }

    fn receiver(&self) -> Option<Arc<dyn Receiver>> {
        self.receiver.lock().clone()
    }

    fn set_power(&self, on: bool) {
        if self.powered_down.swap(!on, Relaxed) == on {
            // If ibsim has gone, the refresh finds the port down.
            let _ = self.ports.set_power((self.host, PORT), on);
            self.refresh();
        }
    }
}

fn read_port(client: &mut Client, guid: u64) -> io::Result<PortAttributes> {
    let pkeys = client.ask(Request::PKeys, &[])?;
    let pkeys = view::<[U16; 32]>(&pkeys).map(U16::get).into();
    Ok(PortAttributes::decode(
        guid,
        view(&client.ask(Request::PortInfo, &[PORT])?),
        pkeys,
    ))
}

impl Hca for Adapter {
    fn node(&self) -> NodeAttributes {
        self.node.clone()
    }

    fn port(&self, port: u8) -> PortAttributes {
        assert_eq!(port, PORT, "the adapter has one port");
        self.port.lock().clone()
    }

    fn attach(&self, receiver: Arc<dyn Receiver>) {
        self.set_power(true);
        let _replaced = self.receiver.lock().replace(receiver);
    }

    fn detach(&self) {
        let _receiver = self.receiver.lock().take();
        self.set_is_sm(PORT, false);
        self.set_power(false);
    }

    fn transmit(&self, _port: u8, packet: &Packet) {
        if ports::sets_physical_state(&packet.mad) {
            return self.port_changes.lock().push(packet.clone());
        }
        let mut datagram = Datagram::encode(packet);
        // ibsim routes a response by the stamp that it gave the request, and a request that the
        // stack looped back never got one.
        if mad::header(&packet.mad).is_response() && self.is_own(packet.dlid) {
            view_mut::<Header>(&mut datagram.mad)
                .tid_slot
                .set(self.slot);
        }
        self.sender.note_this_thread();
        self.outbox.send(datagram);
    }

    fn local_mad(&self, port: u8, request: &Mad) -> Option<Mad> {
        let lid = self.port(port).lid;
        let outcome = match ports::sets_physical_state(request) {
            true => self.ports.set_local(self.host, request),
            false => self.firmware.lock().answer(&self.node_id, lid, request),
        };
        let response = outcome.ok()??;
        if mad::header(request).method == method::SET {
            self.refresh();
        }
        Some(response)
    }

    fn set_is_sm(&self, port: u8, is_sm: bool) {
        // ibsim raises a trap for each request, even one that changes nothing.
        let was_sm = self.port(port).capability_mask & PortAttributes::IS_SM != 0;
        let mut unsent = self.unsent_is_sm.lock();
        if unsent.is_some() || was_sm != is_sm {
            *unsent = Some(is_sm);
            drop(unsent);
            self.refresh();
        }
    }
}
