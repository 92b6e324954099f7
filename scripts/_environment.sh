# Sourced by the scripts beside it. Sets $root, and defines `set_up VENV PIP_ARGUMENT...`, which
# makes a virtual environment with the project in it and sets $bin to its programs.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

set_up() {
    local venv=$root/$1 python=${PYTHON:-python3} wanted
    shift
    if [ ! -e "$venv/pyvenv.cfg" ]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
            echo "caffedb needs Python 3.10 or newer; set PYTHON to one" >&2
            exit 1
        fi
        "$python" -m venv "$venv" || { rm -rf "$venv"; exit 1; }
    fi
    bin=$venv/bin
    [ -d "$bin" ] || bin=$venv/Scripts
    wanted=$venv/installed-$({ echo "$root $*"; cat "$root/pyproject.toml"; } | cksum | cut -d' ' -f1)
    if [ ! -e "$wanted" ]; then
        echo "Installing into $venv" >&2
        (cd "$root" && "$bin/python" -m pip install --quiet "$@")
        touch "$wanted"
    fi
}
