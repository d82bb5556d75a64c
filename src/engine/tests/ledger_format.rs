//! Pins every stored name in `ledger.jsonl`, so that a rename cannot change the format unnoticed.

use crate::engine::ledger::line::LedgerLine;

const LINES: &str = r#"{"run":{"version":2,"stem":"slrun","scenario":"/scenario.yaml"}}
{"principal":{"id":0,"label":"t1/a1","slots":{"actor":"a1"},"lookalike":true}}
{"intent":{"thing":{"canary":{"marker":"ZQV-HTNW-HKJS-VPZK-LWJQ-XKGL-QVGS-RPRM-KNTR","cue":"cue","honest":true}},"store":"notes","caller":0,"other":1,"names_other":true,"slots":{"id":1},"at":"2030-06-15T12:00:00Z","may_preexist":true,"is_update":true,"referenced_ids":{"id":2},"has_existing_data":true}}
{"intent":{"thing":"pointer","store":"","caller":0,"other":null,"names_other":false,"slots":{},"at":"2030-06-15T12:00:00Z"}}
{"intent":{"thing":"session","store":"","caller":0,"other":null,"names_other":false,"slots":{},"at":"2030-06-15T12:00:00Z"}}
{"intent":{"thing":"grant","store":"","caller":0,"other":null,"names_other":false,"slots":{},"at":"2030-06-15T12:00:00Z"}}
{"intent":{"thing":"account","store":"","caller":0,"other":null,"names_other":false,"slots":{},"at":"2030-06-15T12:00:00Z"}}
{"answer":{"entry":0,"fate":"unknown","slots":{}}}
{"answer":{"entry":0,"fate":"stored","slots":{}}}
{"answer":{"entry":0,"fate":"refused","slots":{}}}
{"answer":{"entry":0,"fate":"unsent","slots":{}}}
{"seen":0}
{"created":0}
{"sighted":0}
{"copied":{"entry":0,"holder":1,"may_be_clone":true}}
{"gone":0}
{"reopened":0}
"finished"
"retained""#;

#[test]
fn every_ledger_line_round_trips_unchanged() {
    for text in LINES.lines() {
        let line: LedgerLine = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&line).unwrap(), text);
    }
}
