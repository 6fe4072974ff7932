//! One table, saved in each of the ways in which people save it.

use encoding_rs::{BIG5, GBK, WINDOWS_1252};
use ranktable::Document;
use serde_json::Value;

use crate::support::Sandbox;

const CLEAN: &str = r#"{
  "status": "completed",
  "version": "1.0",
  "server_count": "1",
  "server_list": [
    {"server_id": "节点一", "owner": "视觉组", "device": [
      {"device_id": "4", "device_ip": "10.1.0.1", "rank_id": "1"},
      {"device_id": "5", "device_ip": "10.1.0.2", "rank_id": "0"}
    ]}
  ]
}
"#;

fn curly(text: &str) -> String {
    text.split('"')
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 { format!("“{part}”") } else { part.to_owned() })
        .collect()
}

/// Each variant, and the cause that its error names, if HCCL refuses it.
fn variants(text: &str) -> Vec<(Vec<u8>, Option<&'static str>)> {
    let marked = format!("\u{feff}{text}");
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    let texts = [
        (marked.clone(), None),
        (text.replace('\n', "\r\n"), None),
        (text.replace("  ", "\t"), None),
        (format!("{text}// the end\n"), None),
        (text.replace("\"1.0\",", "\"1.0\", // 版本"), Some("comment")),
        (text.replace("  \"version", "  # 版本 \"1.0\"\n  \"version"), Some("comment")),
        (text.replace("\"1.0\",", "\"1.0\", /* a\nb */"), Some("comment")),
        (text.replace("}\n    ]", "},\n    ]"), Some("trailing comma")),
        (text.replace("},\n", "}\n"), Some("comma is missing")),
        (curly(text), Some("curly")),
        (text.replace("\"version\"", "\"version”"), Some("curly")),
        (text.replace('"', "'"), Some("single quotes")),
        (text.replace(',', "，").replace(':', "："), Some("full-width")),
        (text.replace('[', "【").replace(']', "】"), Some("full-width")),
        (text.replace(' ', "\u{a0}"), Some("no-break space")),
        (text.replace("  ", "\u{3000}"), Some("full-width space")),
        (
            text.replace("\"4\"", "4").replace("\"1.0\"", "1.0").replace("\"1\"", "1"),
            Some("must be a string"),
        ),
        (
            text.replace("\"10.1.0.1\"", "10.1.0.1").replace("\"status\"", "status"),
            Some("no quotes"),
        ),
        (text.replace("10.1.0.1", "10。1。0。1\u{a0}"), Some("full-width")),
        (text.replace("\"5\"", "\"５\""), Some("not a number")),
    ];
    let encoded = [
        (utf16(&marked, u16::to_le_bytes), Some("UTF-16")),
        (utf16(&marked, u16::to_be_bytes), Some("UTF-16")),
    ];
    texts.into_iter().map(|(text, cause)| (text.into_bytes(), cause)).chain(encoded).collect()
}

#[test]
fn each_gives_the_clean_result_or_names_its_cause_and_is_mended() {
    let sandbox = Sandbox::new();
    sandbox.write("rank_table.json", CLEAN);
    let plan = sandbox.run("env --format json").ok().out;
    for (bytes, cause) in variants(CLEAN) {
        sandbox.write("rank_table.json", &bytes);
        match cause {
            Some(cause) => {
                sandbox.run("validate").exits(1).says(cause);
                sandbox.run("env").exits(2).says(cause);
            }
            None => assert_eq!(sandbox.run("env --format json").ok().out, plan),
        }

        sandbox.run("validate --fix --strict").ok();
        let fixed = sandbox.read("rank_table.json");
        assert_eq!(
            serde_json::from_str::<Value>(&fixed).unwrap(),
            serde_json::from_str::<Value>(CLEAN).unwrap(),
            "{fixed}"
        );
        assert!(fixed.lines().map(str::trim).eq(CLEAN.lines().map(str::trim)), "{fixed}");
        assert!(!sandbox.run("validate --fix").ok().err.contains("fixed"));
    }
}

#[test]
fn a_real_fault_shows_through_each() {
    let sandbox = Sandbox::new();
    for (bytes, _) in variants(&CLEAN.replace("\"rank_id\": \"0\"", "\"rank_id\": \"7\"")) {
        sandbox.write("rank_table.json", bytes);
        sandbox.run("validate").exits(1).says("rank 7 is out of range");
    }
}

#[test]
fn a_table_in_another_encoding_is_refused_with_its_cause_and_never_rewritten() {
    let sandbox = Sandbox::new();
    let latin = CLEAN.replace("节点一", "Größe").replace("视觉组", "x");
    let remark = CLEAN.replace("节点一", "node");
    let utf32 = |text: &str| text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    let files: [(Vec<u8>, &str); 8] = [
        (GBK.encode(CLEAN).0.into(), ":6:"),
        (GBK.encode(&remark).0.into(), ":6:"),
        (GBK.encode(&curly(CLEAN)).0.into(), "not UTF-8"),
        (BIG5.encode(&latin.replace("Größe", "節點")).0.into(), ":6:"),
        (WINDOWS_1252.encode(&latin).0.into(), ":6:"),
        (CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect(), "UTF-16"),
        (CLEAN.encode_utf16().flat_map(u16::to_be_bytes).collect(), "UTF-16"),
        (utf32(&format!("\u{feff}{CLEAN}")), "UTF-32"),
    ];
    for (bytes, cause) in files {
        sandbox.write("rank_table.json", &bytes);
        sandbox.run("validate --fix").exits(1).says(cause).says("save the file as UTF-8");
        assert_eq!(std::fs::read(sandbox.path("rank_table.json")).unwrap(), bytes);
        for command in
            ["env", "convert --drop node:4 -o new.json", "merge rank_table.json -o new.json"]
        {
            sandbox.run(command).exits(2).says("save the file as UTF-8");
        }
        assert!(!sandbox.path("new.json").exists());
        sandbox.run("launch --no-check -- true").exits(125).says("save the file as UTF-8");
        assert_eq!(sandbox.shell("ranktable validate --fix - <rank_table.json").exits(2).out, "");
    }
}

#[test]
fn fix_removes_comments_in_any_encoding() {
    let sandbox = Sandbox::new();
    let ascii = CLEAN.replace("节点一", "node").replace("视觉组", "vision");
    let commented = ascii.replace("\"1.0\",", "\"1.0\", // 版本") + "# 完\n";
    sandbox.write("rank_table.json", GBK.encode(&commented).0);
    sandbox.run("validate --fix --strict").ok();
    assert_eq!(sandbox.read("rank_table.json"), ascii);
}

#[test]
fn bad_bytes_behind_the_table_are_valid_and_never_written_as_replacement_characters() {
    let sandbox = Sandbox::new();
    let bytes = [CLEAN.replace("\"1\",", "\"01\",").as_bytes(), b"old \xFF"].concat();
    sandbox.write("rank_table.json", &bytes);
    sandbox.run("validate --fix").ok().says("trailing-data");
    assert_eq!(std::fs::read(sandbox.path("rank_table.json")).unwrap(), bytes);
    let script = r#"ranktable launch --table - -- sh -c 'cp "$RANK_TABLE_FILE" copy$RANK_ID' <rank_table.json"#;
    sandbox.shell(script).ok();
    let copy = sandbox.read("copy0");
    assert!(copy.contains("节点一") && copy.ends_with("}\nold ?"), "{copy}");
}

#[test]
fn a_name_that_was_garbled_earlier_is_valid_to_hccl_but_is_not_used() {
    let sandbox = Sandbox::new();
    for name in ["n\u{fffd}", "n\\ufffd", "n\\u0000"] {
        sandbox.write("rank_table.json", CLEAN.replace("节点一", name));
        sandbox.run("validate").ok().says("a replacement character or a zero byte");
        sandbox.run("env").exits(2).says("rank_table.json:6:19").says("retype");
    }
    sandbox.write("rank_table.json", CLEAN.replace("视觉组", "\u{fffd}"));
    sandbox.run("env").ok();
    sandbox.run("convert").exits(2).says("\"owner\"").says("retype");
}

#[test]
fn a_schema_in_another_encoding_is_refused_with_its_line() {
    let sandbox = Sandbox::with_example();
    sandbox.write("site.json", GBK.encode("{\n\"required\": [\"机架\"]}").0);
    sandbox
        .run("validate --schema site.json")
        .exits(2)
        .says("line 2")
        .says("save the file as UTF-8");
}

#[test]
fn the_checksum_of_a_2_0_table_covers_its_byte_order_mark() {
    let marked = "\u{feff}{\"version\": \"2.0\"}";
    assert_eq!(Document::parse(marked).checksum(), Some(crc32fast::hash(marked.as_bytes())));
}

#[test]
fn fix_renames_a_key_only_in_an_invalid_table_and_if_it_is_no_other_word() {
    let sandbox = Sandbox::new();
    let slips = [
        ("rank_id", "Rank-ID", true),
        ("server_id", "sever_id", true),
        ("\"device\"", "\"devices\"", true),
        ("rank_id", "rack_id", false),
        ("device_ip", "device_ip6", false),
        ("device_ip", "deviceIP", false),
    ];
    for (key, written, is_renamed) in slips {
        let table = CLEAN.replace(key, written);
        sandbox.write("rank_table.json", &table);
        sandbox.run("validate --fix");
        assert_eq!(sandbox.read("rank_table.json"), if is_renamed { CLEAN } else { &table });
    }
}
