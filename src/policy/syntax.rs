//! A policy file as it is written. The doc comments here are the JSON Schema's descriptions.

use serde::Deserialize;

use super::tables::{
    checkpoints, env, exec, filesystem, gate, git, harness, host, limits, logins, network, promoted, secrets,
    settings, toolchains, vm,
};
use super::written::{At, Named};

/// The JSON Schema of a policy file. The test below makes it from [`Document`].
pub const SCHEMA: &str = include_str!("../../docs/policy.schema.json");

pub fn schema() -> serde_json::Value {
    serde_json::from_str(SCHEMA).expect("a test compares it with the generated JSON")
}

/// What a box may read, write, run and reach. Lists add up across layers, and a deny always wins.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(test, schemars(title = "agentbox policy"))]
pub(super) struct Document {
    /// Built-in profiles, or files relative to this one, to apply first.
    pub extends: Vec<At<String>>,
    /// Lists whose inherited entries are dropped, such as "exec.promote". Never a deny.
    pub reset: Vec<At<String>>,
    /// Whether marker files such as Cargo.toml choose toolchain profiles.
    pub detect: Option<bool>,
    #[cfg_attr(test, schemars(skip))]
    pub commands: Vec<String>,
    #[cfg_attr(test, schemars(skip))]
    pub markers: Vec<String>,
    pub filesystem: filesystem::Written,
    pub toolchains: toolchains::Written,
    pub exec: exec::Written,
    pub env: env::Written,
    pub network: network::Written,
    /// Credentials by variable name. The box holds a placeholder.
    pub secrets: Named<secrets::Written>,
    /// Providers whose logins are kept outside the box. The harness holds placeholders.
    pub logins: Named<logins::Written>,
    pub harness: harness::Written,
    pub promoted: promoted::Written,
    pub git: git::Written,
    pub settings: settings::Written,
    /// Commands that `agentbox host NAME` runs outside the box.
    pub host: Named<host::WrittenCommand>,
    pub gate: gate::Written,
    pub checkpoints: checkpoints::Written,
    pub limits: limits::Written,
    pub vm: vm::Written,
}

#[cfg(test)]
mod tests {
    use schemars::Schema;
    use schemars::generate::SchemaSettings;
    use schemars::transform::RecursiveTransform;

    use super::*;

    /// TOML has no null, and a key's default is whatever it inherits.
    fn without_null(schema: &mut Schema) {
        schema.remove("default");
        for key in ["type", "enum"] {
            if let Some(choices) = schema.get_mut(key).and_then(serde_json::Value::as_array_mut) {
                choices.retain(|choice| !choice.is_null() && choice != "null");
            }
        }
    }

    #[test]
    fn the_published_schema_is_current() {
        let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
        let generator = settings.with_transform(RecursiveTransform(without_null)).into_generator();
        let current = format!("{:#}\n", generator.into_root_schema_for::<Document>().to_value());
        if let Some(path) = std::env::var_os("WRITE_SCHEMA") {
            std::fs::write(path, &current).unwrap();
        }
        assert!(current == SCHEMA, "run: WRITE_SCHEMA=docs/policy.schema.json cargo test --lib schema");
    }
}
