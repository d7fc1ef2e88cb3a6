//! Lists of whole numbers as short text. Each is in base64url digits, lowest five bits first.

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
/// The value of each byte as a digit.
const DIGIT_VALUES: [u8; 256] = {
    let mut values = [0; 256];
    let mut value = 0;
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};
/// A digit holds five bits of a number. Its sixth bit says that another digit follows.
const CONTINUES: u64 = 32;

pub(super) fn push_number(text: &mut String, mut number: u64) {
    while number >= CONTINUES {
        text.push(char::from(
            DIGITS[(CONTINUES | (number % CONTINUES)) as usize],
        ));
        number /= CONTINUES;
    }
    text.push(char::from(DIGITS[number as usize]));
}

pub(super) fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let mut digits = text.bytes();
    std::iter::from_fn(move || {
        let mut number = 0;
        let mut shift = 0;
        loop {
            let digit = u64::from(DIGIT_VALUES[usize::from(digits.next()?)]);
            number |= (digit % CONTINUES) << shift;
            if digit < CONTINUES {
                return Some(number);
            }
            // The limit only keeps a damaged file from overflowing.
            shift = (shift + 5).min(50);
        }
    })
}

pub(super) fn running_sums(text: &str) -> impl Iterator<Item = u64> {
    numbers(text).scan(0u64, |sum, number| {
        *sum = sum.saturating_add(number);
        Some(*sum)
    })
}
