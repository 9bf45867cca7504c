//! Markup. Text can enter it only by being escaped.

use std::fmt;

/// Markup that is safe to put in an element or a quoted attribute.
#[derive(Default)]
pub struct Html(pub(super) String);

/// What can be put in markup.
pub trait Content {
    fn markup(&self) -> String;
}

impl Content for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: fmt::Display> Content for T {
    fn markup(&self) -> String {
        let text = self.to_string().replace('&', "&amp;");
        text.replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// Like `format!`, but it escapes each argument that is not [`Html`]. `concat!` stops the template
/// from capturing a variable unescaped.
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        $crate::tune::report::html::Html(format!(
            concat!($template)
            $(, $crate::tune::report::html::Content::markup(&$argument))*
        ))
    };
}

pub(super) use html;

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_escaped_once_and_markup_never() {
        let inner = html!("<b>{}</b>", r#"</b><a href="x">&lt;"#);
        assert_eq!(
            html!("<p>{}</p>", inner).0,
            "<p><b>&lt;/b&gt;&lt;a href=&quot;x&quot;&gt;&amp;lt;</b></p>"
        );
    }
}
