//! Finds the guest's kernel, and the modules that it needs to reach its host.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::policy::tables::vm::Vm;
use crate::text::printable_path;

const MODULES: [&str; 3] = ["virtio_pci", "virtio_console", "virtiofs"];

const HOW_TO_GET_ONE: &str = "Set vm.kernel to one of Linux 5.19 or later. On Debian or Ubuntu this unpacks one, without root:\n  \
    mkdir -p ~/.local/share/agentbox-kernel && cd ~/.local/share/agentbox-kernel\n  \
    apt-get download $(apt-cache depends --recurse --important linux-image-generic | grep -E '^linux-(image|modules)-[0-9]')\n  \
    for deb in *.deb; do dpkg-deb -x $deb .; done; /sbin/depmod -b . $(ls boot | sed -n 's/^vmlinuz-//p'); ls $PWD/boot/vmlinuz-*";

pub struct Kernel {
    pub image: PathBuf,
    /// In the order to load them.
    pub modules: Vec<PathBuf>,
}

pub fn find(vm: &Vm) -> Result<Kernel> {
    let image = match &vm.kernel {
        Some(named) => {
            let describe =
                || format!("{}: cannot read vm.kernel {}", named.origin, printable_path(&named.value));
            File::open(&named.value).and_then(|_| named.value.canonicalize()).with_context(describe)?
        }
        None => hosts_own().with_context(|| format!("the host's kernel can't be read. {HOW_TO_GET_ONE}"))?,
    };
    let directory = vm.modules.as_ref().map(|named| named.value.clone()).or_else(|| modules_beside(&image));
    // A kernel that comes without modules has what it needs built in, or says so when it boots.
    Ok(Kernel { modules: directory.as_deref().map(load_order).transpose()?.unwrap_or_default(), image })
}

fn hosts_own() -> Option<PathBuf> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let places = [format!("/boot/vmlinuz-{release}"), format!("/usr/lib/modules/{release}/vmlinuz")];
    places
        .iter()
        .find(|place| File::open(place).is_ok())
        .and_then(|place| Path::new(place).canonicalize().ok())
}

/// For `ROOT/boot/vmlinuz-RELEASE`, or an image that lies among its modules.
fn modules_beside(image: &Path) -> Option<PathBuf> {
    let (directory, name) = (image.parent()?, image.file_name()?.to_string_lossy());
    let (root, release) = (directory.parent().unwrap_or(directory), name.trim_start_matches("vmlinuz-"));
    let places = [
        root.join("usr/lib/modules").join(release),
        root.join("lib/modules").join(release),
        directory.into(),
    ];
    places.into_iter().find(|place| place.join("modules.builtin").exists())
}

fn load_order(directory: &Path) -> Result<Vec<PathBuf>> {
    let shown = printable_path(directory);
    let built_in = std::fs::read_to_string(directory.join("modules.builtin")).with_context(|| {
        format!("{shown} has no modules.builtin: set vm.modules to the kernel's lib/modules/RELEASE")
    })?;
    let is_file_of = |path: &str, module: &str| path.replace('-', "_").contains(&format!("/{module}.ko"));
    let mut order = Vec::new();
    for module in MODULES.iter().filter(|module| !built_in.lines().any(|line| is_file_of(line, module))) {
        let needs = std::fs::read_to_string(directory.join("modules.dep"))
            .with_context(|| format!("{shown} has no modules.dep: make it with `depmod -b ROOT RELEASE`"))?;
        let mut lines = needs.lines().filter_map(|line| line.split_once(':'));
        let Some((file, needed)) = lines.find(|(file, _)| is_file_of(file, module)) else {
            bail!("the kernel of {shown} has no {module}. {HOW_TO_GET_ONE}");
        };
        for file in needed.split_whitespace().rev().chain([file]) {
            let path =
                directory.join(file).canonicalize().with_context(|| format!("{shown} lacks {file}"))?;
            if !order.contains(&path) {
                order.push(path);
            }
        }
    }
    Ok(order)
}
