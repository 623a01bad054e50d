# shellcheck shell=bash
# Stands before each block of commands in the manual. The programs then check their arguments, and do nothing.
set -u
programs=$(dirname "$(command -v gpuscale)")
checkout=$(dirname "$(readlink -f charts)")

check_files() {
    local argument
    for argument; do
        [[ ! $argument =~ ^(charts|examples|scripts|tests)/ || -e $argument ]] || { echo "there is no $argument" >&2 && return 1; }
    done
}

gpuscale() { check_files "$@" && "$programs/gpuscale" "$@" --help >/dev/null; }
kubectl() { check_files "$@" && "$programs/kubectl" "$@" --help >/dev/null; }
curl() { :; }
grep() { :; }

# The chart judges the values.
render() {
    local values=()
    while (($#)); do
        case $1 in -f | --set*) values+=("$1" "$2") ;; esac
        shift
    done
    "$programs/helm" template charts/gpuscale --set image.repository=r "${values[@]}" >/dev/null
}

helm() {
    check_files "$@" && "$programs/helm" "$@" --help >/dev/null
    case $1 in install | upgrade | template) render "$@" ;; esac
}

scripts/install() { render "$@"; }
scripts/check-agent.py() { check_files "${FUNCNAME[0]}"; }

cargo() {
    case "$*" in
    "run -- "*) gpuscale "${@:3}" ;;
    "test --workspace" | "install --locked "*) ;;
    *) echo "no check is written for: cargo $*" >&2 && return 1 ;;
    esac
}

cd "$(mktemp -d)" || exit
ln -s "$checkout"/{charts,examples,scripts,tests} .
touch ca.crt
