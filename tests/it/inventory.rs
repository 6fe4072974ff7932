//! `gen --inventory`, with one sheet saved in many ways.

use encoding_rs::{BIG5, GBK, WINDOWS_1252};
use proptest::prelude::*;

use crate::generate::listing;
use crate::properties::{mutated, mutations, seeded};
use crate::support::{Sandbox, snapshot};

const SHEET: &str = "server_id,device_id,device_ip,备注\n节点一,4,10.1.0.5,新机器\n节点二,0,10.1.1.1,\n节点一,5,10.1.0.6,\n";

fn generate(sheet: impl AsRef<[u8]>) -> crate::support::Ran {
    let sandbox = Sandbox::new();
    sandbox.write("sheet.csv", sheet);
    sandbox.run("gen --inventory sheet.csv -o -")
}

#[test]
fn every_way_of_saving_gives_the_same_table() {
    let quoted = SHEET
        .lines()
        .map(|line| format!("\"{}\"\n", line.replace(',', "\",\"")))
        .collect::<String>();
    let reversed = SHEET
        .lines()
        .map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n")
        .collect::<String>();
    let mut texts = vec![
        SHEET.to_owned(),
        quoted,
        reversed,
        format!("\u{feff}{}", SHEET.replace('\n', "\r\n")),
        SHEET.replace('\n', "\r"),
    ];
    texts.extend([";", "\t", "|", "，", " ,\u{a0}"].map(|separator| SHEET.replace(',', separator)));
    texts.push(SHEET.replace("server_id,device_id,device_ip", "Server ID,DEVICE-ID,Device IP"));
    texts.push(format!("sep=,\n\"Cluster A, December\",,\n\n{}", SHEET.replace('\n', "\n,,,\n\n")));
    texts.push(SHEET.replace(",4,", ",4.0,").replace(",5,", ",'5,"));
    let utf16 = format!("\u{feff}{}", SHEET.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for sheet in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        let expected = ["节点一 4 10.1.0.5 0", "节点一 5 10.1.0.6 2", "节点二 0 10.1.1.1 1"];
        assert_eq!(listing(&generate(sheet).ok().says("not used: \"备注\"").json()), expected);
    }
}

#[test]
fn a_title_or_remarks_in_another_encoding_give_the_same_table() {
    let rows = SHEET.replace("节点一", "n1").replace("节点二", "n2");
    let sheet = format!("十二月的集群,,\n{}", rows.replace("备注", "其他device_ip"));
    for encoding in [GBK, BIG5] {
        let ran = generate(encoding.encode(&sheet).0).ok().says("not used: column D");
        assert_eq!(listing(&ran.json()), ["n1 4 10.1.0.5 0", "n1 5 10.1.0.6 2", "n2 0 10.1.1.1 1"]);
    }
}

#[test]
fn a_value_in_another_encoding_is_refused_with_its_place_and_cause() {
    let unmarked: Vec<u8> = SHEET.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let sheets = [
        (GBK.encode(SHEET).0, "row 2, column A"),
        (WINDOWS_1252.encode("server,device\nn1,0\nGröße,1\n").0, "row 3, column A"),
        (GBK.encode("server，device\nn1，0\n").0, "line 1 has text"),
        (WINDOWS_1252.encode("server,device,rank\u{a0}\nn1,0,0\n").0, "row 1: column"),
        (b"server,device\nn\x001,0\n".into(), "zero byte"),
        (unmarked.into(), "UTF-16"),
    ];
    for (sheet, cause) in sheets {
        generate(sheet).exits(2).says(cause).says("save the file as UTF-8");
    }
}

#[test]
fn ranks_super_pods_and_ports_come_from_their_columns() {
    snapshot!(generate("Host IP;NPU;Rank;Super Pod ID;SDID;Device Port\n10.0.0.1;0;1;7;4.194.304;16667\n10.0.0.1;1;0;;65537;16667\n").ok().out);
}

#[test]
fn a_bad_cell_is_named_by_row_and_column() {
    let titled = format!("\"Two\nlines\"\n\n{SHEET}");
    let sheets = [
        titled.replace("10.1.1.1", "10.1.1"),
        titled.replace("10.1.0.6", "10.1.0.5"),
        titled.replace("10.1.1.1", ""),
        titled.replace(",5,", ",4,"),
        titled.replace(",5,", ",five,"),
        titled.replace("节点一,5", ",5"),
        titled.replace("device_ip", "devcie ip"),
        titled.replace("新机器", "a,b"),
        "server,device,rank\na,0,1\na,1,2\n".to_owned(),
        "a,b\n1,2\n".to_owned(),
        "PK\x03\x04".to_owned(),
    ];
    snapshot!(sheets.map(|sheet| generate(sheet).exits(2).err).concat());
}

#[test]
fn every_row_becomes_a_device_or_is_named() {
    let sheet = |rows: &str| format!("server,device,device_ip,note\nn1,0,10.1.0.1,\n{rows}");
    let ranks = |ran: crate::support::Ran| listing(&ran.ok().json()).len();
    generate(sheet("#N/A,1,10.1.0.2,\n")).exits(2).says("row 3, column A").says("formula");
    assert_eq!(ranks(generate(sheet("#n1,1,10.1.0.2,\n")).says("as a comment").says("row 3")), 1);
    assert_eq!(ranks(generate("rack,server,device\n#REF!,n1,0\n")), 1);
    assert_eq!(ranks(generate(format!("n1,1,10.1.0.2,\n{}", sheet(""))).says("header: row 1")), 1);
    for last in ["", "a 5\" disk"] {
        let rows = format!("n1,1,10.1.0.2,\"new fan\nn1,2,10.1.0.3,{last}\nn1,3,10.1.0.4,\n");
        generate(sheet(&rows)).exits(2).says("row 3 has a quote that is not closed");
    }
    for remark in ["\"two, short\nlines, too\"", "已更换，待测"] {
        assert_eq!(ranks(generate(sheet(&format!("n1,1,10.1.0.2,{remark}\n")))), 2);
    }
    assert_eq!(ranks(generate(sheet("n1，1，10.1.0.2，已更换，待测\n"))), 2);
    assert_eq!(ranks(generate(sheet("").replace('\n', &format!("{}\n", ",".repeat(16_380))))), 1);
    generate(sheet(&",".repeat(2 << 20))).exits(2).says("limit of 1 MiB");
}

#[test]
fn one_machine_in_two_spellings_is_one_server() {
    let ran =
        generate("server,device\nNode2,0\nnode2,1\n").ok().says("treated as \"Node2\" of row 2");
    assert_eq!(ran.json()["server_count"], "1");
    assert_eq!(
        generate("server,device\n10。0。0。1,0\n10.0.0.1,1\n").ok().json()["server_count"],
        "1"
    );
}

#[test]
fn gen_shows_the_warnings_of_what_it_wrote() {
    generate("server,device,device_ip\nn1,0,127.0.0.1\n").ok().says("[special-ip]");
    generate("server,device,device_ip\nn1,0,\nn2,0,10.1.0.3\n").exits(2).says("row 2, column C");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_damage_to_a_sheet_causes_a_panic(edits in mutations()) {
        prop_assert!([0, 2].contains(&generate(mutated(SHEET.as_bytes(), &edits)).status));
    }
}
