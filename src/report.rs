//! The reports of adapters and of agents.

use crate::adapter::Adapter;
use crate::driver::Driver;
use crate::ibal::PortAttributes;
use crate::kernel::pool::copy_prefix;
use crate::kernel::request::Request;
use winmad_abi::adapters::{AdapterInfo, AdapterState};
use winmad_abi::{NtStatus, ReportHeader};
use zerocopy::IntoBytes;

const HEADER_SIZE: usize = size_of::<ReportHeader>();

/// Writes what fits, and counts it all.
pub struct Report<'a> {
    room: &'a mut [u8],
    header: ReportHeader,
}

/// Completes a request whose output has room for a header.
pub fn complete(mut request: Request, driver: &Driver, write: fn(&mut Report<'_>, &Driver)) {
    let room = request.output().get_mut(HEADER_SIZE..).unwrap_or_default();
    let mut report = Report {
        room,
        header: ReportHeader {
            length: HEADER_SIZE as u32,
            count: 0,
        },
    };
    write(&mut report, driver);
    let header = report.header;
    copy_prefix(request.output(), header.as_bytes());
    match header.length as usize {
        length if length <= request.output().len() => request.complete(NtStatus::SUCCESS, length),
        _ => request.complete(NtStatus::BUFFER_OVERFLOW, HEADER_SIZE),
    }
}

pub fn adapters(report: &mut Report<'_>, driver: &Driver) {
    for adapter in driver.adapters.iter() {
        report.adapter(&adapter);
        report.header.count += 1;
    }
}

pub fn agents(report: &mut Report<'_>, driver: &Driver) {
    for client in driver.clients.iter() {
        let mut id = 0;
        while let Some((agent, counters)) =
            client.inbox.with_ledger(|ledger| ledger.agent_after(id))
        {
            report.put(agent.info(counters).as_bytes());
            report.header.count += 1;
            id = agent.id;
        }
    }
}

impl Report<'_> {
    fn adapter(&mut self, adapter: &Adapter) {
        // The firmware is asked, since IBAL can report a change late and never reports IsSM.
        let fresh = adapter.ca.borrow().and_then(|ca| ca.query().ok());
        let status = adapter.status.lock();
        let info = status.info;
        match fresh {
            _ if info.state != AdapterState::ACTIVE => self.put(info.as_bytes()),
            Some(fresh) => self.active_adapter(info, fresh.ports()),
            None => self.active_adapter(info, status.ports.iter().map(|port| port.attributes())),
        }
    }

    fn active_adapter<'a>(
        &mut self,
        info: AdapterInfo,
        ports: impl ExactSizeIterator<Item = PortAttributes<'a>>,
    ) {
        self.put(
            AdapterInfo {
                port_count: ports.len() as u16,
                ..info
            }
            .as_bytes(),
        );
        for port in ports {
            self.put(port.info.as_bytes());
            self.put(port.gids.as_bytes());
            self.put(port.pkeys.as_bytes());
            self.put(&[0; 8][..self.header.length.wrapping_neg() as usize % 8]);
        }
    }

    fn put(&mut self, bytes: &[u8]) {
        self.room = copy_prefix(core::mem::take(&mut self.room), bytes);
        self.header.length = self.header.length.saturating_add(bytes.len() as u32);
    }
}
