//! Builds one turn from the messages of each provider's API.

use serde_json::Value;

use crate::audit::{ToolCall, Turn};

pub const MAX_CALLS: usize = 64;
/// Of a call's input as JSON text. Only the start of a longer one is kept.
pub const LARGEST_INPUT: usize = 64 << 10;
/// Of each string in a logged input, so that the log doesn't hold each file that is written.
const LONGEST_STRING: usize = 4 << 10;
const LONGEST_NAME: usize = 200;

#[derive(Default)]
pub struct Answer {
    turn: Turn,
    calls: Vec<Call>,
    /// Whether any message was one of the API's.
    pub has_begun: bool,
}

struct Call {
    /// The number by which later messages add to it.
    index: Option<u64>,
    name: String,
    input: String,
}

/// Each reader returns whether the message ends the answer.
impl Answer {
    pub fn read_anthropic(&mut self, message: &Value) -> bool {
        let index = message["index"].as_u64();
        match message["type"].as_str() {
            Some("message") => {
                self.anthropic_message(message);
                return true;
            }
            Some("message_start") => self.anthropic_message(&message["message"]),
            Some("content_block_start") => self.anthropic_block(index, &message["content_block"]),
            Some("content_block_delta") => self.extend_call(index, &message["delta"]["partial_json"]),
            Some("message_delta") => self.anthropic_usage(&message["usage"]),
            Some("message_stop") => return true,
            _ => {}
        }
        false
    }

    fn anthropic_message(&mut self, message: &Value) {
        self.begin(&message["model"]);
        self.anthropic_usage(&message["usage"]);
        items(&message["content"]).for_each(|block| self.anthropic_block(None, block));
    }

    fn anthropic_block(&mut self, index: Option<u64>, block: &Value) {
        if block["type"].as_str().is_some_and(|kind| kind.ends_with("tool_use")) {
            self.add_call(index, &block["name"], &block["input"]);
        }
    }

    /// Later counts are totals so far, and may leave out those that haven't changed.
    fn anthropic_usage(&mut self, usage: &Value) {
        let tokens = &mut self.turn.tokens;
        let inputs = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        tokens.input = tokens.input.max(sum(usage, &inputs));
        tokens.cached = tokens.cached.max(sum(usage, &["cache_read_input_tokens"]));
        tokens.output = tokens.output.max(sum(usage, &["output_tokens"]));
    }

    pub fn read_responses(&mut self, message: &Value) -> bool {
        match message["type"].as_str() {
            Some("response.created") => self.begin(&message["response"]["model"]),
            Some("response.output_item.done") => self.response_item(&message["item"]),
            Some("response.completed" | "response.done" | "response.incomplete" | "response.failed") => {
                self.whole_response(&message["response"]);
                return true;
            }
            None if message["object"] == "response" => {
                self.whole_response(message);
                return true;
            }
            _ => {}
        }
        false
    }

    fn whole_response(&mut self, response: &Value) {
        self.begin(&response["model"]);
        if self.calls.is_empty() {
            items(&response["output"]).for_each(|item| self.response_item(item));
        }
        let (usage, tokens) = (&response["usage"], &mut self.turn.tokens);
        tokens.input = sum(usage, &["input_tokens"]);
        tokens.cached = sum(&usage["input_tokens_details"], &["cached_tokens"]);
        tokens.output = sum(usage, &["output_tokens"]);
    }

    fn response_item(&mut self, item: &Value) {
        if item["type"].as_str().is_some_and(|kind| kind.ends_with("_call")) {
            // A built-in tool has no name but its type.
            let input = ["arguments", "input", "action", "operation"].iter().find_map(|key| item.get(key));
            self.add_call(None, item.get("name").unwrap_or(&item["type"]), input.unwrap_or(&Value::Null));
        }
    }

    /// A stream of these ends with `[DONE]`, after the counts.
    pub fn read_chat(&mut self, message: &Value) -> bool {
        let Some(choices) = message.get("choices") else { return false };
        self.begin(&message["model"]);
        let whole = choices[0].get("message");
        for call in items(&whole.unwrap_or(&choices[0]["delta"])["tool_calls"]) {
            let (index, function) = (call["index"].as_u64(), &call["function"]);
            if function["name"].as_str().is_some_and(|name| !name.is_empty()) {
                self.add_call(index, &function["name"], &function["arguments"]);
            } else {
                self.extend_call(index, &function["arguments"]);
            }
        }
        let (usage, tokens) = (&message["usage"], &mut self.turn.tokens);
        if usage.is_object() {
            tokens.input = sum(usage, &["prompt_tokens"]);
            tokens.cached = sum(&usage["prompt_tokens_details"], &["cached_tokens"]);
            tokens.output = sum(usage, &["completion_tokens"]);
        }
        whole.is_some()
    }

    pub fn read_gemini(&mut self, message: &Value) -> bool {
        // With a login, each message comes wrapped.
        let message = message.get("response").unwrap_or(message);
        let (candidate, usage) = (&message["candidates"][0], &message["usageMetadata"]);
        if candidate.is_null() && usage.is_null() {
            return false;
        }
        self.begin(&message["modelVersion"]);
        for call in items(&candidate["content"]["parts"]).filter_map(|part| part.get("functionCall")) {
            self.add_call(None, &call["name"], &call["args"]);
        }
        let tokens = &mut self.turn.tokens;
        tokens.input = tokens.input.max(sum(usage, &["promptTokenCount"]));
        tokens.cached = tokens.cached.max(sum(usage, &["cachedContentTokenCount"]));
        tokens.output = tokens.output.max(sum(usage, &["candidatesTokenCount", "thoughtsTokenCount"]));
        candidate["finishReason"].is_string()
    }

    fn begin(&mut self, model: &Value) {
        self.has_begun = true;
        if let Some(model) = model.as_str() {
            self.turn.model = Some(start_of(model, LONGEST_NAME).into());
        }
    }

    fn add_call(&mut self, index: Option<u64>, name: &Value, input: &Value) {
        self.has_begun = true;
        let text = match input {
            Value::String(text) => text.clone(),
            // A streamed call starts with this, in place of the input to come.
            Value::Object(fields) if fields.is_empty() => String::new(),
            Value::Null => String::new(),
            input => input.to_string(),
        };
        if self.calls.len() < MAX_CALLS {
            let name = start_of(name.as_str().unwrap_or_default(), LONGEST_NAME).into();
            self.calls.push(Call { index, name, input: start_of(&text, LARGEST_INPUT).into() });
        }
    }

    fn extend_call(&mut self, index: Option<u64>, more: &Value) {
        if let Some(call) = self.calls.iter_mut().rfind(|call| call.index == index) {
            let room = LARGEST_INPUT - call.input.len();
            call.input.push_str(start_of(more.as_str().unwrap_or_default(), room));
        }
    }

    pub fn held(&self) -> usize {
        self.calls.iter().map(|call| call.input.len()).sum()
    }

    /// `None` if the model did nothing, as for a request that only warms a connection up.
    pub fn into_turn(self) -> Option<Turn> {
        if self.calls.is_empty() && self.turn.tokens.output == 0 {
            return None;
        }
        Some(Turn { tools: self.calls.into_iter().map(Call::finish).collect(), ..self.turn })
    }
}

impl Call {
    fn finish(self) -> ToolCall {
        let text = if self.input.is_empty() { "{}" } else { &self.input };
        let mut input =
            serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(|| text.into());
        shorten(&mut input, 0);
        ToolCall { name: self.name, input }
    }
}

/// Also cuts what nests so deeply that a reader of the log would refuse its line.
fn shorten(value: &mut Value, depth: usize) {
    const DEEPEST: usize = 16;
    match value {
        _ if depth > DEEPEST => *value = "…".into(),
        Value::String(text) if text.len() > LONGEST_STRING => {
            *text = format!("{}…", start_of(text, LONGEST_STRING));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, depth + 1)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, depth + 1)),
        _ => {}
    }
}

fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn sum(object: &Value, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| object[key].as_u64()).fold(0, u64::saturating_add)
}
