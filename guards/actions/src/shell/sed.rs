//! Tells a sed script that only edits its input from one that may read, write or run something else.

/// False also for a script that we can't follow.
pub fn only_edits(script: &str) -> bool {
    follow(script.as_bytes()).is_some()
}

fn follow(mut rest: &[u8]) -> Option<()> {
    while let [first, after @ ..] = rest {
        rest = match first {
            b'0'..=b'9' | b',' | b'$' | b'!' | b'~' | b'+' | b';' | b' ' | b'\t' | b'\n' | b'{' | b'}' | b'I' => after,
            b'p' | b'P' | b'd' | b'D' | b'q' | b'Q' | b'n' | b'N' | b'g' | b'G' | b'h' | b'H' | b'x' | b'l' | b'=' => {
                after
            }
            b'/' => past(after, b'/', true)?,
            b's' | b'y' => {
                let (&delimiter, after) =
                    after.split_first().filter(|(it, _)| it.is_ascii_punctuation() && **it != b'\\')?;
                let after = past(past(after, delimiter, *first == b's')?, delimiter, false)?;
                &after[after.iter().take_while(|flag| flag.is_ascii_digit() || b"gpiImM".contains(flag)).count()..]
            }
            // Text runs to the end of its line.
            b'a' | b'i' | b'c' | b'#' => {
                let text = if *first == b'#' { after } else { after.strip_prefix(b"\\\n").unwrap_or(after) };
                &text[text.iter().position(|&byte| byte == b'\n').unwrap_or(text.len())..]
            }
            _ => return None,
        };
    }
    Some(())
}

/// What follows the next `delimiter`. None if that is inside a class, where seds differ on whether it counts.
fn past(mut rest: &[u8], delimiter: u8, is_regex: bool) -> Option<&[u8]> {
    let mut in_class = false;
    loop {
        rest = match rest {
            [byte, after @ ..] if *byte == delimiter => return (!in_class).then_some(after),
            [b'\\', _, after @ ..] if !in_class => after,
            [b'[', b':' | b'.' | b'=', ..] if in_class => {
                let end = rest.iter().position(|&byte| byte == b']')?;
                rest[..end].iter().all(|&byte| byte != delimiter).then_some(&rest[end + 1..])?
            }
            [b'[', b'^', b']', after @ ..] | [b'[', b']', after @ ..] | [b'[', after @ ..] if is_regex && !in_class => {
                in_class = true;
                after
            }
            [byte, after @ ..] => {
                in_class &= *byte != b']';
                after
            }
            [] => return None,
        };
    }
}
