//! One table, saved in each of the ways in which people save it.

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
        (utf16(text, u16::to_le_bytes), Some("UTF-16")),
        (
            marked.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect(),
            Some("UTF-32"),
        ),
        (encoding_rs::GBK.encode(text).0.into_owned(), Some("GBK")),
        (encoding_rs::GBK.encode(&curly(text).replace(',', "，")).0.into_owned(), Some("GBK")),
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
        if cause == Some("GBK") {
            sandbox
                .shell("iconv -f GBK -t UTF-8 rank_table.json >new && mv new rank_table.json")
                .ok();
        }
        sandbox.run("validate --fix --strict").ok();
        let fixed = sandbox.read("rank_table.json");
        assert_eq!(
            serde_json::from_str::<Value>(&fixed).unwrap(),
            serde_json::from_str::<Value>(CLEAN).unwrap(),
            "{fixed}"
        );
        assert!(fixed.lines().map(str::trim).eq(CLEAN.lines().map(str::trim)), "{fixed}");
        assert!(!sandbox.run("validate --fix").ok().err.contains("mended"));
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
fn a_guess_at_the_encoding_never_rewrites_a_value() {
    let sandbox = Sandbox::new();
    let ascii = CLEAN.replace("节点一", "node").replace("视觉组", "vision");
    let western = |text: &str| encoding_rs::WINDOWS_1252.encode(text).0.into_owned();
    sandbox.write("rank_table.json", western(&curly(&ascii)));
    sandbox.run("validate --fix").ok();
    assert_eq!(sandbox.read("rank_table.json"), ascii);
    let accented = western(&ascii.replace("vision", "équipe"));
    sandbox.write("rank_table.json", &accented);
    sandbox.run("validate --fix").exits(1).says("save it as UTF-8");
    assert_eq!(std::fs::read(sandbox.path("rank_table.json")).unwrap(), accented);
}

#[test]
fn bytes_that_could_be_latin_or_chinese_are_left_alone_and_a_filter_says_so() {
    let sandbox = Sandbox::new();
    let latin = CLEAN.replace("节点一", "Größe").replace("视觉组", "x");
    for bytes in [encoding_rs::WINDOWS_1252.encode(&latin).0, encoding_rs::GBK.encode(CLEAN).0] {
        sandbox.write("rank_table.json", &bytes);
        sandbox.run("validate --fix").exits(1).says("iconv -f GBK");
        assert_eq!(std::fs::read(sandbox.path("rank_table.json")).unwrap(), *bytes);
        sandbox.shell("ranktable validate --fix - <rank_table.json").exits(2).says("not printed");
    }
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
