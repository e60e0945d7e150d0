# Debian's packages that are unpacked among the tools, and never installed. Source it after make_scratch.
# shellcheck shell=bash disable=SC2154 # The caller has $scratch.

# private_apt ARCH[/SUITE] get|cache ARG…: apt with lists of its own, so that it needs no root, and can
# serve another architecture or release.
private_apt() {
    local state=$scratch/apt/$1 arch=${1%/*}
    local options=(
        -qq -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "APT::Sandbox::User=$(id -un)"
        -o "Dir::State::Lists=$state/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$state"
    )
    [[ $1 != */* ]] || options+=(-o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null)
    if [ ! -d "$state/lists" ]; then
        mkdir -p "$state"/{lists,archives}/partial
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian ${1#*/} main" >"$state/sources.list"
        apt-get "${options[@]}" update >&2 || true
    fi
    "apt-$2" "${options[@]}" "${@:3}"
}

# unpack DIR ARCH[/SUITE] PACKAGE…
unpack() (
    mkdir -p "$1"
    cd "$1" || exit
    private_apt "$2" get download "${@:3}"
    for package in *.deb; do
        dpkg-deb --extract "$package" .
        rm "$package"
    done
)

# install_kernel DIR 6.1|6.12 ARCH: it gets boot/ and lib/modules/, with the modules that guests need.
install_kernel() {
    local image package=linux-image-$2-$3
    [ "$2" != 6.1 ] || package=linux-image-$3
    image=$(private_apt "$3" cache depends "$package" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
    [ -n "$image" ] || die "apt doesn't know $package: the kernels come from Debian 12"
    unpack "$1" "$3" "$image"
    [ -d "$1/lib" ] || ln -s usr/lib "$1/lib"
    rm -rf "$1"/lib/modules/*/kernel/sound
    find "$1"/lib/modules/*/kernel/drivers -mindepth 1 -maxdepth 1 ! -name virtio ! -name block ! -name char -exec rm -rf {} +
    PATH=$SYSTEM_PATH depmod --basedir "$1" "${image#linux-image-}"
}

# Debian 12 has only the old one that is written in C, so this is Debian 13's, with its C library.
install_virtiofsd() {
    local libraries=$1/lib
    unpack "$scratch/virtiofsd" amd64/trixie virtiofsd libc6
    mkdir -p "$1/bin" "$libraries"
    cp -L "$scratch"/virtiofsd/usr/lib/x86_64-linux-gnu/{ld-linux-x86-64.so.2,libc.so.6,libm.so.6} "$libraries"
    patchelf --set-interpreter "$libraries/ld-linux-x86-64.so.2" --force-rpath --set-rpath "$libraries" \
        --output "$1/bin/virtiofsd" "$scratch/virtiofsd/usr/libexec/virtiofsd"
    chmod +x "$1/bin/virtiofsd"
}
