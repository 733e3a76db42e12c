//! No rule matches by chance within an encoded file, however that is laid out.

use data_encoding::{BASE64, BASE64URL};
use outrider_native::{Wanted, fill_template};

use crate::{noise, scan};

/// One line; wrapped as PEM, MIME, YAML and a numbered listing are; and in JSON with its slashes escaped.
fn layouts(encoded: &str) -> [String; 7] {
    let wrap = |width, joint| {
        encoded.as_bytes().chunks(width).map(|it| str::from_utf8(it).unwrap()).collect::<Vec<_>>().join(joint)
    };
    let escaped = [encoded.replace('/', "\\/"), wrap(76, "\\n").replace('/', "\\/")];
    let [one, wrapped] = escaped;
    [encoded.into(), wrap(64, "\n"), wrap(76, "\r\n"), wrap(76, "\n    "), wrap(64, "\n     7\t"), one, wrapped]
}

#[test]
fn random_base64_holds_nothing() {
    for (code, seed) in [(&BASE64, 1), (&BASE64URL, 2)] {
        for text in layouts(&code.encode(&noise(seed, 150_000))) {
            assert_eq!(scan(text, Wanted::ALL), []);
        }
    }
}

/// What chance writes once in many megabytes is written here on purpose, at each column.
#[test]
fn a_shape_that_chance_can_write_is_no_finding_within_base64() {
    let standard =
        ["1//0{a98}", "/AKIA{Z14}27+", "/+14155550143/", "+NO9386011117947/", "/tel2025550143/", "/LTAI5t{a18}+"];
    let url_safe = ["-hf_{a34}_", "_sk-{a48}-", "-ghp_{a36}_", "-xoxb-7{a30}", "_npg_{a5}7{a6}-", "-ssn-536-90-4399_x"];
    for (code, shapes) in [(&BASE64, standard), (&BASE64URL, url_safe)] {
        for (shape, column) in shapes.into_iter().flat_map(|shape| (0..76).map(move |column| (shape, column))) {
            let (mut encoded, shape) = (code.encode(&noise(column as u64, 1500)), fill_template(shape, 3));
            encoded.replace_range(912 + column..912 + column + shape.len(), &shape);
            for text in layouts(&encoded) {
                assert_eq!(scan(&text, Wanted::ALL), [], "{shape} in {text}");
            }
        }
    }
}

#[test]
fn a_key_beside_noise_or_in_a_list_of_keys_is_found() {
    let image = BASE64.encode(&noise(3, 600));
    let count = |text: String| scan(text, Wanted::CREDENTIALS).len();
    assert_eq!(count(format!("{image}\n{}\n{image}", fill_template("1//0{b98}", 1))), 1);
    assert_eq!(count(format!("{image}{}/{image}", fill_template("ghp_{a36}", 1))), 1);
    for template in ["AIzaSy{b33}\\n", "nvapi-{b64}\\n", "KEY=gsk_{a52}\\n"] {
        assert_eq!(count((0..9).map(|seed| fill_template(template, seed << 20)).collect()), 9, "{template}");
    }
}
