//! A table from a spreadsheet, a row for each device.

use foldhash::HashMap;
use itertools::Itertools;

use super::cell::{Cell, number_in};
use super::hosts::identity;
use super::sheet::{
    BACKUP_IP, CONTAINER_IP, DEVICE_ID, DEVICE_IP, HOST_IP, POD_ID, PORTS, RANK_ID, Row, SDID,
    SERVER_ID, Sheet,
};
use super::{GenerateError, NewTable, Target, request};
use crate::table::{
    Device, Fields, Form, PhysicalDeviceId, RankId, RankTable, Server, parse_address,
};
use crate::text::{ascii_twins, quoted};

/// Makes a table from a spreadsheet that is saved as CSV. The sheet has one row for each device.
/// Its columns are named like the table's keys.
///
/// ```
/// let sheet = "Server ID,Device ID\nnode1,4\nnode1,5\n";
/// let new = ranktable::from_inventory(sheet.into(), ranktable::Target::default())?;
/// assert_eq!(new.table.rank_count(), 2);
/// # Ok::<(), ranktable::GenerateError>(())
/// ```
pub fn from_inventory(bytes: Vec<u8>, target: Target) -> Result<NewTable, GenerateError> {
    let sheet = Sheet::read(bytes).map_err(GenerateError::Input)?;
    let has_pods =
        sheet.rows.iter().any(|row| row.filled(POD_ID).is_some() || row.filled(SDID).is_some());
    let form =
        if has_pods && target.form.is_none() { Form::V1_2 } else { target.resolved_form()? };
    if form == Form::V2_0 {
        return Err(GenerateError::no_topology("a 2.0 table cannot be made from an inventory"));
    }
    if form == Form::V1_0 && has_pods {
        return Err(request("version 1.0 has no super pods; pass --table-version 1.2"));
    }
    let names = sheet.rows.iter().filter_map(server_cell).filter(|cell| !cell.text.is_empty());
    let mut builder = TableBuilder {
        row_count: sheet.rows.len(),
        has_several_servers: !names.map(|cell| identity(cell.text)).all_equal(),
        warnings: sheet.warnings,
        ..TableBuilder::default()
    };
    for (position, row) in (0..).zip(&sheet.rows) {
        builder.add(position, row).map_err(GenerateError::Input)?;
    }
    let new =
        target.finish(RankTable { form, servers: builder.servers, fields: Fields::default() })?;
    Ok(NewTable { notes: sheet.notes, warnings: builder.warnings, ..new })
}

fn server_cell(row: &Row) -> Option<Cell<'_>> {
    row.cell(SERVER_ID).or(row.cell(HOST_IP))
}

#[derive(Default)]
struct TableBuilder {
    row_count: usize,
    has_several_servers: bool,
    servers: Vec<Server>,
    warnings: Vec<String>,
    /// Each server's position and first row, by its identity.
    known: HashMap<String, (usize, u64)>,
    /// The row of each value that must not repeat.
    seen: HashMap<(&'static str, String), u64>,
}

impl TableBuilder {
    fn add(&mut self, position: u32, row: &Row) -> Result<(), String> {
        let name = server_cell(row).ok_or("there is no server_id column")?;
        let written = name.required(
            "write the server on each of its rows; CSV saves a merged cell only in its first row",
        )?;
        let plain = ascii_twins(written);
        let id = if parse_address(&plain).is_some() { plain } else { written.to_owned() };
        if id.len() > 64 {
            return Err(name.fault("is longer than 64 bytes; use the server's address"));
        }
        let (index, first_row) =
            *self.known.entry(identity(&id)).or_insert((self.servers.len(), row.number));
        if let Some(known) = self.servers.get(index) {
            if known.id != id && self.seen.insert(("spelling", id), row.number).is_none() {
                let fault = format!("is treated as {} of row {first_row}", quoted(&known.id));
                self.warnings.push(name.fault(&fault));
            }
        } else {
            self.servers.push(Server { id, ..Server::default() });
        }
        let device = self.device(position, row, index)?;
        let server = &mut self.servers[index];
        for (column, slot) in [
            (HOST_IP, &mut server.host_ip),
            (CONTAINER_IP, &mut server.container_ip),
            (POD_ID, &mut server.super_pod_id),
        ] {
            let Some(cell) = row.filled(column) else { continue };
            let value = if column == POD_ID {
                number_in(cell.text).map_or(cell.text.to_owned(), |id| id.to_string())
            } else {
                cell.address()?
            };
            if *slot.get_or_insert(value.clone()) != value {
                return Err(cell.fault(&format!(
                    "differs from an earlier row of this server, which begins on row {first_row}; \
                     use the same value in all rows of the server"
                )));
            }
        }
        server.devices.push(device);
        Ok(())
    }

    fn device(&mut self, position: u32, row: &Row, server: usize) -> Result<Device, String> {
        let id_cell = row.cell(DEVICE_ID).ok_or("there is no device_id column")?;
        let id = id_cell.number_up_to(31)?;
        self.check_unique(id_cell, "device_id", format!("{server} {id}"))?;
        let mut device = Device::new(RankId(position), PhysicalDeviceId(id), None);
        if let Some(cell) = row.cell(RANK_ID) {
            device.rank = RankId(cell.number_up_to(self.row_count as u32 - 1)?);
            self.check_unique(cell, "rank_id", device.rank.to_string())?;
        }
        if let Some(cell) = row.filled(DEVICE_IP) {
            device.ip = Some(cell.addresses()?.into());
            for address in device.addresses() {
                self.check_unique(cell, "device_ip", address.to_string())?;
            }
        } else if self.has_several_servers
            && row.cell(POD_ID).is_none()
            && let Some(cell) = row.cell(DEVICE_IP)
        {
            cell.required("with several servers, each device needs its address")?;
        }
        device.super_device_id =
            row.filled(SDID).map(|cell| cell.number_up_to(u32::MAX - 1)).transpose()?;
        if let Some(cell) = row.filled(BACKUP_IP) {
            let json = serde_json::Value::from(cell.addresses()?).to_string();
            device.fields.push(BACKUP_IP[0], json, true);
        }
        for (column, cell) in PORTS.iter().filter_map(|column| Some((column, row.filled(column)?)))
        {
            device.fields.push(column[0], format!("\"{}\"", cell.number_up_to(65535)?), true);
        }
        Ok(device)
    }

    fn check_unique(
        &mut self,
        cell: Cell,
        kind: &'static str,
        value: String,
    ) -> Result<(), String> {
        match self.seen.insert((kind, value), cell.row) {
            Some(first) => Err(cell
                .fault(&format!("is also on row {first}; use a different {kind} for each device"))),
            None => Ok(()),
        }
    }
}
