use leveret_core::backend::Delivery;
use rabbitmq_stream_protocol::codec::Encoder;
use rabbitmq_stream_protocol::message::{Message, SimpleValue};

use super::*;

const DATA: &[u8] = &[0, 0x53, 0x75];
const VALUE: &[u8] = &[0, 0x53, 0x77];

impl NativeMessage<'_> {
    pub(crate) fn detached(&self) -> NativeMessage<'static> {
        NativeMessage { encoded: self.encoded.to_vec().into(), body: self.body.clone(), ..*self }
    }
}

fn message(parts: &[&[u8]]) -> NativeMessage<'static> {
    let mut messages = Vec::new();
    NativeMessage::decode_into(parts.concat().into(), &mut messages);
    messages.remove(0)
}

#[test]
fn keeps_what_amqp_0_9_1_has_no_property_for() {
    let (long, odd) = ("x".repeat(256), "no\0name");
    let native = Message::builder().body("carrot");
    let native = native.properties().message_id(7u64).reply_to(odd).subject("lunch");
    let native = native.message_builder().application_properties().insert("debt", -3i32);
    let native = native.insert("weight", SimpleValue::Double(0.25.into())).insert(&*long, 1);
    let mut encoded = Vec::new();
    native.message_builder().build().encode(&mut encoded).unwrap();

    let entry = message(&[&encoded]);
    assert_eq!((entry.body(), entry.defect()), (&b"carrot"[..], None));
    assert_eq!(entry.properties().message_id.as_deref(), Some("7"));
    assert_eq!(entry.properties().reply_to, None);
    let expected = [
        ("debt", Value::I32(-3)),
        ("weight", Value::F64(0.25)),
        ("x-stream-reply-to", odd.into()),
        ("x-stream-subject", "lunch".into()),
    ];
    for (name, value) in &expected {
        assert_eq!(entry.header(name).as_ref(), Some(value));
    }
    assert_eq!(entry.headers(), expected.map(|(name, value)| (name.into(), value)).into());
}

#[test]
fn a_section_ends_after_its_elements_whatever_length_it_claims() {
    let message = message(&[b"\0\x53\x70\xc0\x07\x02\x41\x50\x09", DATA, b"\xa0\x02ab"]);
    assert_eq!((message.body(), message.properties().priority), (&b"ab"[..], Some(9)));
}

#[test]
fn a_message_with_huge_properties_is_kept_whole_and_unread() {
    let huge =
        [b"\0\x53\x74\xd1\0\x02\0\x0c\0\0\0\x02\xa1\x01k\xb0\0\x02\0\0", &[0; 128 << 10][..]]
            .concat();
    let message = message(&[&huge, DATA, b"\xa0\x02ab"]);
    assert!(message.defect().unwrap().contains("128 KiB"));
    assert_eq!((message.body(), message.headers().len()), (message.encoded(), 0));
}

#[test]
fn a_body_is_all_data_sections_or_a_string() {
    let part = &[DATA, b"\xa0\x02ab"].concat();
    for (message, body) in [
        (message(&[part, part, part]), "ababab"),
        (message(&[VALUE, b"\xa1\x02ab"]), "ab"),
        (message(&[b"\0\xa3\x10amqp:data:binary\xa0\x02ab"]), "ab"),
        (message(&[]), ""),
    ] {
        assert_eq!((message.body(), message.defect()), (body.as_bytes(), None));
    }
}

#[test]
fn another_value_is_a_defect_unless_a_converter_takes_it() {
    let map = message(&[VALUE, b"\xc1\x0a\x02\xa1\x01n\xe0\x04\x02\x54\x01\xff"]);
    assert_eq!((map.body(), map.defect()), (map.encoded(), Some(Defect::NotBytes.text())));
    let numbers = Value::Array(vec![Value::I32(1), Value::I32(-1)]);
    assert_eq!(map.value(), Some(Value::Table([("n".into(), numbers)].into())));
    assert!(map.clone().convert(&|_, _| {}).is_some());

    let cut = message(&[DATA, b"\xa0\x09ab"]);
    assert!(cut.clone().convert(&|_, _| {}).is_none());
    assert_eq!(cut.defect(), Some(Defect::Encoding.text()));
}

#[test]
fn deep_and_vast_values_take_no_stack_and_no_memory() {
    let levels = (0..100_000u32).rev();
    let lists =
        levels.flat_map(|n| [&[0xd0][..], &(n * 9 + 5).to_be_bytes(), &[0, 0, 0, 1]].concat());
    let mut value = message(&[VALUE, &lists.collect::<Vec<_>>(), &[0x40]]).value().unwrap();
    for _ in 0..16 {
        let Value::Array(mut inner) = value else { panic!("{value:?} is no array") };
        value = inner.remove(0);
    }
    assert!(matches!(value, Value::Bytes(_)));

    let described = message(&[VALUE, &[0, 0x44].repeat(100_000), &[0x41]]);
    assert_eq!(described.value(), Some(Value::Bool(true)));
    let nulls = message(&[VALUE, b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"]);
    assert!(matches!(nulls.value(), Some(Value::Bytes(_))));
}
