//! Characters that come with text from a word processor, a web page or a Chinese keyboard.

/// A space that IoTDB doesn't take for one, such as the no-break and the ideographic space.
pub(super) fn is_odd_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii()
}

/// IoTDB takes these for letters of a name.
pub(super) fn is_cjk_punctuation(c: char) -> bool {
    matches!(c, '\u{3001}'..='\u{3003}' | '\u{3008}'..='\u{301F}')
}

/// What is wrong with a character outside quotes, in words, since it may look right or be invisible.
pub(super) fn problem_with(c: char) -> String {
    let instead = |name: &str, plain: &str| (name.to_owned(), format!("type {plain} instead"));
    let invisible = |name: &str| {
        (
            name.to_owned(),
            "it can't be seen, so type the words around it again".to_owned(),
        )
    };
    let (name, remedy) = match c {
        '‘' | '’' | '‚' | '‛' | '′' | '´' => {
            instead("a curly quote", "a straight one, ',")
        }
        '“' | '”' | '„' | '‟' | '″' => instead("a curly quote", "a straight one, \","),
        '‐'..='―' | '−' => instead("a dash", "-"),
        '×' => instead("a multiplication sign", "*"),
        '≤' => instead("a less-or-equal sign", "<="),
        '≥' => instead("a greater-or-equal sign", ">="),
        '≠' => instead("a not-equal sign", "!="),
        '、' => instead("an ideographic comma", "a plain comma"),
        '。' => instead("an ideographic full stop", "a plain one"),
        '！'..='～' => {
            let plain = char::from((u32::from(c) - u32::from('！')) as u8 + b'!');
            let name = match plain {
                '(' | ')' => "bracket",
                ';' => "semicolon",
                ',' => "comma",
                _ => "character",
            };
            instead(&format!("a full-width {name}"), &plain.to_string())
        }
        '\u{200B}' | '\u{FEFF}' => invisible("a zero-width space"),
        '\u{200C}' | '\u{200D}' | '\u{2060}' => invisible("a zero-width joiner"),
        '\u{AD}' => invisible("a soft hyphen"),
        '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
            invisible("a mark of the text's direction")
        }
        _ if c.is_whitespace() => instead("a special space", "a plain one"),
        _ if c.is_control() => invisible("a control character"),
        _ if is_cjk_punctuation(c) => instead("an ideographic bracket or quote", "a plain one"),
        _ if c.is_alphanumeric() => (
            format!("the letter {c}"),
            "a name that has it needs back quotes".to_owned(),
        ),
        _ => (
            "a special character".to_owned(),
            "take it out, or put the name that has it in back quotes".to_owned(),
        ),
    };
    let code = u32::from(c);
    format!("IoTDB doesn't take {name} (U+{code:04X}) here: {remedy}")
}
