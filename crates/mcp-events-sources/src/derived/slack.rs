//! Derives a Slack message's text as its readers see it, and the names of an emoji.

use serde_json::{Value, json};

use super::list;

/// Emoji that have two names. Slack reports the first name of each pair, whichever was typed.
const ALIASES: [(&str, &str); 2] = [("+1", "thumbsup"), ("-1", "thumbsdown")];

pub(super) fn derive(body: &Value) -> Value {
    let event = &body["event"];
    let subtype = event["subtype"].as_str().unwrap_or("none");
    let is_bot =
        subtype == "bot_message" || !event["bot_id"].is_null() || event["user"] == "USLACKBOT";
    json!({
        "subtype": subtype,
        "bot": is_bot,
        "text": text(event),
        "reaction_names": event["reaction"].as_str().map(reaction_names),
    })
}

/// Returns all the text of a message. Apps put their words in blocks or attachments, and leave `text` empty or short.
fn text(message: &Value) -> Option<String> {
    let mut words = Words::default();
    words.add_escaped(&message["text"]);
    let has_text = !words.0.is_empty();
    for block in list(&message["blocks"]) {
        // What a person types comes twice: as text, and as rich text.
        if !(has_text && block["type"] == "rich_text") {
            words.add_block(block);
        }
    }
    for attachment in list(&message["attachments"]) {
        // The preview of a link is somebody else's words. A forwarded message has a link too, but the sender chose it.
        let is_link = attachment.get("from_url").is_some() || attachment["is_app_unfurl"] == true;
        if !(has_text && is_link) || attachment["is_share"] == true {
            words.add_attachment(attachment);
        }
    }
    (message["text"].is_string() || !words.0.is_empty()).then_some(words.0)
}

#[derive(Default)]
struct Words(String);

impl Words {
    fn add_attachment(&mut self, attachment: &Value) {
        let mut own = Self::default();
        for part in ["pretext", "title", "text"] {
            own.add_escaped(&attachment[part]);
        }
        for field in list(&attachment["fields"]) {
            own.add_escaped(&field["title"]);
            own.add_escaped(&field["value"]);
        }
        list(&attachment["blocks"])
            .iter()
            .for_each(|block| own.add_block(block));
        if own.0.is_empty() {
            own.add_escaped(&attachment["fallback"]);
        }
        own.add_escaped(&attachment["footer"]);
        self.add(&own.0);
    }

    /// Adds the text of a block. Buttons and menus are left out.
    fn add_block(&mut self, block: &Value) {
        match block["type"].as_str().unwrap_or_default() {
            "actions" | "input" => {}
            "rich_text_section" | "rich_text_quote" | "rich_text_preformatted" => {
                self.add(
                    &list(&block["elements"])
                        .iter()
                        .filter_map(inline)
                        .collect::<String>(),
                );
            }
            _ => {
                self.add_escaped(&block["text"]);
                self.add_escaped(&block["text"]["text"]);
                let cells = list(&block["rows"]).iter().flat_map(list);
                let inner = list(&block["fields"])
                    .iter()
                    .chain(list(&block["elements"]));
                inner.chain(cells).for_each(|inner| self.add_block(inner));
            }
        }
    }

    /// Unescapes a text and adds it. Slack escapes these three characters, and no others.
    fn add_escaped(&mut self, text: &Value) {
        let text = text.as_str().unwrap_or_default();
        self.add(
            &text
                .replace("&lt;", "<")
                .replace("&gt;", ">")
                .replace("&amp;", "&"),
        );
    }

    /// Adds a line, unless it equals all the text so far. An app's `text` often repeats its first block.
    fn add(&mut self, line: &str) {
        if line.is_empty() || line == self.0 {
            return;
        }
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0.push_str(line);
    }
}

/// Returns an element of rich text, written as it would be in a message's `text`.
fn inline(element: &Value) -> Option<String> {
    let member = |name: &str| element[name].as_str();
    match member("type")? {
        "user" => Some(format!("<@{}>", member("user_id")?)),
        "channel" => Some(format!("<#{}>", member("channel_id")?)),
        "broadcast" => Some(format!("<!{}>", member("range")?)),
        "emoji" => Some(format!(":{}:", member("name")?)),
        _ => member("text").or(member("url")).map(str::to_owned),
    }
}

/// Returns the names of a reaction: as Slack sent it, without its skin tone, and its alias if it has one.
fn reaction_names(reaction: &str) -> Vec<&str> {
    let plain = reaction.split("::").next().unwrap_or(reaction);
    let mut names = vec![reaction, plain];
    names.dedup();
    for (reported, typed) in ALIASES {
        if plain == reported {
            names.push(typed);
        } else if plain == typed {
            names.push(reported);
        }
    }
    names
}
