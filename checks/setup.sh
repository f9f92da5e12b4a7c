# Sourced from the repository's root by checks/run, bench/run and .ci/run.

# Puts the pinned Python packages on PATH, installing those that are missing.
use_venv() {
    local venv=${CLOTHO_VENV:-.venv}
    if [[ ! -x $venv/bin/pip ]]; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv "$venv" || {
            echo "Cannot make $venv. Install Python 3.11 or later with its venv module (Debian: python3-venv)." >&2
            return 1
        }
    fi
    source "$venv/bin/activate"
    pip install --quiet --disable-pip-version-check --requirement checks/requirements.txt
}

# Builds the binary and the examples, and tells Python where they are.
build_release() {
    cargo build --release --locked --workspace --bins --examples
    CLOTHO_BUILD=$(cd "${CARGO_TARGET_DIR:-target}/release" && pwd)
    export CLOTHO_BUILD
}
