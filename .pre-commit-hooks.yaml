- id: ranktable
  name: ranktable validate
  description: Check Ascend rank tables as HCCL would. Builds ranktable on first use.
  entry: ranktable validate
  language: rust
  files: &tables '(?i)(^|/)(rank_?tables?/[^/]*|[^/]*(rank_?table|hccl)[^/]*)(?<!\.schema)(?<!rootinfo)\.json$'
- id: ranktable-system
  name: ranktable validate
  description: The same, with the ranktable on your PATH.
  entry: ranktable validate
  language: system
  files: *tables
