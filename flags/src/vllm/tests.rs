use clap::Parser;
use serde_json::{Value, json};

use super::foreign::FLAGS;
use crate::{Cli, Command, ServeArgs, Translation, translate_serve};

fn translate(line: &str) -> Translation {
    translate_serve(line.split(' ').map(str::to_owned).collect())
}

fn serve(line: &str) -> ServeArgs {
    let Translation { arguments, refused, .. } = translate(line);
    assert_eq!(refused, [""; 0], "{line}");
    let words = ["engine".to_owned(), "serve".to_owned()].into_iter().chain(arguments);
    let Command::Serve(args) = Cli::try_parse_from(words).unwrap().command else { panic!("not serve") };
    *args
}

#[test]
fn no_word_after_a_dropped_flag_becomes_a_key() {
    for (flag, _) in FLAGS {
        for rest in ["", " false", " 1", " auto", " one two", "=true stray"] {
            let line = format!("--model m --api-key s3cret {flag}{rest}");
            let Translation { arguments, .. } = translate(&line);
            let before_positionals: Vec<_> = arguments.iter().take_while(|word| *word != "--").collect();
            assert_eq!(before_positionals, ["--model=m", "--api-key=s3cret"], "{line}");
        }
    }
    assert_eq!(serve("m --api-key s3cret --enable-chunked-prefill false").api.api_key, ["s3cret"]);
    assert_eq!(serve("--api-key a b --trust-remote-code m").api.api_key, ["a", "b"]);
}

#[test]
fn a_dropped_flag_with_no_value_does_not_take_the_next_flag() {
    assert_eq!(translate("m --swap-space --api-key s3cret").refused, ["--swap-space needs a value"]);
}

#[test]
fn none_of_our_flags_is_also_listed_as_foreign() {
    let help = <Cli as clap::CommandFactory>::command();
    let serve = help.find_subcommand("serve").unwrap();
    assert!(!FLAGS.iter().any(|(flag, _)| super::has_flag(serve, flag)));
    assert!(super::has_flag(serve, "--port"));
}

#[test]
fn a_switch_may_be_negated_or_given_a_value_and_the_last_one_wins() {
    for off in ["--no-enable-prefix-caching", "--enable-prefix-caching false", "--enable_prefix_caching=False"] {
        assert!(serve(&format!("m {off}")).capacity.no_enable_prefix_caching, "{off}");
        assert!(!serve(&format!("m {off} --enable-prefix-caching")).capacity.no_enable_prefix_caching, "{off}");
    }
    assert!(serve("m --enable-log-requests true").records.enable_log_requests);
    assert!(!serve("m --enable-log-requests --no-enable-log-requests").records.enable_log_requests);
    serve("m --grpc --no-grpc -tp 2 -tp 1");
}

#[test]
fn a_prefix_names_the_only_flag_that_has_it() {
    assert_eq!(serve("m --max-num-batched-token 77").capacity.max_num_batched_tokens.unwrap().get(), 77);
    assert_eq!(serve("m --tokenizer t").model.tokenizer.unwrap(), "t");
    assert_eq!(
        translate("m --max-num-q 5").refused,
        ["--max-num-q could be any of --max-num-queued-reqs, --max-num-queued-tokens"]
    );
}

#[test]
fn dotted_flags_make_one_object() {
    let line = r#"m --hf-overrides {"a":1} --hf_overrides.rope_scaling.factor 4.0 --hf-overrides.rope_scaling.rope_type=yarn --hf-overrides.list+ x,2"#;
    let expected = json!({"a": 1, "rope_scaling": {"factor": 4.0, "rope_type": "yarn"}, "list": ["x", 2]});
    assert_eq!(Value::from(serve(line).model.hf_overrides.unwrap()), expected);
    serve("m --structured-outputs-config.backend xgrammar -cc.mode=3 -O.level 2");
    assert_eq!(translate("m --structured-outputs-config.reasoning_parser qwen3").refused.len(), 1);
}

#[test]
fn short_forms_take_their_value_in_every_way() {
    for level in ["-O3", "-O=3", "-O 3"] {
        assert_eq!(translate(&format!("m {level}")).ignored, ["--optimization-level 3 has no effect here"]);
    }
    for quantization in ["-q int8", "-qint8", "-q=int8"] {
        assert_eq!(translate(quantization).arguments, ["--quantization=int8"]);
    }
}

#[test]
fn the_command_line_wins_over_a_config_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let yaml = "\u{feff}model: other\r\nport: 1234\r\nmax_num_seqs: 3\r\nserved-model-name: [a, b]\r\napi-key: old\r\n\
                enable-prefix-caching: false\r\nseed:\r\nhf-overrides: {rope_theta: 5}\r\nallowed-origins: [x]\r\n";
    std::fs::write(&file, yaml).unwrap();
    let config = format!("--config {}", file.path().display());
    assert_eq!(serve(&config).model.name(), "other");

    let args = serve(&format!("m --port 99 {config} --api-key new"));
    assert_eq!((args.model.name(), args.listen.port, args.capacity.max_num_seqs.unwrap().get()), ("m", 99, 3));
    assert_eq!(args.served_model_name, ["a", "b"]);
    assert_eq!(args.api.api_key, ["new"]);
    assert_eq!(*args.api.allowed_origins, ["x"]);
    assert!(args.capacity.no_enable_prefix_caching);
    assert_eq!(args.model.hf_overrides.unwrap()["rope_theta"], 5);

    std::fs::write(&file, "api-key: s3cret\nport: [\n").unwrap();
    let refused = translate(&config).refused.concat();
    assert!(refused.starts_with("cannot read --config") && !refused.contains("s3cret"), "{refused}");
}

#[test]
fn every_problem_is_named_and_no_key_with_them() {
    let words = ["m", "-tp", "2", "--quantization", "gguf", "--api-keys", "s3cret", "--api-key s3cret", "--grpc"];
    let refused = translate_serve(words.map(str::to_owned).into()).refused.join("\n");
    for problem in ["--tensor-parallel-size 2", "'gguf'", "--api-keys is not", "--api-key and its value", "speaks HTTP"]
    {
        assert!(refused.contains(problem), "{refused}");
    }
    assert!(!refused.contains("s3cret"), "{refused}");
}

#[test]
fn a_config_file_neither_changes_nor_drops_a_key() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let line = format!("m --config {}", file.path().display());
    for (yaml, problem) in [
        ("api-key: no", "quotes"),
        ("api_key: [s3cret, off]", "quotes"),
        ("api-key: 12345e3", "quotes"),
        ("served-model-name: 1.10", "quotes"),
        ("api-key:", "is empty"),
        ("api-key: []", "is empty"),
    ] {
        std::fs::write(&file, yaml).unwrap();
        assert!(translate(&line).refused.concat().contains(problem), "{yaml}");
    }
    std::fs::write(&file, "api-key: '00123'").unwrap();
    assert_eq!(serve(&line).api.api_key, ["00123"]);
    assert_eq!(translate(&format!("{line} --config other.yaml")).refused, ["--config may be given only once"]);
}

#[test]
fn a_key_that_looks_like_a_flag_is_not_quoted() {
    let Translation { refused, .. } = translate("m --api-key -s3cret");
    assert_eq!(refused, ["--api-key needs a value; write one that begins with a hyphen as --api-key=VALUE"]);
    assert_eq!(serve("m --api-key=-s3cret").api.api_key, ["-s3cret"]);
}
