# shellcheck shell=bash
# What the checks of packages and ports share. They run after scripts/test, whose build they use.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "$*" >&2
    exit 1
}

# check_clip COMMAND...: runs a build of examples/clip.c.
check_clip() {
    local printed
    printed=$("$@" "$root/models/clip_both.onnx")
    [[ $printed == "0 0 0 0.5 5.5 6 6 6" ]] || fail "$* printed: $printed"
}

# check_command COMMAND: runs an installed onnxrun.
check_command() {
    local printed
    printed=$("$1" "$root/models/clip_both.onnx" "$root/models/clip_input.npy")
    [[ $printed == *5.5* ]] || fail "$1 printed: $printed"
}
