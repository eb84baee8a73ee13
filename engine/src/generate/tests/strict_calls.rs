//! Grammars and readers must agree, in every format: a sound call passes as it is, and no other can be written.

use clap::ValueEnum;
use inflight_flags::ToolCallParser;
use rand::seq::IndexedRandom;

use super::*;
use crate::generate::conventions::tool_format_of;
use crate::parsers::ToolFormat;

/// One of each kind of schema that the formats spell differently.
fn schemas_and_examples() -> Vec<(Value, Value)> {
    let object = |properties: Value, required: &[&str]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let point = object(json!({"x": {"type": "number"}, "y": {"type": "string"}}), &["x"]);
    let mut with_references = object(json!({"at": {"type": "array", "items": {"$ref": "#/$defs/point"}}}), &["at"]);
    with_references["$defs"] = json!({"point": point});
    let mut recursive = object(json!({"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}), &["next"]);
    recursive["title"] = "A list".into();
    let node = json!({"$ref": "#/$defs/node"});
    let leaf = json!({"type": "string", "$ref": "#/$defs/letter"});
    let mut tree = object(json!({"root": node, "name": leaf}), &["root", "name"]);
    tree["$defs"] = json!({
        "node": {"anyOf": [object(json!({"left": node, "right": node}), &["left"]), leaf, {"type": "null"}]},
        "letter": {"enum": ["a", "b"]},
    });
    let with_letter = |letter: &str| object(json!({letter: {"type": "string", "pattern": "^[ab]$"}}), &[letter]);
    let ruled = json!({
        "at": {"type": "string", "format": "uuid"},
        "day": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
        "short": {"type": ["string", "null"], "maxLength": 2},
        "title": {"type": "string", "minLength": 3},
    });
    let scalars = json!({
        "count": {"type": "integer", "minimum": 1, "maximum": 50},
        "flag": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
        "text": {"type": "string"},
        "unit": {"enum": ["°C", "5", "null"]},
    });
    vec![
        (object(json!({}), &[]), json!({})),
        (
            object(scalars, &["count", "unit"]),
            json!({"count": 12, "flag": false, "note": null, "text": "a <b>\n\"c\"", "unit": "5"}),
        ),
        (with_references, json!({"at": [{"x": -1.5, "y": "é"}, {"x": 2}]})),
        (object(ruled, &["title"]), json!({"day": "2024-02-29", "short": "é\"", "title": "Lunch"})),
        // The rest have no spelling but JSON in some formats, which a model is then made to write.
        (object(json!({"code": {"type": "string", "pattern": "^[a-c]{2}[0-9]$"}}), &["code"]), Value::Null),
        (object(json!({"odd name": {"enum": [1, "1", null]}}), &["odd name"]), Value::Null),
        (object(json!({"either": {"type": ["string", "integer"]}, "one": {"const": null}}), &["either"]), Value::Null),
        (recursive, Value::Null),
        (tree, Value::Null),
        (object(json!({"s": {"type": "string", "anyOf": [{"const": "a"}, {"const": "b"}]}}), &["s"]), Value::Null),
        (
            object(json!({"s": {"type": "string", "enum": ["a", null]}, "t": {"enum": ["b", null]}}), &["s", "t"]),
            Value::Null,
        ),
        (object(json!({"one": {"anyOf": [with_letter("a"), with_letter("b")]}}), &["one"]), Value::Null),
    ]
}

struct Model {
    format: ToolFormat,
    generator: Generator,
}

impl Model {
    fn of_each_format() -> impl Iterator<Item = Self> {
        ToolCallParser::value_variants().iter().map(|&parser| {
            let format = tool_format_of(parser);
            let name = parser.to_possible_value().unwrap();
            Self { format, generator: generator(&["--tool-call-parser", name.get_name()]) }
        })
    }

    /// Of a request that offers a strict `f` with this schema, and a `g` that is not strict.
    fn start(&self, schema: &Value, choice: ToolChoice) -> State {
        let tool = |name: &str, schema, is_strict| Tool { name: name.into(), param: "tools".into(), schema, is_strict };
        let loose = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        let request = chat(vec![tool("f", schema.clone(), true), tool("g", loose, false)], choice);
        let request = GenerateRequest { seed: Some(7), max_tokens: Some(1500), ..request };
        let mut prepared = self.generator.prepare(request, arrival(), &Default::default()).unwrap();
        self.generator.constrain(&mut prepared).unwrap();
        State::after(&[], &self.generator.sequences(&prepared)[0], &prepared.choices[0], &self.generator)
    }
}

fn text_of(steps: &[Step]) -> String {
    let bytes: Vec<u8> = steps.iter().filter_map(|step| u8::try_from(step.pick.token).ok()).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Each call's name and arguments.
fn calls_of(steps: &[Step]) -> Vec<(String, Value)> {
    let mut calls: Vec<(String, String)> = Vec::new();
    for event in steps.iter().flat_map(|step| &step.events) {
        match event.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["call", _, name] => calls.push((name.into(), String::new())),
            ["arguments", _, text] => calls.last_mut().unwrap().1 += text,
            _ => {}
        }
    }
    let parsed = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| panic!("{json} in {}", text_of(steps)));
    calls.into_iter().map(|(name, json)| (name, parsed(&json))).collect()
}

#[test]
fn a_sound_call_in_the_models_own_form_is_not_changed() {
    for model in Model::of_each_format() {
        for (schema, example) in schemas_and_examples().into_iter().filter(|(_, example)| !example.is_null()) {
            let other = json!({"n": 1});
            let mut calls = vec![("f", &example), ("g", &other), ("f", &example)];
            calls.truncate(if model.format == ToolFormat::Harmony { 1 } else { 3 });
            let wanted = model.format.write_calls(calls.clone());
            for choice in [ToolChoice::Auto, ToolChoice::Required] {
                let steps = model.start(&schema, choice).run_to_the_end(&wanted);
                assert_eq!(text_of(&steps), wanted);
                let found = calls_of(&steps);
                assert_eq!(found.iter().map(|(name, json)| (name.as_str(), json)).collect::<Vec<_>>(), calls);
            }
        }
    }
}

#[test]
fn text_and_a_function_that_is_not_strict_stay_free_beside_a_strict_one() {
    let (schema, _) = &schemas_and_examples()[1];
    for model in Model::of_each_format() {
        let off_schema = model.format.write_calls([("g", &json!({"m": "x"}))]);
        let definition = r#"I have {"name": "f", "description": "It helps"}."#;
        for wanted in ["", "Call f(x) [or g] with {\"a\": <b>}.\n", definition, &off_schema] {
            let steps = model.start(schema, ToolChoice::Auto).run_to_the_end(wanted);
            assert_eq!(text_of(&steps), wanted, "{:?}", model.format);
        }
    }
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "\"", "\"", "}", "]", ")", ",", ", ", "{", "[", "\n", " ", "\\", "'", "1", "-", "0.", "a", "b", "null", "None", "true",
    "<|\"|>", "<|\"|>", "\n</parameter>\n", "</parameter>", "</function>", "<parameter=", "<|end|>", "</tool_call>", "é",
];

/// Says `opening`, then pieces of every format's syntax at random, and ends its turn as soon as it may.
fn babble(opening: &str, seed: u64) -> impl FnMut(usize, &Choice) -> u32 {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut unsaid: Vec<u8> = opening.bytes().rev().collect();
    move |steps_before, choice| {
        let is_allowed = |token: u32| choice.allowed.as_ref().is_none_or(|mask| mask.allows(token as usize));
        if steps_before >= opening.len() && is_allowed(END) {
            return END;
        }
        for _ in 0..8 {
            match unsaid.pop() {
                Some(byte) if is_allowed(byte.into()) => return byte.into(),
                _ => unsaid = PIECES.choose(&mut random).unwrap().bytes().rev().collect(),
            }
        }
        unsaid.clear();
        let allowed: Vec<u32> = (0..END).filter(|&token| is_allowed(token)).collect();
        // An exponent would soon be too large for serde_json.
        let is_exponent = |token: u32| allowed.len() > 1 && b"eE".contains(&(token as u8));
        *allowed.choose_weighted(&mut random, |&token| u8::from(!is_exponent(token))).unwrap()
    }
}

#[test]
fn once_a_strict_call_has_opened_nothing_but_its_schema_can_follow() {
    for model in Model::of_each_format() {
        let [before, ..] = model.format.around_calls();
        let [head, _] = model.format.around_arguments("f");
        let thought = match model.format {
            ToolFormat::Harmony => "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant",
            _ => "<think>Hm</think>",
        };
        for (schema, _) in schemas_and_examples() {
            let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
            compiler.enable_format_assertions();
            compiler.add_resource("urn:f", schema.clone()).unwrap();
            let compiled = compiler.compile("urn:f", &mut schemas).unwrap();
            for seed in 0..12 {
                let choice = if seed % 3 == 0 { ToolChoice::Required } else { ToolChoice::Auto };
                let opening = format!("{}{before}{head}", if seed % 2 == 0 { thought } else { "" });
                let steps = model.start(&schema, choice).run_with(babble(&opening, seed));
                let (text, calls) = (text_of(&steps), calls_of(&steps));
                assert_eq!(calls.first().map(|(name, _)| name.as_str()), Some("f"), "{text}");
                for (_, arguments) in calls.iter().filter(|(name, _)| name == "f") {
                    assert!(schemas.validate(arguments, compiled).is_ok(), "{arguments} from {text}");
                }
            }
        }
    }
}

#[test]
fn a_strict_call_may_end_a_thought_that_is_never_closed() {
    let (schema, example) = &schemas_and_examples()[1];
    let model = Model::of_each_format().find(|model| model.format == ToolFormat::QwenXml).unwrap();
    let wanted = format!("<think>Hm.\n{}", model.format.write_calls([("f", example)]));
    assert_eq!(
        calls_of(&model.start(schema, ToolChoice::Auto).run_to_the_end(&wanted)),
        [("f".into(), example.clone())]
    );
}

#[test]
fn an_untagged_call_whose_arguments_no_grammar_saw_is_not_one_of_a_strict_function() {
    let model = Model::of_each_format().find(|model| model.format == ToolFormat::Llama3).unwrap();
    let wanted = r#"{"parameters": {"count": 99}, "name": "f"}"#;
    let steps = model.start(&schemas_and_examples()[1].0, ToolChoice::Auto).run_to_the_end(wanted);
    assert_eq!((text_of(&steps), calls_of(&steps)), (wanted.into(), vec![]));
}

#[test]
fn required_calls_may_take_any_form_of_their_family() {
    for (format, wanted) in [
        (ToolFormat::Mistral, r#"[TOOL_CALLS]g[ARGS]{"n": 1}[TOOL_CALLS]g[CALL_ID]abcdefghi[ARGS]{"n": 2}"#),
        (ToolFormat::Granite, r#"<tool_call>[{"name": "g", "arguments": {"n": 1}}]"#),
        (ToolFormat::Phi4, r#"<|tool_call|>[{"name": "g", "arguments": {"n": 1}}]<|/tool_call|>"#),
    ] {
        let model = Model::of_each_format().find(|model| model.format == format).unwrap();
        let steps = model.start(&json!({"type": "object"}), ToolChoice::Required).run_to_the_end(wanted);
        assert_eq!((text_of(&steps), &calls_of(&steps)[0].1), (wanted.into(), &json!({"n": 1})));
    }
}

#[test]
fn a_definition_counts_once_however_often_it_is_used_and_a_schema_past_the_limit_is_refused() {
    let large = json!({"type": "object", "description": "x".repeat(30_000)});
    let properties: Map<_, _> = (0..50).map(|index| (format!("p{index}"), json!({"$ref": "#/$defs/large"}))).collect();
    let many_types = json!({"type": vec!["string"; 30_000], "description": "x".repeat(1 << 20)});
    for model in Model::of_each_format() {
        model.start(&json!({"type": "object", "properties": properties, "$defs": {"large": large}}), ToolChoice::Auto);

        let schema = json!({"type": "object", "properties": {"a": many_types}});
        let request =
            chat(vec![Tool { name: "f".into(), param: "tools".into(), schema, is_strict: true }], ToolChoice::Auto);
        let refusal = model.generator.prepare(request, arrival(), &Default::default()).err().unwrap();
        assert!(refusal.message.contains("too large"), "{}", refusal.message);
    }
}

#[test]
fn a_quoted_value_in_xml_may_follow_whitespace_and_hold_a_closing_tag() {
    let model = Model::of_each_format().find(|model| model.format == ToolFormat::QwenXml).unwrap();
    let schema = json!({"type": "object", "properties": {"a": {"type": ["integer", "string"]}}});
    let wanted =
        "<tool_call>\n<function=f>\n<parameter=a>\n\n\"</parameter>\"\n</parameter>\n</function>\n</tool_call>";
    let steps = model.start(&schema, ToolChoice::Required).run_to_the_end(wanted);
    assert_eq!(calls_of(&steps), [("f".into(), json!({"a": "</parameter>"}))]);
}

#[test]
fn the_tests_of_all_formats_have_every_one_that_a_flag_can_name() {
    let named: Vec<ToolFormat> = Model::of_each_format().map(|model| model.format).collect();
    assert_eq!(named, ToolFormat::ALL);
}
