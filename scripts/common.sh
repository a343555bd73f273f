# shellcheck shell=bash
# What scripts/run and scripts/test share: installing what is missing, and building.
# All of it reports on standard error, which leaves standard output to the results.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath --canonicalize-missing "${ONNXRUN_BUILD:-$root/build}")

# shellcheck disable=SC2034 # the scripts read it
build_packages=(build-essential cmake pkg-config protobuf-c-compiler libprotobuf-c-dev
    libjansson-dev libyaml-dev libzip-dev libpcre2-dev libutf8proc-dev libnifti2-dev)

is_installed() {
    # pkg-config is a name that pkgconf may provide.
    [[ $1 == pkg-config ]] && command -v pkg-config >/dev/null && return
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

install_missing() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Going on as if it had the likes of: $*" >&2
        return
    fi
    local package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo "${as_root[@]}")
    fi
    echo "Installing ${missing[*]}" >&2
    as_root=(flock "$root/scripts" "${as_root[@]}") # stages of CI that overlap take turns
    # One unreachable source fails the update, although the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# Shows what a command printed only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# build_target TARGET [CMAKE_OPTION...]
build_target() {
    [[ -x $build/onnxrun ]] || echo "Building in $build" >&2
    quietly cmake -S "$root" -B "$build" "${@:2}"
    quietly cmake --build "$build" --target "$1" --parallel "$(nproc)"
}
