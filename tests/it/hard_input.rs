//! Input that is huge, deep or all wrong.

use crate::support::Sandbox;

const CAPPED: &str = "ulimit -v 1048576; ranktable validate";

fn one_line_table(servers: usize, device_ip: impl Fn(usize) -> String) -> String {
    let device = |rank: usize| {
        format!(
            r#"{{"device_id":"{}","device_ip":"{}","rank_id":"{rank}"}}"#,
            rank % 8,
            device_ip(rank)
        )
    };
    let server = |index: usize| {
        format!(
            r#"{{"server_id":"n{index}","device":[{}]}}"#,
            (index * 8..index * 8 + 8).map(device).collect::<Vec<_>>().join(",")
        )
    };
    format!(
        r#"{{"version":"1.0","status":"completed","server_list":[{}]}}"#,
        (0..servers).map(server).collect::<Vec<_>>().join(",")
    )
}

fn address(rank: usize) -> String {
    std::net::Ipv4Addr::from_bits(0x0a00_0001 + rank as u32).to_string()
}

#[test]
fn input_past_a_limit_is_refused_by_name_under_a_memory_cap() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("large.json")).unwrap().set_len(5 << 30).unwrap();
    sandbox.write("deep.json", "[".repeat(1 << 20));
    sandbox.write("values.json", format!("[{}0]", "0,".repeat(1 << 24)));
    sandbox.write(
        "ranks.json",
        format!(
            r#"{{"version":"1.0","server_list":[{{"device":[{}{{}}]}}]}}"#,
            "{},".repeat(1 << 20)
        ),
    );
    let limits = [
        ("large.json", "256 MiB"),
        ("/dev/zero", "256 MiB"),
        ("deep.json", "64 levels"),
        ("values.json", "16777216"),
        ("ranks.json", "1048576 ranks"),
    ];
    for (file, limit) in limits {
        let ran =
            sandbox.shell(&format!("{CAPPED} {file}")).exits(2).says("input-limit").says(limit);
        assert!(ran.out.len() < 1000, "{ran:?}");
    }
}

#[test]
fn a_fault_in_one_line_of_10_mb_gets_a_short_excerpt_and_its_true_column() {
    let text = one_line_table(20_000, |rank| {
        if rank == 100_000 { "10.0.0.999".to_owned() } else { address(rank) }
    });
    let column = text.find("\"10.0.0.999").unwrap() + 1;
    assert!(text.len() > 10_000_000);
    let sandbox = Sandbox::new();
    sandbox.write("t.json", text);
    let ran =
        sandbox.shell(&format!("{CAPPED} t.json")).exits(1).says(&format!("t.json:1:{column}\n"));
    assert!(ran.out.len() < 1000, "{ran:?}");
}

#[test]
fn very_many_faults_print_a_screenful_and_a_count() {
    let sandbox = Sandbox::new();
    sandbox.write("t.json", one_line_table(8192, |rank| format!("10.0.999.{rank}")));
    let ran = sandbox
        .run("validate t.json")
        .exits(1)
        .says("65531 more ip-syntax errors")
        .says("65536 errors");
    assert!(ran.out.lines().count() < 50, "{ran:?}");
    let file = &sandbox.run("validate t.json --format json").json()["files"][0];
    assert_eq!(
        (file["diagnostics"].as_array().unwrap().len(), file["omitted"].as_u64()),
        (1000, Some(64536))
    );
}
