use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;
use leveret_core::backend::Delivery;
use leveret_core::stream::protocol::Chunk;
use rabbitmq_stream_protocol::codec::Encoder;
use rabbitmq_stream_protocol::message::Message;

use super::batch::MAX_UNPACKED;
use super::*;

const FIRST: u64 = 100;

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn entry(body: u8) -> Vec<u8> {
    sized(&[0, 0x53, 0x75, 0xa0, 1, body])
}

fn batch(compression: u8, count: u16, packed: &[u8]) -> Vec<u8> {
    [&[0x80 | compression << 4][..], &count.to_be_bytes(), &[0; 4], &sized(packed)].concat()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(plain, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn chunk(count: u32, entries: &[u8]) -> Vec<u8> {
    let [count, checksum, length] =
        [count, crc32fast::hash(entries), entries.len() as u32].map(u32::to_be_bytes);
    let first = FIRST.to_be_bytes();
    [&[0x50, 0, 0, 0][..], &count, &[0; 16], &first, &checksum, &length, &[0; 8], entries].concat()
}

fn unpack(chunk: Vec<u8>, from: u64) -> Result<Vec<(u64, NativeMessage<'static>)>> {
    let (mut unpacker, mut all) = (Unpacker::new(&chunk.into(), from)?, Vec::new());
    while let Some(piece) = unpacker.next_piece(false)? {
        all.extend(
            piece
                .offsets()
                .zip(piece.decoded.borrow_dependent().iter().map(NativeMessage::detached)),
        );
    }
    Ok(all)
}

#[test]
fn each_message_has_its_offset_across_batches_and_pieces() {
    let two = [entry(1), entry(2)].concat();
    let round =
        [entry(0), batch(0, 2, &two), batch(1, 0, b"?"), entry(0), batch(1, 2, &gzip(&two))];
    let chunk = chunk(3000, &round.concat().repeat(500));
    // The last is beyond the chunk, whose true end must then be seen.
    for (from, first) in [(0, 0), (FIRST + 2, 1), (FIRST + 3, 3), (FIRST + 3000, 0)] {
        let all = unpack(chunk.clone(), from).unwrap();
        let found = all.iter().map(|(offset, message)| (*offset, message.body()[0]));
        assert!(found.eq((first..3000).map(|n| (FIRST + n, (n % 3) as u8))), "from {from}");
    }
}

#[test]
fn a_batch_that_cannot_be_read_keeps_its_bytes_and_its_offsets() {
    let vast = gzip(&vec![0; 1 << 20]).repeat((MAX_UNPACKED >> 20) + 1);
    for (compression, packed, cause) in [
        (0, entry(1), "malformed"),
        (0, entry(1).repeat(3), "malformed"),
        (1, b"no gzip".to_vec(), "malformed"),
        (1, vast, "over 64 MiB"),
    ] {
        let all =
            unpack(chunk(3, &[batch(compression, 2, &packed), entry(7)].concat()), 0).unwrap();
        let [(_, first), (_, second), (offset, after)] = &*all else { panic!("{all:?}") };
        assert!([first, second].iter().all(|message| message.defect().unwrap().contains(cause)));
        assert_eq!((first.body(), *offset, after.body()), (&*packed, FIRST + 2, &[7][..]));
    }
}

#[test]
fn a_damaged_chunk_is_refused() {
    let mut damaged = chunk(1, &entry(1));
    *damaged.last_mut().unwrap() = 2;
    assert!(unpack(damaged, 0).unwrap_err().to_string().contains("offset 100 fails its checksum"));
}

#[test]
fn no_mutation_panics_and_what_is_not_read_is_kept() {
    let sample = Message::builder().body("carrot").properties().message_id(7u64).subject("lunch");
    let sample = sample.message_builder().application_properties().insert("weight", 7i64);
    let sample = sample.message_builder().message_annotations().insert("x-routing-key", "garden");
    let mut samples =
        [Vec::new(), b"\0\x53\x77\xc1\x0a\x02\xa1\x01n\xe0\x04\x02\x54\x01\xff".into()];
    sample.message_builder().build().encode(&mut samples[0]).unwrap();
    let (mut sound, mut defective, mut refused) = (0, 0, 0);
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut mutate = |mut bytes: Vec<u8>| {
            for _ in 0..random.usize(..5).saturating_sub(2) {
                let (at, byte) = (random.usize(..=bytes.len()), random.u8(..));
                let end = bytes.len().min(at + random.usize(..3));
                bytes.splice(at..end, std::iter::repeat_n(byte, random.usize(..3)));
            }
            bytes
        };
        let [one, two] = samples.clone().map(|sample| sized(&mutate(sample)));
        let entries = mutate([one.clone(), batch(0, 2, &[one, two].concat())].concat());
        let Ok(all) = unpack(mutate(chunk(3, &entries)), 0) else {
            refused += 1;
            continue;
        };
        for (_, message) in all.iter().take(4) {
            let _ = (message.routing_key(), message.properties(), message.data(), message.value());
            assert!(message.headers().keys().all(|name| message.header(name).is_some()), "{seed}");
            if message.defect().is_some() {
                assert_eq!(message.body(), message.encoded(), "seed {seed}");
                defective += 1;
            } else {
                sound += 1;
            }
        }
    }
    assert!(sound.min(defective).min(refused) > 1000, "{sound}, {defective}, {refused}");
}
