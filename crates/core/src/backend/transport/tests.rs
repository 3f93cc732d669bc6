use super::frames::{Rewriter, write_frame};
use super::header::{Copier, sized};
use super::{DEFECT, Direction, Utf8Only, escape, unescape};

fn short(to: &mut Vec<u8>, text: &[u8]) {
    to.push(text.len() as u8);
    to.extend(text);
}

fn any_text(random: &mut fastrand::Rng) -> Vec<u8> {
    let pieces: [&[u8]; 7] = [b"a", b"%", b"%41", b"\0", b"\xff", "é".as_bytes(), b"\xef\xb7\x90"];
    (0..random.usize(..12)).flat_map(|_| *random.choice(&pieces).unwrap()).copied().collect()
}

/// A content header with headers and a correlation id, all of which are `text`.
fn properties(text: &[u8]) -> Vec<u8> {
    let mut to = vec![0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0x24, 0];
    sized(&mut to, |to| {
        short(to, text);
        to.push(b'A');
        sized(to, |to| {
            to.extend(b"Vb\x07S");
            sized(to, |to| to.extend(text));
        });
    });
    short(&mut to, text);
    to
}

fn publish(text: &[u8]) -> Vec<u8> {
    let mut to = Vec::new();
    write_frame(&mut to, 1, [0, 1], |to| {
        to.extend([0, 60, 0, 40, 0, 0, 0]);
        short(to, text);
        to.push(1);
    });
    write_frame(&mut to, 2, [0, 1], |to| to.extend(properties(text)));
    write_frame(&mut to, 3, [0, 1], |to| to.extend(b"\x01\xff\x02\xce"));
    to
}

fn rewrite(direction: Direction, bytes: &[u8], piece: usize) -> Vec<u8> {
    let mut rewriter = Rewriter::new(direction, Utf8Only::AllStrings);
    if direction == Direction::Out {
        rewriter.feed(b"AMQP\0\0\x09\x01").unwrap();
        rewriter.consume(8);
    }
    let mut all = Vec::new();
    for piece in bytes.chunks(piece) {
        match direction {
            Direction::In => all.extend(&piece[..rewriter.sift(piece).unwrap()]),
            Direction::Out => rewriter.feed(piece).unwrap(),
        }
        all.extend(rewriter.output());
        rewriter.consume(rewriter.output().len());
    }
    all
}

#[test]
fn frames_are_copied_only_from_the_first_that_changes() {
    let (plain, odd) = (publish(b"plain"), publish(b"\xff"));
    let mut rewriter = Rewriter::new(Direction::In, Utf8Only::AllStrings);
    assert_eq!(rewriter.sift(&[&plain[..], &odd, &plain].concat()).unwrap(), plain.len());
    assert_eq!(rewriter.output(), [publish(escape(b"\xff").as_bytes()), plain].concat());
}

#[test]
fn any_text_is_escaped_and_restored_wherever_the_stream_is_split() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (text, piece) = (any_text(&mut random), random.usize(1..80));
        let escaped = escape(&text);
        assert!(!escaped.contains('\0') && unescape(escaped.as_bytes()) == text);
        let (sent, seen) = (publish(&text).repeat(2), publish(escaped.as_bytes()).repeat(2));
        assert_eq!(rewrite(Direction::In, &sent, piece), seen);
        assert_eq!(rewrite(Direction::Out, &seen, piece), sent);
    }
}

#[test]
fn a_damaged_header_becomes_a_readable_one_that_holds_the_original() {
    let mut random = fastrand::Rng::with_seed(2);
    let copier = |direction| Copier::new(direction, Utf8Only::AllStrings);
    let holds = |all: &[u8], part: &[u8]| all.windows(part.len()).any(|window| window == part);
    let mut salvaged = 0;
    for _ in 0..20_000 {
        let mut original = properties(&any_text(&mut random));
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..original.len());
            original[at] = random.u8(..);
        }
        original.truncate(random.usize(1..original.len() * 4));
        let mut header = Vec::new();
        if let Err(defect) = copier(Direction::In).copy(&original, &mut header) {
            header.clear();
            assert!(copier(Direction::In).salvage(&original, None, defect, &mut header).is_empty());
            assert!(holds(&header, DEFECT.as_bytes()) && holds(&header, &original));
            salvaged += 1;
        }
        copier(Direction::Out).copy(&header, &mut Vec::new()).unwrap();
    }
    assert!(salvaged > 1000);
}
