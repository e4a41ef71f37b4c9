# Sourced by the other scripts. It makes .venv, and puts it on PATH.
#
#   install_into_venv EXTRAS GROUP     for example: install_into_venv lab,local demo

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$ROOT"

find_python() {
    local candidate
    for candidate in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "kernel-ext needs Python 3.11 or later. Install one, or name it in PYTHON." >&2
    return 1
}

install_into_venv() {
    local python
    if [ ! -x .venv/bin/uv ]; then
        echo "Making .venv ..." >&2
        python=$(find_python)
        "$python" -m venv .venv
        .venv/bin/python -m pip install --quiet uv
    fi
    export VIRTUAL_ENV="$ROOT/.venv" PATH="$ROOT/.venv/bin:$PATH"
    uv pip install --quiet --compile-bytecode --editable ".[$1]" --group "$2"
}
