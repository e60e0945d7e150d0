# Shared by the test scripts, which source it from the top of the checkout.
# shellcheck shell=bash disable=SC2034 # The scripts use these variables.

export AGENTBOX_TEST_TOOLS=${AGENTBOX_TEST_TOOLS:-/var/tmp/agentbox-test-tools}
# The ordinary user that root runs tests as.
TEST_USER=agentbox-test
SYSTEM_PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin

# These need only a shell, git, curl, make, a C compiler, Perl and Python, but for tests marked `ignore`.
BASIC_SUITES=(control git jail policy promotion ship steps tiers workspace)
# These need what tests/setup installs.
FURTHER_SUITES=(egress harness logins settings toolchains vm)
# An ordinary user runs all of those suites, and root the tests whose names have one of these.
FURTHER_TESTS_FOR_ROOT=(
    only_an_allowed_host the_real_value_is_in_no claude_codes_accident the_provider_gets_the_real_token npm_uses_its_mirror
    plain_make_runs root_in_the_guest doctor_boots_a_guest
)

say() { printf '== %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

is_root() { [ "$(id -u)" = 0 ]; }

# provide NAME VERSION INSTALL [ARG…]: has `INSTALL DIR ARG…` make the tools' directory NAME, unless
# that was done for this VERSION.
provide() {
    local dir=$AGENTBOX_TEST_TOOLS/$1
    [ -d "$dir" ] && [ "$(cat "$dir.installed" 2>/dev/null)" = "$2" ] && return
    say "installing $dir"
    rm -rf "$dir" "$dir.installed"
    "$3" "$dir" "${@:4}"
    chmod -R a+rX "$dir"
    echo "$2" >"$dir.installed"
}

# Makes $scratch, which any user can enter and which is removed at exit.
make_scratch() {
    scratch=$(mktemp -d /var/tmp/agentbox-stage.XXXXXX)
    trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
    chmod 755 "$scratch"
}

# copy_source DIR: the checkout's files as they are now, without what git ignores.
copy_source() {
    mkdir -p "$1"
    git ls-files -z --cached --others --exclude-standard |
        tar --null --files-from=- --ignore-failed-read --create --mode=a+rX | tar --extract --directory="$1"
}

# Copies the binary to $scratch/bin, the integration tests to $scratch/tests and the sources to
# $scratch/source. Arguments go to cargo.
stage_tests() {
    local name path
    mkdir "$scratch/bin" "$scratch/tests"
    cargo test --locked --no-run "$@" --message-format=json-render-diagnostics >"$scratch/artifacts.json"
    while read -r name path; do
        install -m 755 "$path" "$scratch/$name"
    done < <(jq -r 'select(.executable)
        | if .target.kind == ["test"] then "tests/\(.target.name) \(.executable)"
          elif .target.kind == ["bin"] and (.profile.test | not) then "bin/\(.target.name) \(.executable)"
          else empty end' "$scratch/artifacts.json")
    copy_source "$scratch/source"
    chmod -R a+rX "$scratch"
}

# as_ordinary_user [NAME=VALUE…] CMD…: runs CMD in $scratch with nothing of our environment. Root
# becomes the test user, from whom its home and the checkout are hidden, and who may open
# /dev/fuse as on a desktop.
as_ordinary_user() {
    local command=(env -i -C "$scratch" "PATH=$SYSTEM_PATH" LANG=C.UTF-8 "AGENTBOX_TEST_TOOLS=$AGENTBOX_TEST_TOOLS" "$@")
    if is_root; then
        # shellcheck disable=SC2016
        unshare --mount sh -ec '
            mount -t tmpfs -o mode=700 hidden "$PWD"
            [ ! -e /dev/fuse ] || { mknod -m 666 "$PWD/fuse" c 10 229 && mount --bind "$PWD/fuse" /dev/fuse; }
            mount -t tmpfs -o mode=700 hidden /root
            exec setpriv --reuid "$0" --regid "$0" --init-groups "$@"' "$TEST_USER" "${command[@]}"
    else
        "${command[@]}"
    fi
}
