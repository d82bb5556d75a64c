#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| scopeleak::fuzzing::fuzz_scanner(input));
