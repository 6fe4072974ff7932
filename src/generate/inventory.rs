//! A table from a spreadsheet, a row for each device.

use std::collections::HashMap;

use super::sheet::{Cell, Column, Row, Sheet};
use super::{GenerateError, Made, Target};
use crate::table::{Device, Fields, Form, PhysicalDeviceId, RankId, RankTable, Server};
use crate::text::{list, quoted};

/// The first name of each is the table's own.
const SERVER_ID: Column =
    &["server_id", "server", "server_name", "host", "host_name", "node", "server_ip"];
const HOST_IP: Column = &["host_ip"];
const CONTAINER_IP: Column = &["container_ip"];
const POD_ID: Column = &["super_pod_id", "super_pod"];
const DEVICE_ID: Column = &["device_id", "device", "npu_id", "npu"];
const DEVICE_IP: Column = &["device_ip", "npu_ip"];
const RANK_ID: Column = &["rank_id", "rank"];
const SDID: Column = &["super_device_id", "sdid"];
const BACKUP_IP: Column = &["backup_device_ip"];
const PORTS: [Column; 4] =
    [&["device_port"], &["device_vnic_port"], &["host_port"], &["backup_device_port"]];
const COLUMNS: [Column; 13] = [
    SERVER_ID,
    HOST_IP,
    CONTAINER_IP,
    POD_ID,
    DEVICE_ID,
    DEVICE_IP,
    RANK_ID,
    SDID,
    BACKUP_IP,
    PORTS[0],
    PORTS[1],
    PORTS[2],
    PORTS[3],
];

pub(crate) fn from_inventory(bytes: Vec<u8>, target: Target) -> Result<Made, GenerateError> {
    let sheet =
        Sheet::read(bytes, &COLUMNS, |has| has(DEVICE_ID) && (has(SERVER_ID) || has(HOST_IP)))
            .map_err(GenerateError::Input)?;
    let has_pods =
        sheet.rows.iter().any(|row| row.filled(POD_ID).is_some() || row.filled(SDID).is_some());
    let form =
        if has_pods && target.form.is_none() { Form::V1_2 } else { target.resolved_form()? };
    match form {
        Form::V2_0 => {
            return Err(GenerateError::no_topology("a 2.0 table cannot be made from an inventory"));
        }
        Form::V1_0 if has_pods => {
            return Err(GenerateError::Request(
                "version 1.0 has no super pods; ask for 1.2".to_owned(),
            ));
        }
        _ => {}
    }
    let mut builder = Builder { total: sheet.rows.len(), ..Builder::default() };
    for (position, row) in (0..).zip(&sheet.rows) {
        builder.add(position, row).map_err(GenerateError::Input)?;
    }
    let table =
        target.finish(RankTable { form, servers: builder.servers, fields: Fields::default() })?;
    let unused = (!sheet.unknown.is_empty()).then(|| {
        format!(
            "columns that are not used: {}",
            list(sheet.unknown.iter().map(|name| quoted(name)), 8)
        )
    });
    Ok(Made { table, notes: sheet.guess.into_iter().chain(unused).collect() })
}

#[derive(Default)]
struct Builder {
    total: usize,
    servers: Vec<Server>,
    /// Each server's position, and its first row.
    known: HashMap<String, (usize, u64)>,
    /// The row of each value that must not repeat.
    seen: HashMap<(&'static str, String), u64>,
}

impl Builder {
    fn add(&mut self, position: u32, row: &Row) -> Result<(), String> {
        let name =
            row.cell(SERVER_ID).or(row.cell(HOST_IP)).ok_or("there is no server_id column")?;
        let id = name
            .required("write the server on each of its rows; merged cells are saved only once")?
            .to_owned();
        if id.len() > 64 {
            return Err(name.fault("is longer than 64 bytes; use the host's address"));
        }
        let device = self.device(position, row, &id)?;
        let (index, first_row) =
            *self.known.entry(id.clone()).or_insert((self.servers.len(), row.number));
        if index == self.servers.len() {
            self.servers.push(Server { id, ..Server::default() });
        }
        let server = &mut self.servers[index];
        for (column, slot) in [
            (HOST_IP, &mut server.host_ip),
            (CONTAINER_IP, &mut server.container_ip),
            (POD_ID, &mut server.super_pod_id),
        ] {
            let Some(cell) = row.filled(column) else { continue };
            let value = if column == POD_ID {
                cell.number().map_or(cell.text.to_owned(), |id| id.to_string())
            } else {
                cell.addresses(false)?
            };
            if *slot.get_or_insert(value.clone()) != value {
                return Err(cell.fault(&format!(
                    "differs from an earlier row of this server, which begins on row {first_row}; make them equal"
                )));
            }
        }
        server.devices.push(device);
        Ok(())
    }

    fn device(&mut self, position: u32, row: &Row, server: &str) -> Result<Device, String> {
        let id_cell = row.cell(DEVICE_ID).ok_or("there is no device_id column")?;
        let id = id_cell.number_up_to(31)?;
        self.claim(id_cell, "device_id", format!("{server} {id}"))?;
        let mut device = Device::new(RankId(position), PhysicalDeviceId(id), None);
        if let Some(cell) = row.cell(RANK_ID) {
            device.rank = RankId(cell.number_up_to(self.total as u32 - 1)?);
            self.claim(cell, "rank_id", device.rank.to_string())?;
        }
        if let Some(cell) = row.filled(DEVICE_IP) {
            device.ip = Some(cell.addresses(true)?);
            for address in device.addresses() {
                self.claim(cell, "device_ip", address.to_string())?;
            }
        } else if let Some(cell) = row.cell(DEVICE_IP).filter(|_| {
            self.known.keys().any(|other| other != server) && row.cell(POD_ID).is_none()
        }) {
            cell.required("with several servers, each device needs its address")?;
        }
        device.super_device_id =
            row.filled(SDID).map(|cell| cell.number_up_to(u32::MAX - 1)).transpose()?;
        if let Some(cell) = row.filled(BACKUP_IP) {
            device.fields.push(
                BACKUP_IP[0],
                serde_json::Value::from(cell.addresses(true)?).to_string(),
                true,
            );
        }
        for (column, cell) in PORTS.iter().filter_map(|column| Some((column, row.filled(column)?)))
        {
            device.fields.push(column[0], format!("\"{}\"", cell.number_up_to(65535)?), true);
        }
        Ok(device)
    }

    fn claim(&mut self, cell: Cell, kind: &'static str, value: String) -> Result<(), String> {
        match self.seen.insert((kind, value), cell.row) {
            Some(first) => {
                Err(cell.fault(&format!("is also on row {first}; give each device its own {kind}")))
            }
            None => Ok(()),
        }
    }
}
