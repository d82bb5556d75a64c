#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| scopeleak::fuzzing::fuzz_scenario(text));
