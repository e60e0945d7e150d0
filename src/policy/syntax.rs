//! A policy file as it is written. The doc comments here are the JSON Schema's descriptions.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Permission;

/// The JSON Schema of a policy file.
pub fn schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(without_null)).into_generator();
    generator.into_root_schema_for::<Document>().to_value()
}

/// TOML has no null, and a key's default is whatever it inherits.
fn without_null(schema: &mut Schema) {
    schema.remove("default");
    for key in ["type", "enum"] {
        if let Some(choices) = schema.get_mut(key).and_then(serde_json::Value::as_array_mut) {
            choices.retain(|choice| !choice.is_null() && choice != "null");
        }
    }
}

/// A value and its byte offset in the file.
#[derive(Debug)]
pub(super) struct At<T> {
    pub value: T,
    pub offset: usize,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::deserialize(deserializer)?;
        Ok(Self { offset: spanned.span().start, value: spanned.into_inner() })
    }
}

/// A struct that must be written as a table: serde alone would also fill its fields from a list.
#[derive(Debug, Default)]
pub(super) struct Table<T>(T);

impl<T> Deref for Table<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OnlyMap<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyMap<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_map(OnlyMap(PhantomData)).map(Self)
    }
}

macro_rules! schema_of_content {
    ($($wrapper:ident),*) => {$(
        impl<T: JsonSchema> JsonSchema for $wrapper<T> {
            fn schema_name() -> Cow<'static, str> {
                T::schema_name()
            }

            fn schema_id() -> Cow<'static, str> {
                T::schema_id()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                T::json_schema(generator)
            }
        }
    )*};
}
schema_of_content!(At, Table);

/// Tables whose keys are all optional, and which take no others.
macro_rules! tables {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $key:ident: $kind:ty,)* })*) => {$(
        #[derive(Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $(#[$meta])*
        pub(super) struct $name { $($(#[$doc])* pub $key: $kind,)* }
    )*};
}

pub(super) type Texts = Vec<At<String>>;
pub(super) type Ports = Vec<At<std::num::NonZeroU16>>;
pub(super) type Named<T> = BTreeMap<String, At<T>>;

tables! {
    /// What a box may read, write, run and reach. Lists add up across layers, and a deny always wins.
    #[schemars(title = "agentbox policy")]
    struct Document {
        /// Built-in profiles, or files relative to this one, to apply first.
        extends: Texts,
        /// Lists whose inherited entries are dropped, such as "exec.promote". Never a deny.
        reset: Texts,
        /// Whether marker files such as Cargo.toml choose toolchain profiles.
        detect: Option<bool>,
        #[schemars(skip)]
        commands: Vec<String>,
        #[schemars(skip)]
        markers: Vec<String>,
        filesystem: Table<Filesystem>,
        toolchains: Table<Toolchains>,
        exec: Table<Exec>,
        env: Table<Env>,
        network: Table<Network>,
        /// Credentials by variable name. The box holds a placeholder.
        secrets: Named<Table<Secret>>,
        harness: Table<Harness>,
        promoted: Table<Promoted>,
        git: Table<Git>,
        /// Commands that `agentbox host NAME` runs outside the box.
        host: Named<Table<HostCommand>>,
        gate: Table<Gate>,
        limits: Table<Limits>,
    }

    /// Paths, without globs. Relative ones start at the workspace, and ~ is your real home.
    struct Filesystem {
        /// Readable.
        read: Texts,
        /// Readable and writable, never executable.
        write: Texts,
        /// Readable and executable, never writable.
        execute: Texts,
        /// Neither readable nor writable, whatever else grants it.
        deny: Texts,
        /// Readable, but can't be changed or replaced.
        protect: Texts,
        /// Shown as empty, unless another grant names it or something below it.
        hide: Texts,
    }

    /// How the host's toolchains are found from PATH.
    struct Toolchains {
        /// Directory names that come along when they stand beside a bin or sbin on PATH.
        beside: Texts,
        /// Directories that mix programs with private data: nothing beside their bin comes along.
        mixed: Texts,
        /// A program below a directory whose path ends like this brings that whole directory.
        trees: Texts,
        /// By program name, the directory that it needs when it is on PATH.
        roots: Named<Table<ToolchainRoot>>,
    }

    /// Which programs may run.
    struct Exec {
        /// Names or paths of programs that can't be run or read.
        deny: Texts,
        /// Globs of files that are promoted when first run or loaded.
        promote: Texts,
        /// What `agentbox promote` does with other files.
        request: Option<At<AllowAskDeny>>,
        /// Whether ./x.sh runs through its #! interpreter.
        scripts: Option<At<bool>>,
    }

    /// The box's environment, which starts empty.
    struct Env {
        /// Variables copied from the host; * matches any run of characters.
        pass: Texts,
        /// Variables with fixed values.
        set: Named<String>,
    }

    /// What the box may connect to.
    struct Network {
        /// Hosts that are wholly open. Without a port: 80 and 443.
        allow: Texts,
        /// Hosts that are closed, whatever else allows them.
        deny: Texts,
        /// What happens to any other host.
        unlisted: Option<At<DenyAsk>>,
        /// Loopback, private and link-local ranges that allowed names may resolve to.
        private: Texts,
        /// Fixed addresses by host name. Such a name still needs `allow`.
        hosts: Named<String>,
        /// PEM files with more roots for upstream TLS.
        ca_files: Texts,
        /// Whether every request is decrypted and logged.
        inspect: Option<At<bool>>,
        /// Loopback ports of the host that are reachable in the box.
        host_ports: Ports,
        /// Loopback ports of the box that are reachable on the host's loopback.
        publish: Ports,
        /// Each allows a host for matching requests only.
        rule: Vec<At<Table<Rule>>>,
    }

    struct Secret {
        from: Option<At<Table<SecretSource>>>,
        /// The only hosts that get the real value. They must also be allowed.
        hosts: Texts,
        /// Variables that may hold your own base URL, whose host then gets the secret too.
        base_url: Texts,
        /// Whether tools hold the placeholder as well as the harness.
        tools: Option<bool>,
        /// Whether a missing source is fine.
        optional: Option<bool>,
        /// Whether the box gets the real value, for protocols that sign with it.
        expose: Option<bool>,
    }

    /// Where the value comes from: one of env, file and command.
    struct SecretSource {
        /// A variable of the host.
        env: Option<String>,
        /// A file of the host.
        file: Option<String>,
        /// A program and its arguments, run outside the box.
        command: Option<Vec<String>>,
        /// How long the command's output stays good, such as "10m".
        ttl: Option<String>,
    }

    /// The agent's own tier, above the tools that it starts.
    struct Harness {
        /// Names or paths of what stays in the harness tier besides CMD.
        programs: Texts,
        /// Arguments put between CMD and yours.
        args: Texts,
        /// Arguments and NAME=VALUE entries that make a start of the harness's own program a tool.
        as_tool: Texts,
        /// Variables copied from the host for the harness alone; * matches any run of characters.
        pass: Texts,
        /// Variables for the harness alone. A leading ~/ is its home.
        env: Named<String>,
        /// Paths in your home that are copied into the harness's at each start, never back.
        copy: Texts,
        /// Contents of files written into the harness's home where absent.
        seed: Named<String>,
        /// Directories of the harness's home that all projects share.
        login: Texts,
        /// Parts of `login` that each project keeps for itself.
        history: Texts,
        /// Parts of the harness's home that tools may use.
        share: Texts,
        /// Paths elsewhere that tools don't see. {uid} is your user id.
        private: Texts,
        /// Project code that loads into the harness: hidden until `agentbox trust`, then protected.
        plugins: Texts,
        /// Hosts for the harness alone.
        allow: Texts,
        /// Hosts that are refused without a question or a mention.
        telemetry: Texts,
        /// Ports of the harness, such as its login callback, reachable on the host's loopback.
        publish: Ports,
        /// false: one tier, for machines without the seccomp listener.
        tiers: Option<At<bool>>,
    }

    /// Narrows programs that were made in the box.
    struct Promoted {
        /// false: loopback only.
        network: Option<At<bool>>,
        /// The only paths that they may write. Absent: as tools.
        write: Option<Texts>,
    }

    /// The agent's own git identity.
    struct Git {
        /// "Name <email>". Without it the agent can stage but not commit.
        identity: Option<At<String>>,
        /// A private key that the box can use but not read.
        ssh_key: Option<At<String>>,
    }

    /// Questions and who answers them.
    struct Gate {
        /// Whether each program that the harness starts needs approval.
        commands: Option<At<AllowAsk>>,
        /// Command lines that need no question, each matched whole.
        approved: Vec<At<Vec<String>>>,
        /// A program that gets each question as JSON on stdin, and prints allow, deny or ask.
        reviewer: Option<At<Vec<String>>>,
        /// How long a question waits before it counts as denied, such as "60s".
        timeout: Option<At<String>>,
    }

    /// Limits for the whole box.
    struct Limits {
        /// Such as "2h".
        time: Option<At<String>>,
        /// Such as "8G". K, M, G and T are powers of 1024.
        memory: Option<At<String>>,
        /// How many at once.
        processes: Option<At<std::num::NonZeroU64>>,
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolchainRoot {
    /// A variable that names the directory on the host, and is set to it in the box.
    pub variable: Option<String>,
    /// The directory when that variable is unset.
    pub path: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    /// A host, with an optional port.
    pub host: String,
    /// HTTP methods. Absent: all.
    pub methods: Option<Vec<String>>,
    /// Globs of URL paths. Absent: all.
    pub paths: Option<Vec<String>>,
    /// Globs of the refs that git may push. Absent: none.
    pub push: Option<Vec<String>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HostCommand {
    /// A program and its arguments, where {1} is the caller's first.
    pub command: Vec<String>,
    /// One whole-match regular expression for each of the caller's arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Whether each call needs approval.
    #[serde(default)]
    pub ask: bool,
}

/// The subsets of [`Permission`] that keys take.
macro_rules! permissions {
    ($($name:ident: $($variant:ident)|*;)*) => {$(
        #[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub(super) enum $name { $($variant),* }

        impl From<$name> for Permission {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => Self::$variant),* }
            }
        }
    )*};
}

permissions! {
    AllowAskDeny: Allow | Ask | Deny;
    DenyAsk: Deny | Ask;
    AllowAsk: Allow | Ask;
}
