//! The names that `engine.args` gives a model, in the flags that both runtimes have. Pure.

use serde::Deserialize;

/// The first is the one in its replies.
pub fn served_names(args: &[String]) -> Vec<String> {
    values_of("--served-model-name", args).into_iter().map(str::to_owned).collect()
}

/// Each value is `NAME=SOURCE`, or a JSON object.
pub fn adapters(args: &[String]) -> Vec<String> {
    #[derive(Deserialize)]
    struct Module {
        name: String,
    }
    let name = |value: &str| match serde_json::from_str::<Module>(value) {
        Ok(module) => Some(module.name),
        Err(_) => Some(value.split_once('=')?.0.to_owned()),
    };
    values_of("--lora-modules", args).into_iter().filter_map(name).collect()
}

/// Of the flag's last use, which overrides the others. A value that begins with a variable is not known here.
fn values_of<'a>(flag: &str, args: &'a [String]) -> Vec<&'a str> {
    let mut values = Vec::new();
    for (index, arg) in args.iter().enumerate() {
        let (name, attached) = arg.split_once('=').map_or((&**arg, None), |(name, value)| (name, Some(value)));
        if name.replace('_', "-") != flag {
            continue;
        }
        values = match attached {
            Some(value) => vec![value],
            None => args[index + 1..].iter().map(String::as_str).take_while(|value| !value.starts_with('-')).collect(),
        };
    }
    values.retain(|value| !value.is_empty() && !value.starts_with("$("));
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_the_engines_read_them() {
        let args = |line: &str| Vec::from_iter(line.split(' ').map(str::to_owned));
        assert_eq!(served_names(&args("--served-model-name=x --served_model_name a b $(C) --seed 1")), ["a", "b"]);
        assert_eq!(
            adapters(&args(r#"--lora-modules sql=org/sql {"name":"poem","path":"a=b"} -q int8"#)),
            ["sql", "poem"]
        );
        assert_eq!(adapters(&args("--enable-lora --lora-modules=sql=org/sql")), ["sql"]);
    }
}
