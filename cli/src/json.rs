//! JSON that cannot drive a terminal.

use serde_json::Value;

/// `value` on one line. JSON allows DEL and the C1 controls in a string, but here they are escaped.
pub fn text(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character.is_control() {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}
