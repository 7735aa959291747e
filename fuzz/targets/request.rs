//! Any bytes as a request to the broker: no panic, and no allocation from an unchecked count.

#![no_main]

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    uringlog_broker::decodes(frame);
});
