//! The readers of the providers' streams, on answers in their documented forms.

#[path = "../fuzz/properties.rs"]
#[allow(dead_code, reason = "the other properties belong to the proxy's parsers")]
mod properties;

use agentbox::audit::Turn;
use agentbox::turns::{Api, Framing, MEMORY_BOUND, Reader};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

fn messages(api: Api) -> Vec<Value> {
    let all = match api {
        Api::Anthropic => json!([
            {"type": "message_start", "message": {"model": "m", "content": [],
                "usage": {"input_tokens": 60, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "PROSE"}},
            {"type": "ping"},
            {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "sh", "input": {}}},
            {"type": "content_block_delta", "index": 1, "delta": {"partial_json": "{\"command\": \"ls"}},
            {"type": "content_block_delta", "index": 1, "delta": {"partial_json": " é}\"}"}},
            {"type": "message_delta", "usage": {"output_tokens": 7}},
            {"type": "message_stop"},
        ]),
        Api::OpenAiResponses => json!([
            {"type": "response.created", "response": {"model": "m"}},
            {"type": "response.output_item.done", "item": {"type": "message", "content": [{"text": "PROSE"}]}},
            {"type": "response.output_item.done",
                "item": {"type": "function_call", "name": "sh", "arguments": "{\"command\":\"ls é}\"}"}},
            {"type": "response.completed", "response": {"output": [],
                "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 30}, "output_tokens": 7}}},
        ]),
        Api::OpenAiChat => json!([
            {"model": "m", "choices": [{"delta": {"content": "PROSE"}}]},
            {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "sh", "arguments": "{\"command\""}}]}}]},
            {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": ":\"ls é}\"}"}}]}}]},
            {"choices": [], "usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 30}, "completion_tokens": 7}},
        ]),
        Api::Gemini => json!([
            {"response": {"modelVersion": "m", "candidates": [{"content": {"parts": [{"text": "PROSE"}]}}]}},
            {"candidates": [{"finishReason": "STOP",
                    "content": {"parts": [{"functionCall": {"name": "sh", "args": {"command": "ls é}"}}}]}}],
                "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 30,
                    "candidatesTokenCount": 5, "thoughtsTokenCount": 2}},
        ]),
    };
    all.as_array().unwrap().clone()
}

const APIS: [Api; 4] = [Api::Anthropic, Api::OpenAiResponses, Api::OpenAiChat, Api::Gemini];

fn as_events(api: Api) -> String {
    messages(api).iter().map(|message| format!(": comment\r\nevent: x\r\ndata: {message}\r\n\r\n")).collect()
}

fn read(api: Api, framing: Framing, bytes: &[u8]) -> (Vec<Turn>, bool) {
    let mut reader = Reader::new(api, framing);
    let mut turns: Vec<_> = bytes.chunks(7).flat_map(|piece| reader.push(piece)).collect();
    turns.extend(reader.finish());
    (turns, reader.has_missed_something())
}

fn expected() -> Value {
    let tools = json!([{"name": "sh", "input": {"command": "ls é}"}}]);
    json!({"model": "m", "tools": tools, "tokens": {"input": 100, "output": 7, "cached": 30}})
}

#[test]
fn each_api_gives_its_calls_and_counts_and_none_of_its_text() {
    for api in APIS {
        let as_array = serde_json::to_string_pretty(&messages(api)).unwrap();
        for (framing, text) in [(Framing::Events, as_events(api)), (Framing::Json, as_array)] {
            let (turns, has_missed) = read(api, framing, text.as_bytes());
            assert_eq!((json!(turns), has_missed), (json!([expected()]), false), "{api:?} as {framing:?}");
        }
    }
}

#[test]
fn a_websocket_carries_several_turns_and_its_warm_up_is_none() {
    let warm_up =
        json!({"type": "response.completed", "response": {"usage": {"input_tokens": 9, "output_tokens": 0}}});
    let (mut reader, mut turns) = (Reader::new(Api::OpenAiResponses, Framing::WebSocket), Vec::new());
    for message in [vec![warm_up], messages(Api::OpenAiResponses), messages(Api::OpenAiResponses)].concat() {
        message.to_string().as_bytes().chunks(5).for_each(|piece| turns.extend(reader.push(piece)));
        turns.extend(reader.end_message());
    }
    assert_eq!(json!(turns), json!([expected(), expected()]));
}

#[test]
fn an_answer_in_another_form_counts_as_unread_and_an_error_does_not() {
    assert!(read(Api::Anthropic, Framing::Events, b"<html>\n\n").1);
    assert!(read(Api::Anthropic, Framing::Events, b"data: {\"new\": 1}\n\n").1);
    assert!(!read(Api::Anthropic, Framing::Events, b"data: {\"type\": \"error\", \"error\": {}}\n\n").1);
}

#[test]
fn endless_lines_inputs_and_calls_take_bounded_memory_and_the_next_turn_is_read() {
    let mut reader = Reader::new(Api::Anthropic, Framing::Events);
    let filler = "x".repeat(100_000);
    let mut push = |text: String| {
        let turns = reader.push(text.as_bytes());
        assert!(reader.held() <= MEMORY_BOUND);
        turns
    };
    for index in 0..100 {
        let block = json!({"type": "content_block_start", "index": index, "content_block": {"type": "tool_use", "name": "w"}});
        let delta = json!({"type": "content_block_delta", "index": index, "delta": {"partial_json": filler}});
        push(format!("data: {block}\n\ndata: {delta}\n\n"));
    }
    (0..100).for_each(|_| drop(push(filler.clone())));
    let crowded = push("\n\ndata: {\"type\":\"message_stop\"}\n\n".into());
    assert!(json!(crowded).to_string().len() < 300_000 && !crowded[0].tools.is_empty());
    assert_eq!(json!(push(as_events(Api::Anthropic))), json!([expected()]));
    assert!(reader.has_missed_something());
}

#[test]
fn mutated_answers_read_the_same_wherever_they_are_cut() {
    let pieces =
        ["", "{", "}", "\"", "\\", "\n", "\n\n", "\0", "data:", "[", "null", "18446744073709551615", "-1"];
    let edits = prop::collection::vec((any::<Index>(), 0..4_usize, select(pieces.to_vec())), 0..5);
    let config =
        Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&(select(APIS.to_vec()), edits), |(api, edits)| {
        let mut bytes = as_events(api).into_bytes();
        for (place, removed, inserted) in edits {
            let start = place.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + removed), inserted.bytes());
        }
        properties::turns(&bytes);
        Ok(())
    });
    result.unwrap();
}
